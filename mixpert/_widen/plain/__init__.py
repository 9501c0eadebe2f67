"""Primitives written out in plain JAX, in simpler steps that have rules. They are only traced, and then widened."""
