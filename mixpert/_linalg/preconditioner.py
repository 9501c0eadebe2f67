"""Factors in floats for a tall or square matrix t with any condition number that its words allow.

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

# Under this condition number, refinement gains five digits a step or more.
_WELL_CONDITIONED = 2.0**37
# The limit for least squares, whose rounding grows with the square of y's condition number and is magnified by levels.
_NEARLY_ORTHONORMAL = 2.0**5
# A level lifts singular values by up to the inverse of this, which is clear of the factorization's own rounding.
_DAMPING = 2.0**-48


class Preconditioned(NamedTuple):
    inner: Any  # the factors of y. Their `invert` and `invert_adjoint` are those of a square S with y's singular values
    condition: Array  # an estimate of y's condition number
    smallest: Array  # an estimate of t's smallest singular value, or 0 if the levels left y ill-conditioned
    levels: Array  # a stack of matrices, of which the first `depth` are in use
    depth: Array

    def times_levels(self, product: Callable[[Array, Matrix], Matrix], x: Matrix) -> Matrix:
        """`X_1 ... X_k @ x`."""
        return self._in_turn(lambda k, x: product(self.levels[self.depth - 1 - k], x), x)

    def times_adjoint_levels(self, product: Callable[[Array, Matrix], Matrix], x: Matrix) -> Matrix:
        return self._in_turn(lambda k, x: product(adjoint(self.levels[k]), x), x)

    def _in_turn(self, step: Callable[[Array, Matrix], Matrix], x: Matrix) -> Matrix:
        found: Matrix = lax.fori_loop(jnp.int32(0), self.depth, step, x) if len(self.levels) else x
        return found


def without_levels(y: Array, factor: Callable[[Array], Any]) -> Preconditioned:
    """The factors of `y` itself, with estimates of its condition number and its smallest singular value."""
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
    is_needed: Array,
    *,
    is_fit: bool = False,
) -> tuple[Preconditioned, WordArray]:
    """Add levels until y is well-conditioned or there is no room for more, and return the factors and y.

    The entries of `t` are up to about 1, and `first` holds the factors of `t` itself. `is_fit` means least squares.
    """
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
        return is_needed & ~(state[0].condition < limit) & (state[0].depth < len(state[0].levels))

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
    products: Products, t: WordArray, factor: Callable[[Array], Any], is_needed: Array
) -> tuple[Preconditioned, WordArray]:
    """The factors of `t` with the levels that it needs, and the preconditioned matrix y."""
    return with_levels(products, t, factor, without_levels(t.first, factor), is_needed)
