"""Rewrites that turn a module into one that C can be written for, and written well."""
