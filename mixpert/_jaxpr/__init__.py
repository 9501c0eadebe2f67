"""Tracing a function, and walking its jaxpr."""
