"""Faults that people report in exported language models, planted in small ones."""
