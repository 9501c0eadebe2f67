"""Blocked factorisations of one matrix, whose updates are the `matmul` that they are given.

Each compiles one product, whatever the matrix's order, and has no derivative rule of its own. Panels of floats run on
JAX's own routines.
"""

from ._cholesky import cholesky
from ._lu import lu
from ._substitution import solve_lower

__all__ = ["cholesky", "lu", "solve_lower"]
