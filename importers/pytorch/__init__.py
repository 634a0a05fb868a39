"""The importer for TorchScript and torch.export."""
