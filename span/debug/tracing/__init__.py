"""A run on our own interpreter, written down so that any part of it can be computed again on other values."""
