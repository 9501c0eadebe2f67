"""Factors in floats for a tall or square matrix t of any condition that its words allow.

With `t = Q R` in floats, `t inv(R)` has a condition number about `1 / u` times smaller, if the product is exact (Rump,
2009). That repeats until floats can factor `y = t X_1 ... X_k`. Each `X` is a *level*. Plain floats have none.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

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


def without_levels(y: Array, factor: Callable[[Array], Any]) -> Preconditioned:
    inner = factor(y)
    smallest, none = smallest_singular_value(inner.invert, inner.invert_adjoint, y.T), jnp.zeros((0, 0, 0), y.dtype)
    return Preconditioned(inner, largest_column(y) / smallest, smallest, none, jnp.int32(0))


def needs_levels(factors: Preconditioned) -> Array:
    return ~(factors.condition < _WELL_CONDITIONED)


def with_levels(
    products: Products,
    t: WordArray,
    factor: Callable[[Array], Any],
    first: Preconditioned,
    is_worth_it: Array,
    *,
    is_fit: bool = False,
) -> tuple[Preconditioned, WordArray]:
    """And y. The entries of `t` are up to about 1, and `first` is its own factors."""
    identity = jnp.eye(t.shape[1], dtype=t.dtype)

    def step(state: tuple[Preconditioned, WordArray]) -> tuple[Preconditioned, WordArray]:
        last, y = state
        # With the damping on top, no reflector mixes the rows of independent blocks.
        damped = jnp.linalg.qr(jnp.vstack([_DAMPING * largest_column(y.first) * identity, y.first]), mode="r")
        level = solve_triangular(damped, identity)
        y, levels = products.exact(y, level), last.levels.at[last.depth].set(level)
        return without_levels(y.first, factor)._replace(levels=levels, depth=last.depth + 1), y

    def goes_on(state: tuple[Preconditioned, WordArray]) -> Array:
        limit = jnp.where(is_fit & (state[0].depth > 0), _NEARLY_ORTHONORMAL, _WELL_CONDITIONED)
        return is_worth_it & ~(state[0].condition < limit) & (state[0].depth < len(state[0].levels))

    def climbed() -> tuple[Preconditioned, WordArray]:
        found, y = lax.while_loop(goes_on, step, start)
        smallest = smallest_singular_value(
            lambda x: found.times_levels(native, found.inner.invert(x)),
            lambda x: found.inner.invert_adjoint(found.times_adjoint_levels(native, x)),
            identity,
        )
        return found._replace(smallest=jnp.where(needs_levels(found), 0, smallest)), y

    start = first._replace(levels=jnp.zeros((t.count + 1, *identity.shape), t.dtype)), t
    return only_if(goes_on(start), climbed, start)


def preconditioned(
    products: Products, t: WordArray, factor: Callable[[Array], Any], is_worth_it: Array
) -> tuple[Preconditioned, WordArray]:
    return with_levels(products, t, factor, without_levels(t.first, factor), is_worth_it)
