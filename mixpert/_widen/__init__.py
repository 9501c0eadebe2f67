"""Runs a traced function on wide numbers. One table takes each of JAX's primitives to its rule."""
