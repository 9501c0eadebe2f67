"""Substitution with a lower triangle L, or with L and then `L^H`, which solves with a Cholesky factor."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from .. import blocked
from .._arithmetic.floats import precision
from .._arithmetic.scaling import ZERO, line_scales, top_exponents
from .._words.array import Tree, WordArray, adjoint, each
from ..blocked import panels
from ..blocked.tiles import THIN, tiling
from .ladder import Rung, ladder_fields
from .matrices import as_columns, only_if, random_column, ratio
from .method import Method
from .products import BoundedProduct, Products, full_precision
from .result import Result, Status, finished, status_of
from .stages import stage
from .systems.solution import Units
from .unbounded import Unbounded, right_side, substituted


def _product(method: Method, b: WordArray) -> BoundedProduct:
    """The product for the updates of a substitution in plain floats."""
    tiles = tiling(len(b))
    is_thin = tiles.panels == 1 or b.shape[1] < THIN or b.count > 1
    product = (Products("native") if is_thin else method.products).within(full_precision(b.dtype), tiles.block, b.dtype)
    # Keep a native product's entrywise bound, since a normwise one would lose a block of x far smaller than the rest.
    return dataclasses.replace(product, tol=tiles.block * method.working_eps)


def _forward(method: Method, lower: WordArray, b: WordArray) -> WordArray:
    """Solve `lower @ x = b` by forward substitution."""
    if b.count > 1:
        return blocked.solve_lower(lower, b, method.products.exact)
    product, floats = _product(method, b), (lower.first, b.first)
    return WordArray.of(blocked.solve_lower(*floats, product) if product.config else panels.solve_lower(*floats))


def _reversed(x: Tree, is_adjoint: bool) -> Tree:
    return each(jnp.flipud, x) if is_adjoint else x


def _as_lower(lower: Tree, is_adjoint: bool) -> Tree:
    """L, or if `is_adjoint` then `L^H` with its rows and columns reversed, which is lower triangular too."""
    return each(jnp.flip, adjoint(lower)) if is_adjoint else lower


def _invert(method: Method, given: WordArray, rows: Array, f: Unbounded, adjoints: Sequence[bool]) -> Unbounded:
    """Solve with `given * 2**rows` once for each entry of `adjoints`, using its adjoint where that entry is true.

    If that overflows, or underflow may have flushed what matters, it starts again with an exponent for each entry.
    """
    scaled, x, f = given.scaled(rows), f.in_words(given.count), f.in_words(given.count)
    factors, growth = [given.exponents + rows], jnp.int32(0)
    for is_adjoint in adjoints:
        sides = _reversed(x.over(growth), is_adjoint)
        found = _reversed(_forward(method, _as_lower(scaled, is_adjoint), sides), is_adjoint)
        factors += [x.exponent - growth, found.exponents]
        # The growth is scaled out after each solve, so that the next does not overflow.
        x = Unbounded.of(found, growth)
        growth = top_exponents(x.exponent, 0)

    def without_bounds() -> Unbounded:
        entries, x = Unbounded.of(given, rows), f
        for is_adjoint in adjoints:
            x = _reversed(substituted(_as_lower(entries, is_adjoint), _reversed(x, is_adjoint)), is_adjoint)
        return x

    # No product underflows unless a factor is tiny, and what is then lost is nothing to an entry that is not tiny.
    tiny = (jnp.finfo(given.dtype).minexp + (given.count - 1) * precision(given.dtype)) // 2
    may_flush = jnp.stack([((own < tiny) & (own > ZERO // 2)).any() for own in factors]).any()
    return only_if((may_flush & (x.exponent < growth + tiny).any()) | ~x.mantissa.is_finite, without_bounds, x)


def substitution(
    lower: WordArray, b: WordArray, factor_status: Array, method: Method, is_cholesky: bool
) -> tuple[Result, tuple[WordArray, Units]]:
    """The x with `L x = b`, or `L L^H x = b` if `is_cholesky`, and what `substituted_again` needs.

    The error is estimated on one random combination of the columns.
    """
    result, units = _substitution(lower, b, factor_status, method, is_cholesky)
    return result, (lower, units)


def _triangle(lower: WordArray, method: Method) -> WordArray:
    return each(jnp.tril, lower.in_words(method.working_words))


@stage("method", "is_cholesky")
def _substitution(
    lower: WordArray, b: WordArray, factor_status: Array, method: Method, is_cholesky: bool
) -> tuple[Result, Units]:
    lower, adjoints = _triangle(lower, method), (False, True)[: 1 + is_cholesky]
    rows = -top_exponents(lower.exponents, 1)
    f, excess = right_side(as_columns(b).in_words(lower.count), rows)
    found = _invert(method, lower, rows, f, adjoints)
    growth = top_exponents(found.exponent, 0)
    value, lost = method.answer(found.mantissa, found.exponent + rows * is_cholesky + excess)
    x, lost = found.over(growth), Unbounded.of(lost, found.exponent).over(growth).first
    loss = ratio(lost.max(0), jnp.abs(x.first).max(0)).max(initial=0)

    mix = WordArray.of(random_column(x.shape[1], x.dtype) * line_scales(x.first, 0).T)
    scaled, one_x, one_b = lower.scaled(rows), x @ mix, f.over(growth) @ mix
    image = scaled @ (adjoint(adjoint(one_x) @ scaled) if is_cholesky else one_x)
    residual, size, of_x, of_b = (jnp.linalg.norm(y.first) for y in (one_b - image, scaled, one_x, one_b))
    status = status_of(
        (~(lower.is_finite & b.is_finite), Status.NON_FINITE),
        ((lower.diagonal().exponents == ZERO).any(), Status.SINGULAR),
        (loss > 2 * method.eps, Status.UNDERFLOW),
        (True, Status.CONVERGED),
    )
    tiles, product = tiling(len(lower)), _product(method, x)
    updates = sum(tiles.remainders) * tiles.block
    record = ladder_fields(method, [Rung(x.dtype, (product,))], updates, tiles.size**2 / 2 - updates)
    error = ratio(residual, size ** len(adjoints) * of_x + of_b) + loss
    result = finished(method, value.reshape(*b.shape), jnp.maximum(factor_status, status), error, 1, **record)
    return result, Units(rows, rows * is_cholesky, excess + growth)


@stage("method", "is_cholesky", "is_adjoint")
def substituted_again(
    b: WordArray, kept: tuple[WordArray, Units], method: Method, is_cholesky: bool, is_adjoint: bool
) -> WordArray:
    """Solve the system of an earlier `substitution`, or its adjoint, for other right sides."""
    lower, (rows, unknowns, _) = kept
    before, after = (unknowns, rows) if is_adjoint else (rows, unknowns)
    f, excess = right_side(b, before)
    x = _invert(method, _triangle(lower, method), rows, f, (False, True) if is_cholesky else (is_adjoint,))
    return method.narrowed(x.over(-after - excess))
