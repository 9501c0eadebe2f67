"""The integer operations that a product is made of, once per kind of hardware."""
