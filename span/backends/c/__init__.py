"""Portable C99 from a module with static shapes, and the target that compiles and runs it."""
