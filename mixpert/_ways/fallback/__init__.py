"""Products in floats, for what INT8 does not serve."""
