"""The arithmetic and the functions of words. Each formula is recorded once, and played by the CPU engine or by XLA."""
