"""Sums and products of double words, from float operations that lose nothing.

The bounds are those of Joldes, Muller and Popescu (ACM TOMS 44, 2017), for their accurate sum and their first product.
"""

from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .floats import fields, integer_type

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


def _ordered_sum(x: Array, y: Array) -> Words:
    """Like `two_sum`, but no step overflows unless the sum does, and a flushed subnormal loses no more than itself."""
    is_first = jnp.abs(x) >= jnp.abs(y)
    large, small = jnp.where(is_first, x, y), jnp.where(is_first, y, x)
    total = jnp.where(y == 0, x, x + y)  # a zero keeps its sign beside a low word of +0
    taken = total - large
    return total, jnp.where(total == large, small, jnp.where(taken == 0, 0, small - taken))


def normalized(high: Array, low: Array) -> Words:
    """The same value, with the low word within half of the high one's last place. It is zero beside Inf or NaN."""
    # XLA would cancel a constant word against itself, or fuse a product into one use of a word and not another.
    # In jax 0.10 the barrier stops only the first, and the selection is for the second.
    nan = np.array(np.nan, high.dtype)  # Python's would put a float64 in the program
    high, low = _ordered_sum(*(jnp.where(x != x, nan, x) for x in lax.optimization_barrier((high, low))))
    return high, jnp.where(lax.is_finite(high), low, 0)


def exactly_normalized(high: Array, low: Array) -> Words:
    """Likewise, with subnormal words counted and kept on every device. Small pairs are raised clear of them."""
    info = jnp.finfo(high.dtype)
    is_small = jnp.maximum(jnp.abs(high), jnp.abs(low)) < info.smallest_normal * info.dtype.type(4 / info.eps) ** 2
    high, low = normalized(*(jnp.where(is_small, _raised(x), x) for x in (high, low)))
    return jnp.where(is_small, _lowered(high), high), jnp.where(is_small, _lowered(low), low)


def _raised(x: Array) -> Array:
    """`x / eps`, which makes a subnormal number normal."""
    info, own = jnp.finfo(x.dtype), fields(x)
    magnitude = (own.significand - (1 << own.fraction_bits)).astype(x.dtype) * info.smallest_normal
    return jnp.where(own.field == 0, jnp.where(own.bits < 0, -magnitude, magnitude), x / info.eps)


def _lowered(x: Array) -> Array:
    """`x * eps`, which must be exact."""
    info, bits = jnp.finfo(x.dtype), fields(x).bits
    subnormal = (jnp.abs(x) / info.smallest_normal).astype(bits.dtype) | bits & int(np.iinfo(bits.dtype).min)
    is_subnormal = jnp.abs(x) < info.smallest_normal / info.eps
    return jnp.where(is_subnormal, lax.bitcast_convert_type(subnormal, x.dtype), x * info.eps)


def is_subnormal(x: Array) -> Array:
    """A CPU compares a subnormal number as zero, and its compiler turns a plain test of the bits into that."""
    return (fields(x).field == 0) & (_raised(x) != 0)


def equal(x: Words, y: Words) -> Array:
    pairs = zip(exactly_normalized(*x), exactly_normalized(*y), strict=True)
    high, low = ((a == b) & (_raised(a) == _raised(b)) for a, b in pairs)
    return jnp.asarray(high & low)


def add(x: Words, y: Words) -> Words:
    (x_high, x_low), (y_high, y_low) = normalized(*x), normalized(*y)
    (high, lost), (low, least) = normalized(x_high, y_high), _ordered_sum(x_low, y_low)
    high, low = normalized(high, lost + low)
    high, low = normalized(high, low + least)
    return jnp.where((x_high == 0) & (y_high == 0), x_high + y_high, high), low


def multiply(x: Words, y: Words) -> Words:
    """Both sides are first scaled to near 1, so that no part of the product leaves the range before the whole does."""
    x, y = normalized(*x), normalized(*y)
    (x_high, x_low, x_exponent), (y_high, y_low, y_exponent) = _near_one(x), _near_one(y)
    # Products of halves are exact, so it does not matter which of them a compiler fuses with an addition.
    (x_top, x_rest), (y_top, y_rest) = _halves(x_high), _halves(y_high)
    high, lost = two_sum(x_top * y_top, x_top * y_rest + x_rest * y_top)
    high, lost = two_sum(high, lost + x_rest * y_rest)
    high, low = normalized(high, lost + (x_high * y_low + x_low * y_high))

    is_sound, exponent = lax.is_finite(high) & (high != 0), x_exponent + y_exponent
    first, second = _power(exponent >> 1, high), _power(exponent - (exponent >> 1), high)
    high, low = (word * second for word in lax.optimization_barrier((high * first, low * first)))
    return jnp.where(is_sound, high, x[0] * y[0]), jnp.where(is_sound & lax.is_finite(high), low, 0)


def _near_one(x: Words) -> tuple[Array, Array, Array]:
    """Words of a magnitude under 4, and the exponent that was taken out."""
    high = fields(x[0])
    exponent = jnp.clip(high.field - high.bias, 1 - high.bias, high.bias - 1)
    return x[0] * _power(-exponent, x[0]), x[1] * _power(-exponent, x[0]), exponent


def _power(exponent: Array, like: Array) -> Array:
    info = jnp.finfo(like.dtype)
    field = exponent.astype(integer_type(like.dtype)) + (int(info.maxexp) - 1)
    return lax.bitcast_convert_type(field << int(info.nmant), like.dtype)


def _halves(x: Array) -> Words:
    """Each with at most half of a significand's bits."""
    dropped = (int(jnp.finfo(x.dtype).nmant) + 2) // 2
    bits = lax.bitcast_convert_type(x, integer_type(x.dtype))
    top = lax.bitcast_convert_type((bits + (1 << (dropped - 1))) >> dropped << dropped, x.dtype)
    return top, x - top
