"""A regular package, because xdsl installs a top-level `benchmarks` that would hide a namespace package."""
