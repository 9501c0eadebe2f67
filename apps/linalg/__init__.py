"""Dense solvers for plain floats and wide numbers. docs/solvers.md defines the error that each one reports."""

from ._cho_solve import cho_solve
from ._cholesky import cholesky
from ._functions import expm, inv, slogdet
from ._lstsq import lstsq
from ._result import Result, Status
from ._solve import solve
from ._spectra import eigh, svd

__all__ = ["Result", "Status", "cho_solve", "cholesky", "eigh", "expm", "inv", "lstsq", "slogdet", "solve", "svd"]
