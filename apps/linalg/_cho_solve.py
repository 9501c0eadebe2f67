"""Substitution with a Cholesky factor."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from mixpert import blocked
from mixpert.blocked.tiles import THIN, adjoint, tiling

from .._products import Backend, Product, Products, Scheme, full_precision, native
from .._scaling import exponents, line_scales, shifted, surviving, top_exponents
from ._arguments import check_matrix, check_right_side, floats
from ._derivatives import Equation, Units, as_solution
from ._ladder import status_of
from ._refine import is_loss, ratio, right_side
from ._regular import random_column
from ._result import Result, Status, reported, settled


def cho_solve(
    factor: Result | ArrayLike, b: ArrayLike, *, scheme: Scheme | None = None, backend: Backend | None = None
) -> Result:
    """Solve `L @ L^H @ x = b` to working precision, given what `cholesky` returned or L itself.

    The updates run on INT8 if `b` has at least 32 columns. `error` is an estimate of the backward error against L, from
    one random combination of the columns. `converged` says that the answer is finite and that the factor converged.
    """
    if isinstance(factor, tuple):
        raise TypeError("Pass the result of cholesky or a lower triangular matrix, not SciPy's pair (c, lower).")
    lower, b = floats(factor.value if isinstance(factor, Result) else factor, b)
    check_matrix(lower, square=True)
    check_right_side(lower, b)
    status = factor.status if isinstance(factor, Result) else status_of(otherwise=Status.CONVERGED)
    return reported(_cho_solve(lower, b, status, Products(scheme, backend)))


def _forward(lower: Array, b: Array, product: Product) -> Array:
    return blocked.solve_lower(lower, b, product) if product.config else solve_triangular(lower, b, lower=True)


def _invert(lower: Array, b: Array, product: Product) -> tuple[Array, Array]:
    """The solution over `2**growth`, and that growth, which is taken out half way lest the second half overflow."""
    half, growth = right_side(_forward(lower, b, product), jnp.int32(0))
    # With its rows and columns reversed, L^H is lower triangular too.
    return _forward(jnp.flip(adjoint(lower)), half[::-1], product)[::-1], growth


@functools.partial(jax.jit, static_argnames="products")
def _cho_solve(lower: Array, b: Array, factor_status: Array, products: Products) -> Result:
    lower, tiles = jnp.tril(lower), tiling(len(lower))
    rows = -top_exponents(exponents(lower), 1)
    scaled, sides = shifted(lower, rows), b if b.ndim == 2 else b[:, None]
    fixed, (rhs, excess) = lax.stop_gradient(scaled), right_side(lax.stop_gradient(sides), rows)
    is_thin = tiles.panels == 1 or rhs.shape[1] < THIN
    product = (Products("native") if is_thin else products).within(full_precision(b.dtype), tiles.block, b.dtype)
    equation = Equation(
        lambda lower, x: products.working(lower, products.working(adjoint(lower), x)),
        lambda lower, _factors, _is_adjoint, rhs: _invert(lower, rhs, product),
    )
    x, growth = _invert(fixed, rhs, product)
    rhs, excess = shifted(rhs, -growth), excess + growth

    kept = surviving(x, rows + excess)
    mix = random_column(rhs.shape[1], b.dtype) * line_scales(x, 0).T
    one_x, one_b = native(kept, mix), native(rhs, mix)
    residual = jnp.linalg.norm(one_b - native(fixed, native(adjoint(fixed), one_x)))
    own_status = status_of(
        (~(jnp.isfinite(lower).all() & jnp.isfinite(b).all()), Status.NON_FINITE),
        ((scaled.diagonal() == 0).any(), Status.SINGULAR),
        (is_loss(x, kept), Status.UNDERFLOW),
        otherwise=Status.CONVERGED,
    )
    updates = sum(tiles.remainders) * tiles.block if product.config else 0
    return settled(
        Result(
            value=as_solution(equation, scaled, sides, None, x, Units(rows, rows, excess)).reshape(b.shape),
            status=jnp.maximum(factor_status, own_status),
            error=ratio(residual, jnp.linalg.norm(fixed) ** 2 * jnp.linalg.norm(one_x) + jnp.linalg.norm(one_b)),
            iterations=jnp.int32(1),
            attempts=jnp.int32(1),
            int8_share=jnp.float32(updates / (tiles.size**2 / 2)),
            ladder=((product.config,) if product.config else (),),
            check=None,
        )
    )
