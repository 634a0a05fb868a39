"""Rewrites of a module. Each returns a new module, in which every expression still has a span."""
