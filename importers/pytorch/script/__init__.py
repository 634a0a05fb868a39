"""TorchScript, traced or scripted."""
