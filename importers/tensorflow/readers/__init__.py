"""One reader for each container. All give a Model."""
