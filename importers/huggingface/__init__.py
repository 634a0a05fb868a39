"""Folders in Hugging Face's layout, and the hub. They hold models for the other importers, and need no converters."""
