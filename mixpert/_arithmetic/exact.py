"""Floats into digits and back with nothing lost: subnormal numbers count, and the one rounding is IEEE's.

It is all integer arithmetic, since some devices flush subnormal floats.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .floats import bit_length, fields, integer_type, shift_left, shift_right
from .wide import leading_word


class Unpacked(NamedTuple):
    """`(-1)**negative * significand * 2**place`. For Inf and NaN, the significand is the fraction."""

    negative: Array
    significand: Array
    place: Array  # INT32
    top: Array  # INT32: the magnitude is under 2**top
    is_finite: Array

    def bits_from(self, first: Array, count: Array | int) -> Array:
        """`count` bits of the magnitude, at most 31, from that of `2**first` up, as an INT32 with the value's sign."""
        at = self.place - first
        moved = shift_right(shift_left(self.significand, at), -at).astype(jnp.int32) & ~(-1 << count)
        return jnp.where(self.negative, -moved, moved)


def unpacked(values: Array) -> Unpacked:
    if values.dtype == jnp.bfloat16:  # its subnormal numbers are float32's
        values = lax.bitcast_convert_type(
            lax.bitcast_convert_type(values, jnp.int16).astype(jnp.int32) << 16, jnp.float32
        )
    x = fields(values)
    is_finite, top = x.field != 2 * x.bias + 1, jnp.maximum(x.field, 1) + (1 - x.bias)
    significand = jnp.where((x.field != 0) & is_finite, x.significand, x.significand - (1 << x.fraction_bits))
    return Unpacked(x.bits < 0, significand, top - (x.fraction_bits + 1), top, is_finite)


def holder(dtype: DTypeLike) -> np.dtype[Any]:
    """The type in which `nearest` returns a real `dtype`'s values."""
    return np.dtype(np.float64 if np.dtype(dtype).itemsize == 8 else np.float32)


def from_holder(values: Array, dtype: DTypeLike) -> Array:
    if np.dtype(dtype) != jnp.bfloat16:
        return values.astype(dtype)
    return lax.bitcast_convert_type((lax.bitcast_convert_type(values, jnp.int32) >> 16).astype(jnp.int16), dtype)


def nearest(head: Array, exponent: Array, dtype: DTypeLike) -> Array:
    """The `dtype` nearest `head * 2**exponent`, ties to even, for an INT64 `head` within `2**62`."""
    held, significand, place = holder(dtype), jnp.abs(head), exponent
    for each in dict.fromkeys([np.dtype(dtype), held]):  # the second only moves the bits
        significand, place = _on_grid(significand, place, jnp.finfo(each))
    info, word = jnp.finfo(held), integer_type(held)
    infinite_field = 2 * info.maxexp - 1
    lower_field = jnp.minimum(place - (info.minexp - info.nmant), infinite_field - 1)  # the leading bit adds 1
    bits = (lower_field.astype(jnp.uint64) << info.nmant) + significand.astype(jnp.uint64)
    bits = jnp.where(significand == 0, 0, jnp.minimum(bits, infinite_field << info.nmant)).astype(word)
    return lax.bitcast_convert_type(jnp.where(head < 0, bits | int(np.iinfo(word).min), bits), held)


def _on_grid(magnitude: Array, exponent: Array, info: Any) -> tuple[Array, Array]:
    """Rounded to the type's precision at that size: a significand, and the exponent of its last bit."""
    length = bit_length(magnitude)
    place = jnp.maximum(exponent + length - 1, info.minexp) - info.nmant
    raised = shift_left(magnitude, 63 - length).astype(jnp.uint64)
    dropped = place - exponent + 63 - length
    width = jnp.minimum(dropped, 63).astype(jnp.uint64)
    rounded = (raised + ((jnp.ones_like(width) << (width - 1)) - 1) + ((raised >> width) & 1)) >> width
    return jnp.where(dropped > 63, 0, rounded).astype(jnp.int64), place


def balanced(total: Array, bits: int) -> Array:
    """The digit in `[-2**(bits - 1), 2**(bits - 1))` that leaves a multiple of `2**bits`, as an INT32."""
    return total.astype(jnp.int32) << (32 - bits) >> (32 - bits)


def carry(total: Array, bits: int) -> Array:
    """What `balanced` leaves, over `2**bits`."""
    return (total + (1 << (bits - 1))) >> bits


class Leading(NamedTuple):
    """All that rounding needs of a long integer whose `balanced` digits arrive lightest first.

    A nonzero digit outweighs all those under it. So it keeps the heaviest one, a few under that, and in front of
    those the heaviest nonzero digit among the rest, which stands for the rest by its sign.
    """

    digits: tuple[Array, ...]
    position: Array  # of the last, which is not zero unless all are

    @classmethod
    def zero(cls, shape: tuple[int, ...], precision: int, bits: int) -> Self:
        """With at least 2 bits more than `precision` above the rest."""
        zeros = jnp.zeros(shape, jnp.int32)
        return cls((zeros,) * (-(-(precision + 3) // bits) + 2), zeros)

    def followed_by(self, digits: Sequence[Array], first: Array) -> "Leading":
        """`first` is the position of the lightest of these digits."""

        def pushed(window: Sequence[Array], digit: Array) -> tuple[Array, ...]:
            return jnp.where(window[1] != 0, window[1], window[0]), *window[2:], digit

        def chosen(condition: Array, xs: Sequence[Array], ys: Sequence[Array]) -> tuple[Array, ...]:
            return tuple(jnp.where(condition, x, y) for x, y in zip(xs, ys, strict=True))

        best, position = self
        latest = best
        for zeros in range(1, len(best)):  # the zero digits since its last
            latest = chosen(first - position > zeros, pushed(latest, jnp.zeros_like(position)), latest)
        for index, digit in enumerate(digits):
            latest = pushed(latest, digit)
            best, position = chosen(digit != 0, latest, best), jnp.where(digit != 0, first + index, position)
        return Leading(best, position)

    def rounded(self, exponent: Array, bits: int, dtype: DTypeLike, words: int) -> list[Array]:
        """The float nearest the integer times `2**exponent`. A second word is the one nearest what that leaves."""
        exponent = exponent + (self.position + 1 - len(self.digits)) * bits
        digits = [x.astype(jnp.int64) for x in self.digits]
        high = nearest(*leading_word(digits, exponent, bits), dtype)
        if words == 1:
            return [high]
        taken = unpacked(lax.optimization_barrier(high))
        left = [x - taken.bits_from(exponent + index * bits, bits) for index, x in enumerate(digits)]
        low = nearest(*leading_word(left, exponent, bits), dtype)
        return [high, jnp.where(taken.is_finite, low, 0)]
