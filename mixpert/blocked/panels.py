"""The unblocked factorizations, with LAPACK's conventions. Floats use JAX's own, and words go column by column."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.scaling import top_exponents
from .._words.array import WordArray, adjoint, argmax, each, minus_products, where
from .tiles import Matrix, take


def leading(a: Array | WordArray) -> Array:
    """Return the first word of `a`, or `a` itself if it is plain."""
    return a.first if isinstance(a, WordArray) else a


def _row(a: WordArray, index: Array) -> WordArray:
    return take(a, index, 0, 1, a.shape[1])


def _column(a: WordArray, index: Array) -> WordArray:
    return take(a, 0, index, len(a), 1)


def _places(a: WordArray) -> tuple[Array, Array]:
    return jnp.arange(len(a), dtype=jnp.int32)[:, None], jnp.arange(a.shape[1], dtype=jnp.int32)


def lu(a: Matrix) -> tuple[Matrix, Array, Array]:
    """Return the factors, the pivots and the permutation, as `lax.linalg.lu` does."""
    if not isinstance(a, WordArray):
        return lax.linalg.lu(a)
    rows, columns = _places(a)

    def eliminate(k: Array, state: tuple[WordArray, Array, Array]) -> tuple[WordArray, Array, Array]:
        a, pivots, order = state
        candidates = _column(a, k).first
        best = argmax(jnp.where(rows >= k, abs(candidates.real) + abs(candidates.imag), -1))[0]
        swap = jnp.where(rows == k, best, jnp.where(rows == best, k, rows))[:, 0]
        a = a[swap]
        pivot = take(a, k, k, 1, 1)
        factors = _column(a, k) / where(candidates[best] == 0, 1, pivot)
        updated = where(columns == k, factors, minus_products(a, [(factors, _row(a, k))]))
        return where((rows > k) & (columns >= k), updated, a), pivots.at[k].set(best), order[swap]

    start = a, rows[: min(a.shape), 0], rows[:, 0]
    found: tuple[WordArray, Array, Array] = lax.fori_loop(jnp.int32(0), jnp.int32(min(a.shape)), eliminate, start)
    return found


def cholesky(a: Matrix) -> Matrix:
    """Return the factor L from the lower triangle of `a`. Its diagonal holds NaN unless `a` is positive definite."""
    if not isinstance(a, WordArray):
        return lax.linalg.cholesky(a, symmetrize_input=False)
    rows, columns = _places(a)

    def eliminate(k: Array, a: WordArray) -> WordArray:
        pivot = take(a, k, k, 1, 1).real
        root = where(pivot.first > 0, pivot, jnp.nan).sqrt()
        column = where(rows == k, root, _column(a, k) / root)
        return where(columns == k, column, where(columns > k, minus_products(a, [(column, adjoint(column))]), a))

    lower: WordArray = lax.fori_loop(0, len(a), eliminate, a)
    return each(jnp.tril, lower)


def solve_lower(lower: Matrix, b: Matrix) -> Matrix:
    if not isinstance(lower, WordArray):
        return lax.linalg.triangular_solve(lower, b, left_side=True, lower=True)
    return _substituted(lower, b, has_unit_diagonal=False)


def solve_unit_lower(lower: Matrix, b: Matrix) -> Matrix:
    if not isinstance(lower, WordArray):
        # Transposed, a slice has the layout that BLAS wants. Otherwise XLA copies the whole matrix to get it.
        return lax.linalg.triangular_solve(lower.T, b.T, unit_diagonal=True).T
    return _substituted(lower, b, has_unit_diagonal=True)


def _substituted(lower: WordArray, b: WordArray, *, has_unit_diagonal: bool) -> WordArray:
    rows = _places(b)[0]

    def substitute(k: Array, x: WordArray) -> WordArray:
        row = _row(x, k) if has_unit_diagonal else _row(x, k) / take(lower, k, k, 1, 1)
        return where(rows == k, row, where(rows > k, minus_products(x, [(_column(lower, k), row)]), x))

    found: WordArray = lax.fori_loop(0, len(lower), substitute, b)
    return found


def householder(a: Matrix) -> tuple[Matrix, Matrix]:
    """Return QR as LAPACK's `geqrf` does: R with the reflectors v under it, and the `tau` of each `I - tau v v^H`."""
    if not isinstance(a, WordArray):
        transposed, tau = jnp.linalg.qr(a, mode="raw")
        return transposed.T, tau
    rows, columns = _places(a)

    def reflect(k: Array, state: tuple[WordArray, WordArray]) -> tuple[WordArray, WordArray]:
        a, taus = state
        live = where(rows >= k, _column(a, k), 0)
        unit = top_exponents(live.exponents, 0)  # or the squares could leave the range
        x = live.scaled(-unit)
        head, length = _row(x, k), (x.conj() * x).real.sum(0).sqrt()
        is_reduced = ~jnp.where(rows == k, x.first.imag, x.first).any()
        beta = where(is_reduced, head.real, where(jnp.signbit(head.first.real), length, -length))
        v = where(rows == k, 1, where(is_reduced, 0, x / (head - beta)))
        tau = where(is_reduced, 0, (beta - head) / beta)
        reflected = minus_products(a, [(v, tau.conj() * (v.conj() * a).sum(0))])
        a = where(
            rows < k, a, where(columns == k, where(rows == k, beta.scaled(unit), v), where(columns > k, reflected, a))
        )
        return a, where(columns[: len(taus)] == k, tau[0], taus)

    found: Any = lax.fori_loop(0, min(a.shape), reflect, (a, each(jnp.zeros_like, a[0, : min(a.shape)])))
    return found[0], found[1]
