"""Factors in floats for a tall or square matrix t of any condition that its words allow.

With `t = Q R` in floats, `t inv(R)` has a condition number about `1 / u` times smaller, if the product is exact (Rump,
2009). That repeats until floats can factor `y = t X_1 ... X_k`. Each `X` is a *level*. Plain floats have none.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._words.array import WordArray, adjoint, native
from ..blocked.tiles import Matrix
from .matrices import largest_column, only_if
from .products import Products
from .regular import smallest_singular_value

# Refinement then gains five digits a step or more.
_WELL_CONDITIONED = 2.0**37
# A fit's rounding grows with the square of y's condition number, and any levels then magnify it.
_NEARLY_ORTHONORMAL = 2.0**5
# A level lifts singular values by up to the inverse of this, which is clear of the factorization's own rounding.
_DAMPING = 2.0**-48


class Preconditioned(NamedTuple):
    inner: Any  # the factors of y. Their `invert` and `invert_adjoint` are those of a square S with y's singular values
    condition: Array  # of y, as an estimate
    smallest: Array  # likewise, the smallest singular value of t. It is 0 if the levels did not reach it
    levels: Array  # of which the first `depth` are in use
    depth: Array

    def times_levels(self, product: Callable[[Array, Matrix], Matrix], x: Matrix) -> Matrix:
        return self._in_turn(lambda k, x: product(self.levels[self.depth - 1 - k], x), x)

    def times_adjoint_levels(self, product: Callable[[Array, Matrix], Matrix], x: Matrix) -> Matrix:
        return self._in_turn(lambda k, x: product(adjoint(self.levels[k]), x), x)

    def _in_turn(self, step: Callable[[Array, Matrix], Matrix], x: Matrix) -> Matrix:
        found: Matrix = lax.fori_loop(jnp.int32(0), self.depth, step, x) if len(self.levels) else x
        return found

    @property
    def is_well_conditioned(self) -> Array:
        return self.condition < _WELL_CONDITIONED


def without_levels(y: Array, inner: Any) -> Preconditioned:
    smallest, none = smallest_singular_value(inner.invert, inner.invert_adjoint, y.T), jnp.zeros((0, 0, 0), y.dtype)
    return Preconditioned(inner, largest_column(y) / smallest, smallest, none, jnp.int32(0))


def preconditioned(
    products: Products, t: WordArray, factor: Callable[[Array], Any], is_worth_it: Array, *, is_fit: bool = False
) -> tuple[Preconditioned, WordArray]:
    """And y. The entries of `t` are up to about 1."""
    identity = jnp.eye(t.shape[1], dtype=t.dtype)

    def with_level(state: tuple[Preconditioned, WordArray]) -> tuple[Preconditioned, WordArray]:
        last, y = state
        # With the damping on top, no reflector mixes the rows of independent blocks.
        damped = jnp.linalg.qr(jnp.vstack([_DAMPING * largest_column(y.first) * identity, y.first]), mode="r")
        level = solve_triangular(damped, identity)
        return last._replace(levels=last.levels.at[last.depth].set(level), depth=last.depth + 1), products.exact(
            y, level
        )

    def step(state: tuple[Array, tuple[Preconditioned, WordArray]]) -> tuple[Array, tuple[Preconditioned, WordArray]]:
        last, y = only_if(state[0], with_level, state[1])
        return jnp.bool(True), (
            without_levels(y.first, factor(y.first))._replace(levels=last.levels, depth=last.depth),
            y,
        )

    def goes_on(state: tuple[Array, tuple[Preconditioned, WordArray]]) -> Array:
        has_begun, (last, _) = state
        limit = jnp.where(is_fit & (last.depth > 0), _NEARLY_ORTHONORMAL, _WELL_CONDITIONED)
        return ~has_begun | (is_worth_it & ~(last.condition < limit) & (last.depth < len(last.levels)))

    like = jax.eval_shape(lambda y: without_levels(y, factor(y)), t.first)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), like)
    start = blank._replace(levels=jnp.zeros((t.count + 1, *identity.shape), t.dtype))
    found, y = lax.while_loop(goes_on, step, (jnp.bool(False), (start, t)))[1]

    def through_levels(_: Array) -> Array:
        return smallest_singular_value(
            lambda x: found.times_levels(native, found.inner.invert(x)),
            lambda x: found.inner.invert_adjoint(found.times_adjoint_levels(native, x)),
            identity,
        )

    smallest = only_if(found.depth > 0, through_levels, found.smallest)
    return found._replace(smallest=jnp.where(found.is_well_conditioned, smallest, 0)), y
