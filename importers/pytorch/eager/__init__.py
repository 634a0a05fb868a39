"""Recording one real call of a module as a program of ATen operators."""
