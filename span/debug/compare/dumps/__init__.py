"""`compare(recorded=...)`: the tensors that a run elsewhere left behind, as a recording."""
