"""`.span` files: a module with its weights, state and provenance."""
