"""Programs from torch.export, live or in a .pt2 file."""
