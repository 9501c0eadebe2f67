"""`cholesky` and `cho_solve` for wide numbers. The factor is found column by column, each from one exact product."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mixpert import MultiWord, wide
from mixpert.blocked.tiles import put, take, tiling

from ..._products import Products, native
from ..._scaling import top_exponents
from .._arguments import check_matrix, tolerance
from .._ladder import status_of
from .._result import Result, Status
from .arithmetic import (
    U,
    adjoint,
    diagonal,
    each_word,
    exact_product,
    first,
    hermitian_part,
    is_finite,
    largest_column,
    scaled,
    sizes,
)
from .outcome import Found, computed
from .precision import Method, leading
from .preconditioner import preconditioned
from .solve import inverse_times, solve

PLAIN_ASYMMETRY = 2.0**-6
"""However ill-conditioned the matrix, more asymmetry than this is taken for a mistake."""


def cholesky(operands: Sequence[Any], method: Method, tol: float | None) -> Result:
    check_matrix(leading(operands[0]), square=True)
    goal = tolerance(tol, method.precision.dtype, 16 + math.sqrt(len(operands[0])), method.precision.words)
    return computed(method, functools.partial(_checked_factor, tol=goal), _factor_tangent, *operands)


def cho_solve(operands: Sequence[Any], method: Method, factor_status: Array) -> Result:
    check_matrix(leading(operands[0]), square=True)
    given = operands[0]
    lower = (wide.tril if isinstance(given, MultiWord) else jnp.tril if isinstance(given, Array) else np.tril)(given)
    half = solve([lower, operands[1]], method, None)
    whole = solve([lower.conj().T, half.value], method, None)
    status = jnp.where(half.status > int(Status.STALLED), half.status, jnp.maximum(half.status, whole.status))
    return dataclasses.replace(
        whole,
        status=jnp.where(factor_status > int(Status.STALLED), factor_status, jnp.maximum(factor_status, status)),
        error=half.error + whole.error,
        forward_error=None,
    )


@functools.partial(jax.jit, static_argnames=("method", "tol"))
def _checked_factor(a: MultiWord, method: Method, tol: float) -> Found:
    n, eps = len(a), method.eps
    shifts = -(top_exponents(sizes(diagonal(a))[:, None], 1) >> 1)
    given = scaled(a, shifts + shifts.T)
    matrix, skew = hermitian_part(given)
    pivots = first(matrix).diagonal().real
    units = jnp.sqrt(pivots[:, None] * pivots)
    asymmetry = (jnp.abs(skew) / units).max()
    lower = _factor(method.products, matrix)
    value, lost = method.precision.answer(lower, -shifts)
    loss, is_found = jnp.linalg.norm(lost, axis=1).max(), is_finite(lower)
    smallest = preconditioned(method.products, lower, is_found).smallest_singular_value() ** 2
    rest = first(matrix - exact_product(method.products, lower, adjoint(lower)))
    # The symmetric part and the product are rounded, and a row's loss counts twice.
    error = (jnp.abs(rest) / units).max() * (1 + 16 * U) + 4 * U ** len(a.words) + 3 * loss
    status = status_of(
        (~is_finite(a), Status.NON_FINITE),
        (~(pivots > 0).all(), Status.INDEFINITE),
        (asymmetry > max(tol, PLAIN_ASYMMETRY), Status.ASYMMETRIC),
        (~(is_found & (smallest > 2 * eps * largest_column(first(matrix)))), Status.INDEFINITE),
        (asymmetry > jnp.maximum(max(tol, math.sqrt(eps)), n * eps / smallest), Status.ASYMMETRIC),
        (loss > tol / 4, Status.UNDERFLOW),
        (error <= tol, Status.CONVERGED),
    )
    return Found(value, status, error + asymmetry, jnp.int32(0), jnp.int32(1))


def _factor(products: Products, a: MultiWord) -> MultiWord:
    """An indefinite matrix leaves NaN."""
    n, block = len(a), tiling(len(a)).block
    order = -(-n // block) * block
    a = each_word(lambda word: jnp.pad(word, (0, order - n)), a)

    def panel(index: Array, lower: MultiWord) -> MultiWord:
        start = index * block
        rest = each_word(lambda word: take(word, 0, start, order, block), a)
        if order > block:
            rest -= exact_product(
                products, lower, adjoint(each_word(lambda word: take(word, start, 0, block, order), lower))
            )

        def column(j: Array, own: MultiWord) -> MultiWord:
            left = rest[:, j] - exact_product(products, own, own[start + j].conj())
            root, rows = wide.sqrt(left[start + j].real), jnp.arange(order)
            return own.at[:, j].set(wide.where(rows > start + j, left / root, wide.where(rows == start + j, root, 0)))

        own = lax.fori_loop(0, jnp.minimum(block, n - start), column, each_word(jnp.zeros_like, rest))
        found: MultiWord = jax.tree.map(lambda word, part: put(word, part, 0, start), lower, own)
        return found

    lower: MultiWord = lax.fori_loop(0, order // block, panel, each_word(jnp.zeros_like, a))
    return lower[:n, :n]


def _factor_tangent(method: Method, _: Sequence[Array], changes: Sequence[Array], lower: Array) -> Array:
    """`dL = L lower(inv(L) da inv(L)^H)`, where `lower` takes the lower triangle and halves the diagonal."""
    half = inverse_times(lower, (changes[0] + changes[0].conj().T) / 2, method)
    inner = inverse_times(lower, half.conj().T, method)
    return native(lower, jnp.tril(inner) / (1 + jnp.eye(len(inner), dtype=inner.dtype)))
