"""How much of the outputs' error each rounding causes, for `compare`'s ranking and for `choose_precision`."""
