"""`reduce`: what a bug report against a runtime needs."""
