"""JAX functions and exports, and StableHLO from any other source."""
