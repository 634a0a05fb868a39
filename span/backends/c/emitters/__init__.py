"""How each op that is not elementwise becomes views and loops."""
