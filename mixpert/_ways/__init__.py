"""The ways to find a product. `way.py` says what one is, and `choice.py` picks one."""
