"""A traced function on wide numbers: one table takes each of JAX's primitives to its rule."""
