"""Whole JAX functions: rewriting their products, recording them, and choosing their tolerances."""
