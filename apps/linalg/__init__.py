"""Dense solvers for plain floats and wide numbers. docs/solvers.md defines the error that each one reports."""

from mixpert._linalg.result import Result, Status

from ._factorizations import cholesky, lu, qr
from ._functions import expm, slogdet
from ._spectra import eig, eigh, svd
from ._systems import cho_solve, inv, lstsq, solve, solve_triangular

__all__ = [
    "Result",
    "Status",
    "cho_solve",
    "cholesky",
    "eig",
    "eigh",
    "expm",
    "inv",
    "lstsq",
    "lu",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
]
