"""Exact arithmetic on arrays, in operations that every back end has."""
