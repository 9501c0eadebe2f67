"""LU, Cholesky and triangular solves, one column at a time, with LAPACK's conventions."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax


@functools.partial(jnp.vectorize, signature="(m,n)->(m,n),(k),(m)")
def _lu(a: Array) -> tuple[Array, Array, Array]:
    rows, columns = (jnp.arange(size, dtype=jnp.int32) for size in a.shape)

    def step(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        a, pivots, order = state
        best = jnp.where(rows >= k, abs(a[:, k].real) + abs(a[:, k].imag), -1).argmax().astype(jnp.int32)
        swap = jnp.where(rows == k, best, jnp.where(rows == best, k, rows))
        a, is_below = a[swap], (rows > k)[:, None]
        factors = (a[:, k] / jnp.where(a[k, k] == 0, 1, a[k, k]))[:, None]
        updated = jnp.where(columns == k, factors, a - factors * a[k])
        return jnp.where(is_below & (columns >= k), updated, a), pivots.at[k].set(best), order[swap]

    found: tuple[Array, Array, Array] = lax.fori_loop(0, min(a.shape), step, (a, rows[: min(a.shape)], rows))
    return found


@functools.partial(jnp.vectorize, signature="(n,n)->(n,n)")
def _cholesky(a: Array) -> Array:
    """From the lower triangle. All of it is NaN unless the matrix is positive definite."""
    places = jnp.arange(len(a))

    def step(k: Array, a: Array) -> Array:
        root = jnp.sqrt(a[k, k].real)
        column = jnp.where(places == k, root, a[:, k] / root)[:, None]
        return jnp.where(places == k, column, jnp.where(places > k, a - column * column.conj().T, a))

    lower = lax.fori_loop(0, len(a), step, a)
    return jnp.where((lower[places, places].real > 0).all(), jnp.tril(lower), jnp.nan)


def _triangular_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> Array:
    a, size = a.conj() if conjugate_a else a, a.shape[-1]
    if transpose_a == left_side:
        a, lower = a.mT, not lower
    places = jnp.arange(size)[:, None]

    def step(turn: Array, x: Array) -> Array:
        k = turn if lower else size - 1 - turn
        column, row = lax.dynamic_index_in_dim(a, k, -1), lax.dynamic_index_in_dim(x, k, -2)
        row = row if unit_diagonal else row / lax.dynamic_index_in_dim(column, k, -2)
        return jnp.where(places == k, row, jnp.where(places > k if lower else places < k, x - column * row, x))

    found: Array = lax.fori_loop(0, size, step, b if left_side else b.mT)
    return found if left_side else found.mT


FUNCTIONS: dict[str, Callable[..., Any]] = {"lu": _lu, "cholesky": _cholesky, "triangular_solve": _triangular_solve}
