"""The engine for every device: INT8 products, through the stages of a back end."""
