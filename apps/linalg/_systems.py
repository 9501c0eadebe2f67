"""Linear systems and least squares."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from mixpert._arithmetic.settings import unchecked
from mixpert._linalg import derivatives
from mixpert._linalg.method import Method
from mixpert._linalg.products import Backend, Scheme
from mixpert._linalg.result import Result, Status
from mixpert._linalg.spectra.truncated import truncated_solution
from mixpert._linalg.systems.solution import answer_of, solution
from mixpert._linalg.triangular import substitution

from ._arguments import check_matrix, check_right_side, checked_rcond, tolerance
from ._calling import computed
from ._failures import reported
from ._operands import with_method


@unchecked()
def solve(
    a: Any, b: Any, tol: float | None = None, *, scheme: Scheme | None = None, backend: Backend | None = None
) -> Result:
    """Solve `a @ x = b`, with `|b - a @ x|[i] <= tol * (norm1(a[i]) * max|x| + |b[i]|)` checked on every row.

    The same is checked with the columns of `a` equilibrated. `b` is a vector or a matrix. Refinement goes on until x
    itself is right to `tol`. By default that is to its last digit, and it is converged within 16 roundoffs of each
    column's largest entry. A singular or non-finite system raises `numpy.linalg.LinAlgError`, or under `jit` has
    `converged` false. If an operand is a wide number, so is x.
    """
    [matrix, sides], method = with_method([a, b], scheme, backend, refines_floats=True)
    check_matrix(matrix, square=True)
    return reported(_solution(matrix, sides, method, tol))


@unchecked()
def inv(a: Any, tol: float | None = None, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The inverse of `a`, from `solve` with the identity for `b`."""
    [matrix], _ = with_method([a], scheme, backend, refines_floats=True)
    check_matrix(matrix, square=True)
    return solve(matrix, np.eye(len(matrix), dtype=bool), tol, scheme=scheme, backend=backend)


@unchecked()
def lstsq(
    a: Any,
    b: Any,
    tol: float | None = None,
    *,
    rcond: float | None = None,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
) -> Result:
    """Minimise `norm2(a @ x - b)` to a backward error of `tol`, or find the shortest solution of too few equations.

    The error is in the Frobenius norm of the equilibrated `a`. Refinement goes on until x itself is right to `tol`. By
    default that is to its last digit, and it is converged within 16 roundoffs of each column's largest entry. A
    rank-deficient or non-finite problem raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false. If an
    operand is a wide number, so is x.

    With `rcond`, singular values up to that share of the largest count as zero, and x is the shortest solution at any
    rank. It is not converged if a singular value is too near that threshold to tell on which side it lies.
    """
    [matrix, sides], method = with_method([a, b], scheme, backend, refines_floats=rcond is None)
    check_matrix(matrix, square=False)
    if rcond is None:
        return reported(_solution(matrix, sides, method, tol))
    check_right_side(matrix, sides)
    solver = functools.partial(truncated_solution, rcond=checked_rcond(rcond), tol=tolerance(tol, method))
    rule = functools.partial(derivatives.of_truncated_solution, rcond=checked_rcond(rcond))
    return reported(
        computed(solver, rule, method, [matrix, sides]), "Move rcond into a gap between the singular values."
    )


def _solution(a: Any, b: Any, method: Method, tol: float | None) -> Result:
    check_right_side(a, b)
    solver, rule = (functools.partial(x, tol=tolerance(tol, method)) for x in (solution, derivatives.of_solution))
    result = computed(solver, rule, method, [a, b])
    return dataclasses.replace(result, value=answer_of(result.value, a.shape, b.shape))


@unchecked()
def solve_triangular(
    a: Any, b: Any, *, lower: bool = False, scheme: Scheme | None = None, backend: Backend | None = None
) -> Result:
    """Solve `a @ x = b` by substitution. Only the upper triangle of `a` is read, or with `lower` the lower one.

    `error` is an estimate of the backward error, from one random combination of the columns. A zero on the diagonal
    raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    [matrix, sides], method = with_method([a, b], scheme, backend, refines_floats=True)
    check_matrix(matrix, square=True)
    check_right_side(matrix, sides)
    if lower:
        return reported(_substitution(matrix, sides, method, is_cholesky=False))
    result = _substitution(matrix[::-1, ::-1], sides[::-1], method, is_cholesky=False)
    return reported(dataclasses.replace(result, value=result.value[::-1]))


@unchecked()
def cho_solve(factor: Any, b: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """Solve `L @ L^H @ x = b` to working precision, given what `cholesky` returned or L itself.

    For plain floats, the updates run on INT8 if `b` has at least 32 columns. `error` is an estimate of the backward
    error against L, from one random combination of the columns. `converged` says that the answer is finite and that the
    factor converged.
    """
    if isinstance(factor, tuple) and len(factor) == 2 and np.ndim(factor[1]) == 0:
        raise TypeError("Pass the result of cholesky or a lower triangular matrix, not SciPy's pair (c, lower).")
    given, status = (factor.value, factor.status) if isinstance(factor, Result) else (factor, Status.CONVERGED)
    [lower, sides], method = with_method([given, b], scheme, backend, refines_floats=True)
    check_matrix(lower, square=True)
    check_right_side(lower, sides)
    return reported(_substitution(lower, sides, method, status, is_cholesky=True))


def _substitution(lower: Any, b: Any, method: Method, status: Any = Status.CONVERGED, *, is_cholesky: bool) -> Result:
    solver, rule = (functools.partial(x, is_cholesky=is_cholesky) for x in (substitution, derivatives.of_substitution))
    return computed(solver, rule, method, [lower, b], jnp.int32(status))
