"""Running a torch program at import, on expressions: its mutation, aliasing and control flow become pure."""
