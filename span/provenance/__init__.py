"""Tagging expressions with their source, and finding them by it."""
