"""Substitution with a Cholesky factor."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from mixpert import blocked
from mixpert.blocked.tiles import THIN, adjoint, tiling

from .._input import Words
from .._products import Backend, Product, Products, Scheme, full_precision, native, roundoff
from .._scaling import ZERO, exponents, line_scales, shifted, surviving, top_exponents
from .._settings import own_settings
from ._arguments import as_columns, check_matrix, check_right_side, floats
from ._derivatives import Equation, Units, as_solution
from ._ladder import status_of
from ._refine import is_loss, ratio
from ._regular import random_column
from ._result import Result, Status, reported, settled
from ._unbounded import Unbounded, right_side, substituted
from ._wide import cholesky as in_words
from ._wide.precision import has_words, taken_in


@own_settings()
def cho_solve(factor: Any, b: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """Solve `L @ L^H @ x = b` to working precision, given what `cholesky` returned or L itself.

    The updates run on INT8 if `b` has at least 32 columns. `error` is an estimate of the backward error against L, from
    one random combination of the columns. `converged` says that the answer is finite and that the factor converged.
    """
    if isinstance(factor, tuple) and len(factor) == 2 and np.ndim(factor[1]) == 0:
        raise TypeError("Pass the result of cholesky or a lower triangular matrix, not SciPy's pair (c, lower).")
    given, status = (
        (factor.value, factor.status) if isinstance(factor, Result) else (factor, status_of(otherwise=Status.CONVERGED))
    )
    if has_words(given, b):
        return reported(in_words.cho_solve(*taken_in(scheme, backend, given, b), status))
    (lower, sides), dtype = floats(given, b)
    check_matrix(lower.high, square=True)
    check_right_side(lower.high, sides.high)
    with own_settings(lower.high.dtype):
        result = _cho_solve(lower.high, sides.high, status, Products(scheme, backend), dtype)
    return reported(result)


def _forward(lower: Array, b: Array, product: Product) -> Array:
    return blocked.solve_lower(lower, b, product) if product.config else solve_triangular(lower, b, lower=True)


def _invert(lower: Array, given: Array, f: Unbounded, product: Product) -> Unbounded:
    """`lower` is `given` with its rows equilibrated. Where floats may have flushed what matters, it starts again."""
    # The growth is taken out half way, lest the second half overflow.
    half, growth = right_side(Words(_forward(lower, f.rounded(), product)), jnp.int32(0))
    # With its rows and columns reversed, L^H is lower triangular too.
    x = Unbounded.of(Words(_forward(jnp.flip(adjoint(lower)), half.rounded()[::-1], product)[::-1]), growth)

    def without_bounds() -> Unbounded:
        upper = jax.tree.map(lambda x: jnp.flip(adjoint(x)), entries)
        flipped = functools.partial(jax.tree.map, jnp.flipud)
        found: Unbounded = flipped(substituted(upper, flipped(substituted(entries, f))))
        return found

    # No product underflows unless a factor is tiny, and what is then lost is nothing to an entry that is not tiny.
    tiny = jnp.finfo(lower.dtype).minexp // 2
    entries = Unbounded.of(Words(given), -top_exponents(exponents(given), 1))
    factors = entries.exponent, f.exponent, half.exponent + jnp.minimum(growth, 0), x.exponent - growth
    may_flush = jnp.stack([((own < tiny) & (own > ZERO // 2)).any() for own in factors]).any()
    is_doubtful = (may_flush & (x.exponent < top_exponents(x.exponent, 0) + tiny).any()) | ~jnp.isfinite(x.high).all()
    final: Unbounded = lax.cond(is_doubtful, without_bounds, lambda: x)
    return final


@functools.partial(jax.jit, static_argnames=("products", "dtype"))
def _cho_solve(lower: Array, b: Array, factor_status: Array, products: Products, dtype: np.dtype[Any]) -> Result:
    lower, tiles = jnp.tril(lower), tiling(len(lower))
    rows = -top_exponents(exponents(lower), 1)
    scaled, sides = shifted(lower, rows), as_columns(b)
    (fixed, given), (f, excess) = lax.stop_gradient((scaled, lower)), right_side(Words(lax.stop_gradient(sides)), rows)
    is_thin = tiles.panels == 1 or sides.shape[1] < THIN
    product = (Products("native") if is_thin else products).within(full_precision(b.dtype), tiles.block, b.dtype)
    # A native product's entrywise bound. A normwise one would lose a block of x that is far under the rest.
    product = dataclasses.replace(product, tol=tiles.block * roundoff(b.dtype))

    def solve(lower: Array, given: Array, _is_adjoint: bool, f: Unbounded, shifts: Array) -> Array:
        x = _invert(lower, given, f, product)
        return shifted(x.high, x.exponent + shifts)

    equation = Equation(lambda lower, x: products.working(lower, products.working(adjoint(lower), x)), solve)
    found = _invert(fixed, given, f, product)
    growth, shifts = top_exponents(found.exponent, 0), found.exponent + rows + excess
    mantissas = surviving(found.high, shifts, dtype)
    x, kept, rhs = found.over(growth)[0], shifted(mantissas, found.exponent - growth), f.over(growth)[0]
    value = as_solution(equation, scaled, sides, given, shifted(mantissas, shifts), Units(rows, rows, excess + growth))

    mix = random_column(rhs.shape[1], b.dtype) * line_scales(x, 0).T
    one_x, one_b = native(kept, mix), native(rhs, mix)
    residual = jnp.linalg.norm(one_b - native(fixed, native(adjoint(fixed), one_x)))
    own_status = status_of(
        (~(jnp.isfinite(lower).all() & jnp.isfinite(b).all()), Status.NON_FINITE),
        ((exponents(lower.diagonal()) == ZERO).any(), Status.SINGULAR),
        (is_loss(x, kept, dtype), Status.UNDERFLOW),
        otherwise=Status.CONVERGED,
    )
    updates = sum(tiles.remainders) * tiles.block if product.config else 0
    return settled(
        Result(
            value=value.reshape(b.shape),
            status=jnp.maximum(factor_status, own_status),
            error=ratio(residual, jnp.linalg.norm(fixed) ** 2 * jnp.linalg.norm(one_x) + jnp.linalg.norm(one_b)),
            iterations=jnp.int32(1),
            attempts=jnp.int32(1),
            int8_share=jnp.float32(updates / (tiles.size**2 / 2)),
            ladder=((product.config,) if product.config else (),),
            check=None,
        ),
        dtype,
    )
