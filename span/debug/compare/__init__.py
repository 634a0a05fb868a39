"""`compare`: whether two models compute the same, and where they first do not."""
