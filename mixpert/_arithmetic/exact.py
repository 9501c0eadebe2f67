"""Floats into digits and back with nothing lost: subnormal numbers count, and the one rounding is IEEE's.

It is all integer arithmetic, since some devices flush subnormal floats.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from .floats import fields, shift_left, shift_right
from .long_integers import leading_word
from .rounding import nearest_float

_NOWHERE = -(1 << 20)  # the position of a digit that has not arrived


class Unpacked(NamedTuple):
    """`(-1)**negative * significand * 2**place`. For Inf and NaN, the significand is the fraction."""

    negative: Array
    significand: Array
    place: Array  # INT32
    top: Array  # INT32: the magnitude is under 2**top
    is_finite: Array

    def bits_from(self, first: Array, count: Array | int) -> Array:
        """Return `count` bits of the magnitude, at most 31, from `2**first` up, as an INT32 with the value's sign."""
        at = self.place - first
        moved = shift_right(shift_left(self.significand, at), -at).astype(jnp.int32) & ~(-1 << count)
        return jnp.where(self.negative, -moved, moved)

    def rounding_at(self, first: Array) -> Array:
        """What rounding to the nearest multiple of `2**first`, ties to even, adds to the bits from there up."""
        half = first - 1 - self.place
        is_past_half = shift_left(shift_right(self.significand, half), half) != self.significand
        return self.bits_from(first - 1, (is_past_half | (self.bits_from(first, 1) != 0)).astype(jnp.int32))


def unpacked(values: Array) -> Unpacked:
    x = fields(values)
    is_finite, top = x.field != 2 * x.bias + 1, jnp.maximum(x.field, 1) + (1 - x.bias)
    significand = jnp.where((x.field != 0) & is_finite, x.fraction | 1 << x.fraction_bits, x.fraction)
    return Unpacked(x.bits < 0, significand, top - (x.fraction_bits + 1), top, is_finite)


def balanced(total: Array, bits: int) -> Array:
    """The digit in `[-2**(bits - 1), 2**(bits - 1))` that leaves a multiple of `2**bits`, as an INT32."""
    return total.astype(jnp.int32) << (32 - bits) >> (32 - bits)


def carry(total: Array, bits: int) -> Array:
    """Return the carry that goes with the `balanced` digit: `(total - digit) / 2**bits`."""
    return (total + (1 << (bits - 1))) >> bits


class Leading(NamedTuple):
    """All that rounding needs of a long integer whose `balanced` digits arrive lightest first.

    A nonzero digit outweighs all those under it. So a word is set by a *window* of the few places from the heaviest
    nonzero digit down, and by the sign of the next nonzero one. This keeps that many nonzero digits for each word.
    """

    digits: tuple[Array, ...]  # lightest first, after zeros while there are too few
    positions: tuple[Array, ...]

    @classmethod
    def zero(cls, shape: tuple[int, ...], dtype: DTypeLike, words: int, bits: int) -> Self:
        count = words * _window(dtype, bits) + 1
        return cls((jnp.zeros(shape, jnp.int32),) * count, (jnp.full(shape, _NOWHERE, jnp.int32),) * count)

    def followed_by(self, digits: Sequence[Array], first: Array) -> "Leading":
        """Take in more digits, heavier than those so far. `first` is the position of the lightest of them."""
        for index, digit in enumerate(digits):
            self = self._where(digit != 0, Leading((*self.digits[1:], digit), (*self.positions[1:], first + index)))
        return self

    def rounded(self, exponent: Array, dtype: DTypeLike, words: int, bits: int) -> list[Array]:
        """Round the integer times `2**exponent` to words, each the nearest float to what those before it leave.

        After a word that is not a normal number, the others are +0.
        """
        length = _window(dtype, bits)
        first = self.positions[-1] + (1 - length)
        heaviest = list(zip(*self, strict=True))[-length - 1 :]
        window = [sum(jnp.where(at == first + i, x, 0) for x, at in heaviest[i + 1 :]) for i in range(length)]
        rest = functools.reduce(lambda rest, x: jnp.where(x[1] < first, x[0], rest), heaviest, jnp.zeros_like(first))
        digits = [jnp.asarray(x, jnp.int64) for x in (rest, *window)]
        word = nearest_float(*leading_word(digits, exponent + (first - 1) * bits, bits), dtype)
        if words == 1:
            return [word]

        taken, left, total = unpacked(word := lax.optimization_barrier(word)), [], jnp.zeros_like(digits[0])
        for index, digit in enumerate(digits[1:]):
            total = digit - taken.bits_from(exponent + (first + index) * bits, bits) + carry(total, bits)
            left.append(balanced(total, bits))
        for _ in range(length):
            self = self._where(self.positions[-1] >= first, Leading(*((x[0], *x[:-1]) for x in self)))
        lighter = Leading(*(x[length:] for x in self)).followed_by(left, first)
        is_normal = taken.is_finite & (jnp.abs(word) >= jnp.finfo(dtype).smallest_normal)
        return [word, *(jnp.where(is_normal, x, 0) for x in lighter.rounded(exponent, dtype, words - 1, bits))]

    def _where(self, condition: Array, other: "Leading") -> "Leading":
        pairs = (zip(xs, ys, strict=True) for xs, ys in zip(other, self, strict=True))
        return Leading(*(tuple(jnp.where(condition, x, y) for x, y in pair) for pair in pairs))


def _window(dtype: DTypeLike, bits: int) -> int:
    """Return how many digits hold 2 bits more than the type has, however small the heaviest digit is."""
    return -(-(int(jnp.finfo(dtype).nmant) + 4) // bits) + 1
