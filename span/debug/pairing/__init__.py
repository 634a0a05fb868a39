"""Which values of two runs correspond, and under which layout."""
