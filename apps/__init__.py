"""Solvers, clustering and network layers that choose their own precision."""

if __name__ != "mixpert.apps":  # a checkout would otherwise load each module twice
    raise ImportError("This folder is a part of mixpert. Import it as mixpert.apps.")
