"""`slogdet`. Triangular matrices of floats, whose determinants are known exactly, take the matrix to a diagonal one."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._words import functions, reductions
from .._words.array import WordArray, concatenate, where
from .ladder import Rung
from .lu import factor_lu, shuffled_columns
from .matrices import U, chosen, equilibrating_shifts, largest_column
from .method import Method
from .preconditioner import preconditioned
from .regular import is_clear_of_rounding
from .result import Result, Status, finished, status_of
from .stages import stage


class _Pass(NamedTuple):
    y: WordArray
    diagonals: Array  # a row for the diagonal of each right factor so far, and ones in the other rows
    swaps: Array
    taken: Array  # how many passes have run


@stage("method")
def log_determinant(a: WordArray, method: Method) -> Result:
    n, count, are_finite = len(a), a.count, a.is_finite
    rows, columns = _best_shifts(a)
    matrix, identity = a.scaled(rows + columns), jnp.eye(n, dtype=a.dtype)
    factor = functools.partial(factor_lu, rung=Rung(a.dtype))
    factors, y = preconditioned(method.products, matrix, factor, are_finite)
    smallest = factors.smallest
    singular = ~is_clear_of_rounding(smallest, matrix.first, method.data_eps)

    def is_diagonal(last: _Pass) -> Array:
        """Whether y's off-diagonal part is negligible. It changes the logarithm only by about its square."""
        y = last.y.first
        return jnp.asarray(jnp.linalg.norm(jnp.where(identity == 1, 0, y) / y.diagonal()) ** 2 <= method.eps)

    def step(last: _Pass) -> _Pass:
        lu, pivots, order = lax.linalg.lu(last.y.first)
        right, left = solve_triangular(lu, identity), solve_triangular(lu, identity, lower=True, unit_diagonal=True)
        y = method.products.exact(left, method.products.exact(last.y[order], right))
        swaps = last.swaps + (pivots != jnp.arange(n)).sum()
        return _Pass(y, last.diagonals.at[last.taken].set(right.diagonal()), swaps, last.taken + 1)

    def goes_on(last: _Pass) -> Array:
        return are_finite & ~singular & ~is_diagonal(last) & (last.taken < len(last.diagonals))

    order = shuffled_columns(n)
    start = _Pass(y[:, order], jnp.ones((count + 1, n), a.dtype), jnp.int64(_inversions(order)), jnp.int32(0))
    last = lax.while_loop(goes_on, step, start)
    levels = jnp.where(jnp.arange(len(factors.levels))[:, None] < factors.depth, factors.levels.diagonal(0, 1, 2), 1)

    # The determinant is the product of these, each to its power.
    divisors = jnp.concatenate([levels.ravel(), last.diagonals.ravel()])
    terms = concatenate([last.y.diagonal(), jnp.append(divisors, 2)])
    powers = jnp.concatenate([jnp.ones(n), -jnp.ones(len(divisors)), -(rows.sum() + columns.sum())[None].astype(float)])
    moduli = abs(terms)
    logarithms = moduli.elementwise(functions.log, jnp.log)
    value = method.products.exact(logarithms[None], powers[:, None])[0, 0]
    sign = _phase(terms, moduli, powers, 1 - 2 * (last.swaps % 2))

    # Rounding y after the first level changes it as if by this many roundoffs of the matrix.
    amplified = n * (1 + largest_column(matrix.first) / smallest * 2**8 * U)
    error = 4 * U**count * (jnp.abs(logarithms.first * powers).sum() + amplified) + 2 * method.eps * (
        1 + jnp.abs(value.first)
    )
    status = status_of(
        (~are_finite, Status.NON_FINITE), (singular, Status.SINGULAR), (is_diagonal(last), Status.CONVERGED)
    )
    answer = method.narrowed(sign), method.narrowed(value)
    return finished(method, answer, status, jnp.where(is_diagonal(last), error, jnp.inf), last.taken, factors.depth + 1)


def _best_shifts(a: WordArray) -> tuple[Array, Array]:
    """The shifts that equilibrate `a` by rows first or by columns first, whichever leaves the larger determinant.

    Rows first does badly where a huge column has a zero.
    """
    rows, columns = equilibrating_shifts(a)
    other_columns, other_rows = (x.T for x in equilibrating_shifts(a.T))
    is_better = other_rows.sum() + other_columns.sum() > rows.sum() + columns.sum()
    return chosen(is_better, (other_rows, other_columns), (rows, columns))


def _inversions(order: Any) -> int:
    return sum(int((order[index:] < value).sum()) for index, value in enumerate(order))


def _phase(terms: WordArray, moduli: WordArray, powers: Array, parity: Array) -> WordArray:
    """The determinant's sign, or complex phase: the product of those of the terms and of the permutation's `parity`."""
    if not np.issubdtype(terms.dtype, np.complexfloating):
        return WordArray.of(parity * jnp.sign(terms.first).prod(), terms.count)
    units = terms / moduli
    phase = WordArray(reductions.product_along(terms.count, where(powers < 0, units.conj(), units).words, [0]))
    return phase / (abs(phase) * parity.astype(float))
