"""Functions of a square matrix: its inverse, determinant and exponential."""

from typing import Any

import numpy as np

from .._input import dense
from .._products import Backend, Scheme
from .._settings import own_settings
from ._arguments import check_matrix
from ._result import Result, reported
from ._solve import solve
from ._wide.determinant import log_determinant, log_determinant_tangent
from ._wide.exponential.checked import exponential
from ._wide.exponential.derivative import exponential_tangent
from ._wide.outcome import computed
from ._wide.precision import has_words, leading, taken_in


@own_settings()
def inv(a: Any, tol: float | None = None, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """`solve` with the identity for `b`."""
    matrix = taken_in(scheme, backend, a)[0][0] if has_words(a) else dense(a)
    check_matrix(leading(matrix), square=True)
    return solve(matrix, np.eye(len(matrix), dtype=bool), tol, scheme=scheme, backend=backend)


@own_settings()
def slogdet(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """`value = (sign, logabsdet)` as from NumPy, in the precision of `a`, which is plain or wide.

    `error` estimates the absolute error of each. A singular or non-finite matrix raises `numpy.linalg.LinAlgError`, or
    under `jit` has `converged` false.
    """
    [matrix], method = taken_in(scheme, backend, a)
    check_matrix(leading(matrix), square=True)
    return reported(computed(method, log_determinant, log_determinant_tangent, matrix))


@own_settings()
def expm(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The matrix exponential in the precision of `a`, which is plain or wide.

    `error` estimates the relative error in the Frobenius norm, for any matrix. One that is far from normal is worked on
    in more words. Inf, NaN or an answer that overflows raises `numpy.linalg.LinAlgError`, or under `jit` has
    `converged` false.
    """
    [matrix], method = taken_in(scheme, backend, a)
    check_matrix(leading(matrix), square=True)
    remedy = "Near underflow, add a multiple of the identity to the matrix. Otherwise balance it."
    return reported(computed(method, exponential, exponential_tangent, matrix), remedy)
