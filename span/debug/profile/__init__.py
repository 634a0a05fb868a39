"""`profile`: time, arithmetic and memory by source node."""
