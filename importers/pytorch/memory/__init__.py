"""Which tensors share memory in torch, and what a write to one does to the others."""
