"""Cholesky, `a = L L^H`, with its error checked.

Row i of L has the norm `sqrt(a[i, i])`, so the normwise bound of a product is in the very unit of the error.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from mixpert import blocked
from mixpert.blocked.tiles import adjoint, padded_with_identity, take, tiling

from .._products import Backend, Product, Products, Scheme, native, roundoff
from .._scaling import exponents, shifted, surviving, top_exponents, two_sum
from .._settings import own_settings
from ._arguments import check_matrix, floats, tolerance
from ._ladder import Attempt, Rung, climb, int8_share, make_ladder, status_of
from ._regular import MOST_PROBE_STEPS, is_regular, smallest_singular_value
from ._result import Result, Status, narrowing_error, reported, settled
from ._wide import cholesky as in_words
from ._wide.precision import has_words, taken_in

# The check's product may use up this share of `tol`.
_CHECK_SHARE = 1 / 4


@own_settings()
def cholesky(
    a: Any, tol: float | None = None, *, scheme: Scheme | None = None, backend: Backend | None = None
) -> Result:
    """The lower triangular L with `|a - L @ L^H|[i, j] <= tol * sqrt(a[i, i] * a[j, j])`, checked on every entry.

    `tol` defaults to `16 + sqrt(order)` roundoffs. No L can match an `a` that rounding has left asymmetric, so `tol`
    is for its symmetric part, and `error` also counts the rest. A matrix that is not finite, symmetric and positive
    definite raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false. If it is a wide number, so is L.
    """
    if has_words(a):
        return reported(in_words.cholesky(*taken_in(scheme, backend, a), tol))
    ((matrix, low),), dtype = floats(a)
    check_matrix(matrix, square=True)
    if tol is None:
        goal = tolerance(None, matrix.dtype, 16 + math.sqrt(len(matrix)))
    else:
        goal = tolerance(tol, dtype, 0) - narrowing_error(matrix.dtype, dtype)
    with own_settings(matrix.dtype):
        result = _cholesky(matrix, goal, Products(scheme, backend), dtype, is_rounded=low is not None)
    return reported(result)


def _factor(a: Array, rung: Rung) -> Array:
    return blocked.cholesky(a, rung.update)


def _error(a: Array, factor: Array, product: Product) -> Array:
    """An upper bound on the error of `factor`, by the tiles of the lower triangle."""
    tiles, u = tiling(len(a)), roundoff(a.dtype)
    a, factor = padded_with_identity(a, tiles.padded), padded_with_identity(factor, tiles.padded)
    roots = jnp.sqrt(a.diagonal().real).reshape(tiles.tiles, tiles.tile)

    def tile_of(x: Array, i: Array, j: Array) -> Array:
        return take(x, i * tiles.tile, j * tiles.tile, tiles.tile, tiles.tile)

    def tile_error(index: tuple[Array, Array]) -> Array:
        i, j = index

        def subtract(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            high, lost = two_sum(state[0], -product(tile_of(factor, i, k), adjoint(tile_of(factor, j, k))))
            return high, state[1] + lost

        high, low = lax.fori_loop(0, j + 1, subtract, (tile_of(a, i, j), jnp.zeros_like(tile_of(a, i, j))))
        return (jnp.abs(high + low) / (roots[i][:, None] * roots[j])).max()

    seen = lax.map(tile_error, jnp.tril_indices(tiles.tiles)).max()
    # Each product and its rounding are off by `slack` times the norms of two rows of L, whose squares are at most
    # `1 + error` times the diagonal. The last factor covers the rounding in this function.
    slack = product.bound + u
    error: Array = (seen + slack) / (1 - slack) * (1 + tiles.tiles**2 * u + 16 * u)
    return error


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _as_factor(products: Products, a: Array, factor: Array) -> Array:
    """`factor`, with the derivatives of the exact factor of `a`."""
    return factor


@_as_factor.defjvp
def _factor_jvp(products: Products, primals: Any, tangents: Any) -> tuple[Array, Array]:
    """`dL = L lower(inv(L) da inv(L)^H)`, where `lower` takes the lower triangle and halves the diagonal."""
    with own_settings(primals[0].dtype):
        factor = _as_factor(products, *primals)
        inner = solve_triangular(factor, adjoint(solve_triangular(factor, tangents[0], lower=True)), lower=True)
        return factor, products.working(factor, jnp.tril(inner) / (1 + jnp.eye(len(inner), dtype=inner.dtype)))


@functools.partial(jax.jit, static_argnames=("tol", "products", "dtype", "is_rounded"))
def _cholesky(a: Array, tol: float, products: Products, dtype: np.dtype[Any], is_rounded: bool) -> Result:
    n, tiles = len(a), tiling(len(a))
    shifts = -(top_exponents(exponents(a.diagonal())[:, None], 1) >> 1)
    given = shifted(a, shifts + shifts.T)
    symmetric = (given + adjoint(given)) / 2
    given, matrix = lax.stop_gradient((given, symmetric))
    diagonal = matrix.diagonal().real
    asymmetry = (jnp.abs(given - matrix) / jnp.sqrt(diagonal[:, None] * diagonal)).max()
    input_status = status_of(
        (~jnp.isfinite(a).all(), Status.NON_FINITE),
        (~(diagonal > 0).all(), Status.INDEFINITE),
        (asymmetry > max(tol, in_words.PLAIN_ASYMMETRY), Status.ASYMMETRIC),
    )
    rounding = jnp.minimum(asymmetry, roundoff(a.dtype)) + is_rounded * roundoff(a.dtype)  # between `a` and `matrix`
    check = products.within(_CHECK_SHARE * tol, tiles.tile, a.dtype)

    def attempt(factor: Array) -> Attempt:
        # Since L L^H is positive definite, so is any Hermitian matrix that it can refine.
        invert = functools.partial(cho_solve, (factor, True))
        smallest = smallest_singular_value(invert, invert, matrix)
        is_definite = is_regular(functools.partial(native, matrix), invert, n, matrix, smallest)
        # Cancellation may have cost `a` half of its digits, and an inversion as many as its condition number has.
        explained = jnp.maximum(max(tol, math.sqrt(roundoff(dtype))), n * roundoff(dtype) / smallest)
        error = lax.cond(is_definite, lambda: _error(matrix, factor, check) + rounding, lambda: rounding + jnp.inf)
        status = status_of(
            (~is_definite, Status.INDEFINITE),
            (asymmetry > explained, Status.ASYMMETRIC),
            (error <= tol, Status.CONVERGED),
        )
        return Attempt(jnp.zeros(()), status, error, jnp.int32(0))

    ladder = make_ladder(products, tiles, [tiles.block], a.dtype, tol / 2)
    factor, last, attempts = climb(ladder, matrix, _factor, attempt, input_status)
    # Only a narrower type than `a`'s can lose a part of a row that matters. Half a roundoff is left for that.
    lost = jnp.linalg.norm(factor - surviving(factor, -shifts, dtype), axis=1).max()
    status = jnp.where(lost > roundoff(dtype) / 4, int(Status.UNDERFLOW), last.status)

    updates = sum(rest * rest * tiles.block / 2 for rest in tiles.remainders)
    panels = (tiles.panels * tiles.block / 3 + sum(tiles.remainders)) * tiles.block**2 / 2
    return settled(
        Result(
            value=shifted(_as_factor(products, symmetric, factor), -shifts),
            status=status,
            error=last.error + asymmetry * (1 + 16 * roundoff(a.dtype)),
            iterations=last.iterations,
            attempts=attempts,
            int8_share=int8_share(ladder, updates + n**3 / 6, panels + 2.0 * n * n * MOST_PROBE_STEPS),
            ladder=tuple(rung.configs for rung in ladder),
            check=check.config,
        ),
        dtype,
    )
