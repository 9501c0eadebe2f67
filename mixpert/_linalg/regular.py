"""The tests that a factored matrix is not singular."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.scaling import line_scales
from .matrices import largest_column, random_column

# A random start has a part this small along a given null vector about once in 2**24 / sqrt(order) matrices.
_VANISHED = 2.0**-24
# The start may grow by this much at first, and must then keep under an envelope that halves at each step.
_TRANSIENT = 2.0**8
MOST_PROBE_STEPS = 1 + math.log2(_TRANSIENT / _VANISHED)


def smallest_singular_value(
    invert: Callable[[Array], Array], invert_adjoint: Callable[[Array], Array], like: Array
) -> Array:
    """Estimate a factored square matrix's smallest singular value from above, by one step of inverse iteration.

    `like` gives only the order and the type.
    """
    first = invert(random_column(len(like), like.dtype))
    first *= line_scales(first, 0)
    ratio: Array = jnp.linalg.norm(first) / jnp.linalg.norm(invert_adjoint(first))
    return ratio


def is_clear_of_rounding(smallest: Array, a: Array, eps: float) -> Array:
    """Whether the `smallest` singular value of `a` is too large for the rounding of `a` to take it to zero."""
    return smallest > 2 * eps * largest_column(a)


def has_no_null_vector(
    apply: Callable[[Array], Array], invert: Callable[[Array], Array], start: Array, weights: Array | float = 1.0
) -> Array:
    """Whether refinement takes a random `start` to the solution of `K z = 0`.

    `apply` multiplies by K, and `invert` by its approximate inverse M.

    A small backward error does not show this, since a singular system has huge solutions with tiny backward errors. But
    `z - M K z` leaves a null vector as it is, however inexact M is.
    """

    def goes_on(state: tuple[Array, Array]) -> Array:
        size = jnp.abs(weights * state[0]).max()
        return (size > _VANISHED) & (size <= state[1])

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        z, envelope = state
        return z - invert(apply(z)), envelope / 2

    z, _ = lax.while_loop(goes_on, step, (start / weights, jnp.float32(_TRANSIENT)))
    return jnp.abs(weights * z).max() <= _VANISHED
