"""A matrix as a product of triangular or orthogonal ones."""

import functools
from typing import Any

from mixpert._arithmetic.settings import unchecked
from mixpert._linalg import derivatives, factorizations
from mixpert._linalg.cholesky import cholesky as checked_cholesky
from mixpert._linalg.products import Backend, Scheme
from mixpert._linalg.result import Result

from ._arguments import check_matrix, tolerance
from ._calling import computed
from ._failures import reported
from ._operands import with_method


@unchecked()
def cholesky(
    a: Any, tol: float | None = None, *, scheme: Scheme | None = None, backend: Backend | None = None
) -> Result:
    """The lower triangular L with `|a - L @ L^H|[i, j] <= tol * sqrt(a[i, i] * a[j, j])`, checked on every entry.

    `tol` defaults to `16 + sqrt(order)` roundoffs. No L can match an `a` that rounding has left asymmetric, so `tol`
    is for its symmetric part, and `error` also counts the rest. A matrix that is not finite, symmetric and positive
    definite raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false. If `a` is wide, so is L.
    """
    [matrix], method = with_method([a], scheme, backend, refines_floats=True)
    check_matrix(matrix, square=True)
    solver = functools.partial(checked_cholesky, tol=tolerance(tol, method))
    return reported(computed(solver, derivatives.of_cholesky, method, [matrix]))


@unchecked()
def lu(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The LU decomposition `value = (p, l, u)` with `a = p @ l @ u`, as from SciPy, for any shape and rank.

    The factors have the precision of `a`, which is plain or wide. `error` is the largest entry of the residual, over
    that of `a`. Inf or NaN raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    [matrix], method = with_method([a], scheme, backend)
    check_matrix(matrix, square=False)
    remedy = "The factors grew or underflowed. Use qr, or rescale the matrix."
    return reported(computed(factorizations.lu, derivatives.of_lu, method, [matrix]), remedy)


@unchecked()
def qr(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The thin decomposition `a = q @ r`, as `value = (q, r)` with NumPy's signs, for any shape and rank.

    The factors have the precision of `a`, which is plain or wide. `error` is the largest ratio of a column's norm in
    the residual to its norm in `a`. Inf or NaN raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    [matrix], method = with_method([a], scheme, backend)
    check_matrix(matrix, square=False)
    return reported(
        computed(factorizations.qr, derivatives.of_qr, method, [matrix]), "Near underflow, rescale the matrix."
    )
