"""Finding which part of a model is wrong, slow or out of range."""
