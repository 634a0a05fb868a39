"""Parts of a model, in its own format."""
