"""The loops of products, poolings and reductions, which make their totals a tile at a time."""
