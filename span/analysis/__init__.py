"""Facts about a module that need no run of it."""
