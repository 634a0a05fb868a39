"""Asking an accelerator's own compiler or runtime what it refuses."""
