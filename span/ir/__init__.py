"""The typed expression graph."""
