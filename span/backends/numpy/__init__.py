"""The reference target: each op's own NumPy kernel."""
