"""Calls in a row: decoding a prompt with a language model, and carrying any model's state from call to call."""
