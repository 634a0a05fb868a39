"""Choosing the nodes that stay in float32, so that a coarser model meets its requirements."""
