"""Cholesky, `a = L L^H`, with its error checked.

Row i of L has the norm `sqrt(a[i, i])`, so the normwise bound of a product has the same scale as the error.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from .. import blocked
from .._arithmetic.floats import unit_roundoff
from .._words.array import WordArray, adjoint, native
from ..blocked.tiles import padded_with_identity, take, tiling
from .ladder import Rung, climb, ladder_fields, make_ladder
from .lu import factor_lu
from .matrices import diagonal_shifts, hermitian_part, only_if, random_column
from .method import Method
from .preconditioner import preconditioned
from .regular import MOST_PROBE_STEPS, has_no_null_vector, is_clear_of_rounding, smallest_singular_value
from .result import Result, Status, finished, status_of
from .stages import stage

# The check's product may use up this share of `tol`.
_CHECK_SHARE = 1 / 4
# However ill-conditioned the matrix, more asymmetry than this is taken for a mistake.
_MOST_ASYMMETRY = 2.0**-6
# Down to this least eigenvalue, the first word of L is enough to estimate the smallest singular value of L.
_SEEN_BY_FLOATS = 2.0**-74


class _Checked(NamedTuple):
    error: Array
    smallest: Array  # an estimate of the least eigenvalue
    is_definite: Array


def _error(a: WordArray, lower: WordArray, product: Callable[[WordArray, WordArray], WordArray], slack: float) -> Array:
    """An upper bound on `|a - L L^H|[i, j] / sqrt(a[i, i] a[j, j])`, found tile by tile in the lower triangle.

    Each rounded product is off by at most `slack` times the norms of two rows of L.
    """
    tiles, u = tiling(len(a)), unit_roundoff(a.dtype)
    a, lower = padded_with_identity(a, tiles.padded), padded_with_identity(lower, tiles.padded)
    roots = jnp.sqrt(a.first.diagonal().real).reshape(tiles.tiles, tiles.tile)

    def tile_of(x: WordArray, i: Array, j: Array) -> WordArray:
        return take(x, i * tiles.tile, j * tiles.tile, tiles.tile, tiles.tile)

    def tile_error(index: tuple[Array, Array]) -> Array:
        i, j = index

        def subtract(k: Array, rest: WordArray) -> WordArray:
            return rest - product(tile_of(lower, i, k), adjoint(tile_of(lower, j, k)))

        rest = lax.fori_loop(0, j + 1, subtract, tile_of(a, i, j).in_words(a.count + 1))
        return (jnp.abs(rest.first) / (roots[i][:, None] * roots[j])).max()

    # JAX 0.12 would expand jnp.tril_indices later, under the caller's x64 setting.
    seen = lax.map(tile_error, np.tril_indices(tiles.tiles)).max()
    # The squares of those norms are at most `1 + error` times the diagonal. The last factor covers the rounding here.
    error: Array = (seen + slack) / (1 - slack) * (1 + 4 * tiles.tiles * u + 16 * u)
    return error


def _definiteness(a: WordArray, lower: WordArray, method: Method) -> tuple[Array, Array]:
    """An estimate of the least eigenvalue of `L L^H`, and whether L is near enough for that to hold for `a` too."""
    invert, start = functools.partial(cho_solve, (lower.first, True)), random_column(len(a), a.dtype)
    smallest = smallest_singular_value(invert, invert, a.first)
    if a.count > 1:

        def with_all_words() -> Array:
            factor = functools.partial(factor_lu, rung=Rung(a.dtype))
            return preconditioned(method.products, lower, factor, lower.is_finite)[0].smallest ** 2

        return only_if(~(smallest > _SEEN_BY_FLOATS) & lower.is_finite, with_all_words, smallest), lower.is_finite
    # Since L L^H is positive definite, so is any Hermitian matrix that it can refine.
    return smallest, has_no_null_vector(functools.partial(native, a.first), invert, start)


@stage("method", "tol")
def cholesky(a: WordArray, method: Method, tol: float | None = None) -> tuple[Result, Array]:
    """The Cholesky factor of `a` as a checked `Result`, and the shifts that equilibrate `a`."""
    n, tiles, count, eps = len(a), tiling(len(a)), method.working_words, method.working_eps
    goal = method.before_narrowing(tol) if tol else (16 + math.sqrt(n)) * eps
    tol, shifts = tol or (16 + math.sqrt(n)) * method.eps, diagonal_shifts(a)
    matrix, skew = hermitian_part(a.scaled(shifts + shifts.T).in_words(count))
    diagonal = matrix.first.diagonal().real
    asymmetry = (jnp.abs(skew) / jnp.sqrt(diagonal[:, None] * diagonal)).max()
    is_plausible = a.is_finite & (diagonal > 0).all() & (asymmetry <= max(tol, _MOST_ASYMMETRY))
    rounding = jnp.minimum(asymmetry, eps) * min(count**2, 4) + (a.count > count) * eps  # between `a` and `matrix`
    check = method.products.within(_CHECK_SHARE * goal, tiles.tile, a.dtype) if count == 1 else None

    def factor(rung: Rung) -> WordArray:
        if count > 1:
            return blocked.cholesky(matrix, method.products.exact)
        return WordArray.of(rung.factored(lambda a, rung: blocked.cholesky(a, rung.update), matrix.first))

    def error_of(lower: WordArray) -> Array:
        if check is None:
            return _error(matrix, lower, method.products.exact, 1.5 * eps)
        return _error(matrix, lower, lambda x, y: WordArray.of(check(x.first, y.first)), check.bound + eps)

    def attempt(lower: WordArray) -> tuple[_Checked, Array]:
        smallest, is_faithful = _definiteness(matrix, lower, method)
        is_definite = is_faithful & is_clear_of_rounding(smallest, matrix.first, method.data_eps)
        error = lax.cond(is_definite, lambda: error_of(lower) + rounding, lambda: rounding + jnp.inf)
        return _Checked(error, smallest, is_definite), error <= goal

    ladder = make_ladder(method, tiles, [tiles.block], goal / 2)
    lower, last, attempts = climb(ladder, factor, attempt, is_plausible)
    value, lost = method.answer(lower, -shifts)
    loss = (jnp.linalg.norm(lost, axis=1) / jnp.sqrt(diagonal)).max()
    error = last.error + 2.5 * loss  # a row's loss counts twice
    # Cancellation may have cost `a` half of its digits, and an inversion as many as its condition number has.
    explained = jnp.maximum(max(tol, math.sqrt(method.eps)), n * method.eps / last.smallest)
    status = status_of(
        (~a.is_finite, Status.NON_FINITE),
        (~(diagonal > 0).all(), Status.INDEFINITE),
        (~is_plausible, Status.ASYMMETRIC),
        (~last.is_definite, Status.INDEFINITE),
        (asymmetry > explained, Status.ASYMMETRIC),
        (error <= tol, Status.CONVERGED),
        (loss > 2 * method.eps, Status.UNDERFLOW),
    )
    updates = sum(rest * rest * tiles.block / 2 for rest in tiles.remainders)
    panels = (tiles.panels * tiles.block / 3 + sum(tiles.remainders)) * tiles.block**2 / 2
    record = ladder_fields(method, ladder, updates + n**3 / 6, panels + 2.0 * n * n * MOST_PROBE_STEPS)
    error += asymmetry * (1 + 16 * unit_roundoff(a.dtype))
    return finished(method, value, status, error, 0, attempts, check=check and check.config, **record), shifts
