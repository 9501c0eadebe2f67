"""`slogdet`. Triangular matrices of floats, whose determinants are known exactly, take the matrix to a diagonal one."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from mixpert import MultiWord, wide

from .._ladder import chosen, status_of
from .._lu import shuffled_columns
from .._result import Status
from .arithmetic import U, diagonal, exact_product, first, from_words, is_finite, largest_column, scaled
from .outcome import Found
from .precision import Method
from .preconditioner import preconditioned
from .solve import equilibrating_shifts, inverse_times, is_singular


class _Pass(NamedTuple):
    y: MultiWord
    diagonals: Array  # those of the right factors so far, in rows, and then ones
    swaps: Array
    taken: Array


@functools.partial(jax.jit, static_argnames="method")
def log_determinant(a: MultiWord, method: Method) -> Found:
    n, count, are_finite = len(a), len(a.words), is_finite(a)
    rows, columns = _best_shifts(a)
    matrix, identity = scaled(a, rows + columns), jnp.eye(n, dtype=a.dtype)
    factors = preconditioned(method.products, matrix, are_finite)
    smallest = factors.smallest_singular_value()
    singular = is_singular(smallest, matrix, method)

    def is_diagonal(last: _Pass) -> Array:
        """The rest changes the logarithm by its square."""
        y = first(last.y)
        return jnp.asarray(jnp.linalg.norm(jnp.where(identity == 1, 0, y) / y.diagonal()) ** 2 <= method.eps)

    def step(last: _Pass) -> _Pass:
        lu, pivots, order = lax.linalg.lu(first(last.y))
        right, left = solve_triangular(lu, identity), solve_triangular(lu, identity, lower=True, unit_diagonal=True)
        y = exact_product(method.products, left, exact_product(method.products, last.y[order], right))
        swaps = last.swaps + (pivots != jnp.arange(n)).sum()
        return _Pass(y, last.diagonals.at[last.taken].set(right.diagonal()), swaps, last.taken + 1)

    def goes_on(last: _Pass) -> Array:
        return are_finite & ~singular & ~is_diagonal(last) & (last.taken < len(last.diagonals))

    order = shuffled_columns(n)
    start = _Pass(factors.y[:, order], jnp.ones((count + 1, n), a.dtype), jnp.int64(_inversions(order)), jnp.int32(0))
    last = lax.while_loop(goes_on, step, start)
    levels = jnp.where(jnp.arange(len(factors.levels))[:, None] < factors.depth, factors.levels.diagonal(0, 1, 2), 1)

    # The determinant is the product of these, each to its power.
    divisors = jnp.concatenate([levels.ravel(), last.diagonals.ravel()])
    terms = wide.concat([diagonal(last.y), from_words(count, jnp.append(divisors, 2))])
    powers = jnp.concatenate([jnp.ones(n), -jnp.ones(len(divisors)), -(rows.sum() + columns.sum())[None].astype(float)])
    moduli = abs(terms)
    logarithms = wide.log(moduli)
    value = exact_product(method.products, logarithms, powers)
    sign = _phase(terms, moduli, powers, 1 - 2 * (last.swaps % 2))

    # Rounding y after the first level changes it as if by this many roundoffs of the matrix.
    amplified = n * (1 + largest_column(first(matrix)) / smallest * 2**8 * U)
    error = 4 * U**count * (jnp.abs(first(logarithms) * powers).sum() + amplified) + 2 * method.eps * (
        1 + jnp.abs(first(value))
    )
    status = status_of(
        (~are_finite, Status.NON_FINITE), (singular, Status.SINGULAR), (is_diagonal(last), Status.CONVERGED)
    )
    answer = method.precision.narrowed(sign), method.precision.narrowed(value)
    return Found(answer, status, jnp.where(is_diagonal(last), error, jnp.inf), last.taken, factors.depth + 1)


def _best_shifts(a: MultiWord) -> tuple[Array, Array]:
    """Rows first or columns first, whichever leaves the larger determinant. A zero in a huge column spoils rows."""
    rows, columns = equilibrating_shifts(a)
    other_columns, other_rows = (x.T for x in equilibrating_shifts(a.T))
    is_better = other_rows.sum() + other_columns.sum() > rows.sum() + columns.sum()
    return chosen(is_better, (other_rows, other_columns), (rows, columns))


def _inversions(order: Any) -> int:
    return sum(int((order[index:] < value).sum()) for index, value in enumerate(order))


def _phase(terms: MultiWord, moduli: MultiWord, powers: Array, parity: Array) -> MultiWord:
    if not np.issubdtype(terms.dtype, np.complexfloating):
        return from_words(len(terms.words), parity * jnp.sign(first(terms)).prod())
    units = terms / moduli
    phase: MultiWord = wide.where(powers < 0, units.conj(), units).prod()
    return phase / (abs(phase) * parity.astype(float))


def log_determinant_tangent(
    method: Method, operands: Sequence[Array], changes: Sequence[Array], value: Any
) -> tuple[Array, Array]:
    change, sign = changes[0], value[0]
    trace = jnp.trace(inverse_times(operands[0], change, method))
    return (1j * trace.imag * sign if jnp.iscomplexobj(sign) else jnp.zeros_like(sign)), trace.real
