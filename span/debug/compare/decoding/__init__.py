"""Comparing two language models as they decode."""
