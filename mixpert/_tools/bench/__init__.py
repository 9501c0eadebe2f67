"""Time mixpert beside its peers, float in to float out. This needs only JAX and NumPy, but for the plot."""
