"""Triangular matrices of floats that take a tall wide matrix to one that floats can factor.

With `t = Q R` in floats, `t inv(R)` has a condition number about `1 / u` times smaller, if the product is exact (Rump,
2009). That repeats until `y = t X_1 ... X_k` is well enough conditioned. Each `X` is a *level*.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from mixpert import MultiWord

from ..._products import Products, native
from .._regular import smallest_singular_value
from .arithmetic import exact_product, first, largest_column

Columns = TypeVar("Columns", Array, MultiWord)

# Refinement then gains five digits a step or more.
_WELL_CONDITIONED = 2.0**37
# A fit's rounding grows with the square of y's condition number, and any levels then magnify it.
_NEARLY_ORTHONORMAL = 2.0**5
# A level lifts singular values by up to the inverse of this, which is clear of the factorisation's own rounding.
_DAMPING = 2.0**-48


class Preconditioned(NamedTuple):
    y: MultiWord
    q: Array  # with `r`, the factors of y in floats
    r: Array
    levels: Array  # of which the first `depth` are in use
    depth: Array

    def invert_r(self, x: Array) -> Array:
        return solve_triangular(self.r, x)

    def invert_r_adjoint(self, x: Array) -> Array:
        return solve_triangular(self.r, x, trans="C")

    def times_levels(self, product: Callable[[Array, Columns], Columns], x: Columns) -> Columns:
        found: Columns = lax.fori_loop(0, self.depth, lambda k, x: product(self.levels[self.depth - 1 - k], x), x)
        return found

    def times_adjoint_levels(self, product: Callable[[Array, Columns], Columns], x: Columns) -> Columns:
        found: Columns = lax.fori_loop(0, self.depth, lambda k, x: product(self.levels[k].conj().T, x), x)
        return found

    def is_well_conditioned(self, limit: Array | float = _WELL_CONDITIONED) -> Array:
        smallest = smallest_singular_value(self.invert_r, self.invert_r_adjoint, self.r)
        return smallest * limit > largest_column(self.r)

    def smallest_singular_value(self) -> Array:
        """An estimate of that of the given matrix, or 0 if the levels did not reach it."""
        smallest = smallest_singular_value(
            lambda x: self.times_levels(native, self.invert_r(x)),
            lambda x: self.invert_r_adjoint(self.times_adjoint_levels(native, x)),
            self.r,
        )
        return jnp.where(self.is_well_conditioned(), smallest, 0)


def preconditioned(products: Products, t: MultiWord, is_worth_it: Array, *, is_fit: bool = False) -> Preconditioned:
    """The entries of `t` are up to about 1."""
    columns, dtype = t.shape[1], t.dtype
    identity = jnp.eye(columns, dtype=dtype)

    def with_level(last: Preconditioned) -> Preconditioned:
        damped = jnp.linalg.qr(jnp.vstack([last.r, _DAMPING * largest_column(last.r) * identity]), mode="r")
        level = solve_triangular(damped, identity)
        y = exact_product(products, last.y, level)
        return Preconditioned(y, *_factors(first(y)), last.levels.at[last.depth].set(level), last.depth + 1)

    def goes_on(last: Preconditioned) -> Array:
        limit = jnp.where(is_fit & (last.depth > 0), _NEARLY_ORTHONORMAL, _WELL_CONDITIONED)
        return is_worth_it & ~last.is_well_conditioned(limit) & (last.depth < len(last.levels))

    levels = jnp.zeros((len(t.words) + 1, columns, columns), dtype)
    return lax.while_loop(goes_on, with_level, Preconditioned(t, *_factors(first(t)), levels, jnp.int32(0)))


def _factors(y: Array) -> tuple[Array, Array]:
    """With the rows in the order of LU's pivots, a reflector mixes no rows of independent blocks."""
    order = lax.linalg.lu(y)[2]
    q, r = jnp.linalg.qr(y[order])
    return q[jnp.argsort(order)], r
