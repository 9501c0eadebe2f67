"""Sums and products of double words, from float operations that lose nothing.

The bounds are those of Joldes, Muller and Popescu (ACM TOMS 44, 2017), for their accurate sum and their first product.
"""

from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .floats import integer_type

Words: TypeAlias = tuple[Array, Array]


def as_rounded(values: Array) -> Array:
    """The same values, fit to be widened. XLA on a GPU drops a narrowing cast together with a widening one after it."""
    kept: Array = lax.optimization_barrier(values)
    return kept


def two_sum(x: Array, y: Array) -> Words:
    """The rounded sum, and what that lost."""
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def normalized(high: Array, low: Array) -> Words:
    """The same value, with the low word within half of the high one's last place. It is zero beside Inf or NaN."""
    # XLA would cancel a constant word against itself, or fuse a product into one use of a word and not another.
    # In jax 0.10 the barrier stops only the first, and the selection is for the second.
    nan = np.array(np.nan, high.dtype)  # Python's would put a float64 in the program
    high, low = two_sum(*(jnp.where(x != x, nan, x) for x in lax.optimization_barrier((high, low))))
    return high, jnp.where(lax.is_finite(low), low, 0)


def add(x: Words, y: Words) -> Words:
    (x_high, x_low), (y_high, y_low) = normalized(*x), normalized(*y)
    (high, lost), (low, least) = normalized(x_high, y_high), two_sum(x_low, y_low)
    high, low = normalized(high, lost + low)
    return normalized(high, low + least)


def multiply(x: Words, y: Words) -> Words:
    (x_high, x_low), (y_high, y_low) = normalized(*x), normalized(*y)
    # Products of halves are exact, so it does not matter which of them a compiler fuses with an addition.
    (x_top, x_rest), (y_top, y_rest) = _halves(x_high), _halves(y_high)
    high, lost = two_sum(x_top * y_top, x_top * y_rest + x_rest * y_top)
    high, lost = two_sum(high, lost + x_rest * y_rest)
    low = lost + (x_high * y_low + x_low * y_high)
    is_sound = lax.is_finite(high + low)
    return normalized(jnp.where(is_sound, high, x_high * y_high), jnp.where(is_sound, low, 0))


def _halves(x: Array) -> Words:
    """Each with at most half of a significand's bits."""
    dropped = (int(jnp.finfo(x.dtype).nmant) + 2) // 2
    bits = lax.bitcast_convert_type(x, integer_type(x.dtype))
    top = lax.bitcast_convert_type((bits + (1 << (dropped - 1))) >> dropped << dropped, x.dtype)
    return top, x - top
