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
from .ladder import Rung, record_of
from .matrices import as_columns, only_if, random_column, ratio
from .method import Method
from .products import BoundedProduct, Products, full_precision
from .result import Result, Status, finished, status_of
from .stages import stage
from .systems.solution import Units
from .unbounded import Unbounded, right_side, substituted


def _product(method: Method, b: WordArray) -> BoundedProduct:
    """For the updates of floats."""
    tiles = tiling(len(b))
    is_thin = tiles.panels == 1 or b.shape[1] < THIN or b.count > 1
    product = (Products("native") if is_thin else method.products).within(full_precision(b.dtype), tiles.block, b.dtype)
    # A native product's entrywise bound. A normwise one would lose a block of x that is far under the rest.
    return dataclasses.replace(product, tol=tiles.block * method.working_eps)


def _forward(method: Method, lower: WordArray, b: WordArray) -> WordArray:
    if b.count > 1:
        return blocked.solve_lower(lower, b, method.products.exact)
    product, floats = _product(method, b), (lower.first, b.first)
    return WordArray.of(blocked.solve_lower(*floats, product) if product.config else panels.solve_lower(*floats))


def _reversed(x: Tree, is_adjoint: bool) -> Tree:
    return each(jnp.flipud, x) if is_adjoint else x


def _as_lower(lower: Tree, is_adjoint: bool) -> Tree:
    """With its rows and columns reversed, `L^H` is lower triangular too."""
    return each(jnp.flip, adjoint(lower)) if is_adjoint else lower


def _invert(method: Method, given: WordArray, rows: Array, f: Unbounded, adjoints: Sequence[bool]) -> Unbounded:
    """With `given * 2**rows` or its adjoint, in turn. Where that may have flushed what matters, it starts again."""
    scaled, x, f = given.scaled(rows), f.in_words(given.count), f.in_words(given.count)
    factors, growth = [given.exponents + rows], jnp.int32(0)
    for is_adjoint in adjoints:
        sides = _reversed(x.over(growth), is_adjoint)
        found = _reversed(_forward(method, _as_lower(scaled, is_adjoint), sides), is_adjoint)
        factors += [x.exponent - growth, found.exponents]
        # The growth is taken out after each, lest the next overflow.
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
    lower: WordArray, b: WordArray, factor_status: Array, method: Method, is_squared: bool
) -> tuple[Result, tuple[WordArray, Units]]:
    """The x with `L x = b`, or `L L^H x = b`. Its error is estimated on one random combination of the columns."""
    result, units = _substitution(lower, b, factor_status, method, is_squared)
    return result, (lower, units)


def _triangle(lower: WordArray, method: Method) -> WordArray:
    return each(jnp.tril, lower.in_words(method.working_words))


@stage("method", "is_squared")
def _substitution(
    lower: WordArray, b: WordArray, factor_status: Array, method: Method, is_squared: bool
) -> tuple[Result, Units]:
    lower, adjoints = _triangle(lower, method), (False, True)[: 1 + is_squared]
    rows = -top_exponents(lower.exponents, 1)
    f, excess = right_side(as_columns(b).in_words(lower.count), rows)
    found = _invert(method, lower, rows, f, adjoints)
    growth = top_exponents(found.exponent, 0)
    value, lost = method.answer(found.mantissa, found.exponent + rows * is_squared + excess)
    x, lost = found.over(growth), Unbounded.of(lost, found.exponent).over(growth).first
    loss = ratio(lost.max(0), jnp.abs(x.first).max(0)).max(initial=0)

    mix = WordArray.of(random_column(x.shape[1], x.dtype) * line_scales(x.first, 0).T)
    scaled, one_x, one_b = lower.scaled(rows), x @ mix, f.over(growth) @ mix
    image = scaled @ (adjoint(adjoint(one_x) @ scaled) if is_squared else one_x)
    residual, size, of_x, of_b = (jnp.linalg.norm(y.first) for y in (one_b - image, scaled, one_x, one_b))
    status = status_of(
        (~(lower.is_finite & b.is_finite), Status.NON_FINITE),
        ((lower.diagonal().exponents == ZERO).any(), Status.SINGULAR),
        (loss > 2 * method.eps, Status.UNDERFLOW),
        (True, Status.CONVERGED),
    )
    tiles, product = tiling(len(lower)), _product(method, x)
    updates = sum(tiles.remainders) * tiles.block
    record = record_of(method, [Rung(x.dtype, (product,))], updates, tiles.size**2 / 2 - updates)
    error = ratio(residual, size ** len(adjoints) * of_x + of_b) + loss
    result = finished(method, value.reshape(*b.shape), jnp.maximum(factor_status, status), error, 1, **record)
    return result, Units(rows, rows * is_squared, excess + growth)


@stage("method", "is_squared", "is_adjoint")
def substituted_again(
    b: WordArray, kept: tuple[WordArray, Units], method: Method, is_squared: bool, is_adjoint: bool
) -> WordArray:
    """For other right sides, of the same system or of its adjoint."""
    lower, (rows, unknowns, _) = kept
    before, after = (unknowns, rows) if is_adjoint else (rows, unknowns)
    f, excess = right_side(b, before)
    x = _invert(method, _triangle(lower, method), rows, f, (False, True) if is_squared else (is_adjoint,))
    return method.narrowed(x.over(-after - excess))
