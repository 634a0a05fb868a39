"""What changed between two models. `differ` describes the method."""
