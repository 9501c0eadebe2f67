"""Random programs with two readings, one in JAX and one in mpmath, for `scripts/search_widen.py`."""
