"""The benchmark: a function for each row."""
