"""The nearest float to `sum over k, p and q of x[k, p] * y[k, q]`, without forming the terms.

Each line is scaled to integers, and those are cut into digits. A digit of `x` is summed over p, which is exact, and
multiplied by one of `y` summed over q. Only one such pair is held at a time, so memory does not grow with the range.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .exact import Leading, Unpacked, balanced, carry, unpacked
from .floats import ABSENT, bit_length, joined, real_parts, real_type, terms_by_part
from .rounding import from_holder

STRETCH = 1 << 14
"""How many values of k are held at a time."""

# A product of two planes stays under 2**53, so float64 finds it exactly. Then 2**9 of those fit an INT64.
_PRODUCT_BITS = 53
_MOST_DIGIT_BITS = 26

_Planes: TypeAlias = Callable[[Array], list[Array]]  # from (batch, lines, k, summed) to (batch, lines, k), by part


def nearest_sum(x: Array, y: Array, dtype: DTypeLike, *, has_float64: bool) -> Array:
    """From (batch, rows, k, p) and (batch, columns, k, q), of any types, to (batch, rows, columns). It needs x64."""
    parts = 2 if jnp.issubdtype(dtype, jnp.complexfloating) else 1
    bits = _digit_bits(x.shape[2], x.shape[3], y.shape[3])
    left, right = _Digits.of(x, parts, bits), _Digits.of(y, parts, bits)
    zeros = [jnp.zeros((*x.shape[:2], y.shape[1]), jnp.int64)] * parts
    working_type = jnp.float64 if has_float64 else jnp.int64

    def next_place(place: Array, state: tuple[list[Array], list[Leading]]) -> tuple[list[Array], list[Leading]]:
        def next_pair(index: Array, totals: list[Array]) -> list[Array]:
            planes = functools.partial(left.planes, index), functools.partial(right.planes, place - index)
            return _add_products(totals, x, y, *planes, working_type)

        first, end = jnp.maximum(place + 1 - right.count, 0), jnp.minimum(place + 1, left.count)
        totals = lax.fori_loop(first, end, next_pair, state[0])
        leading = [own.followed_by([balanced(total, bits)], place) for own, total in zip(state[1], totals, strict=True)]
        return [carry(total, bits) for total in totals], leading

    start = zeros, [Leading.zero(zeros[0].shape, real_type(dtype), 1, bits)] * parts
    _, leading = lax.fori_loop(jnp.int32(0), left.count + right.count + 64 // bits, next_place, start)
    exponent = left.lowest[:, :, None] + right.lowest[:, None]
    finite = [own.rounded(exponent, real_type(dtype), 1, bits)[0] for own in leading]
    with_non_finite = functools.partial(_with_non_finite, x, y)
    results = lax.cond(left.is_finite & right.is_finite, lambda same: same, with_non_finite, finite)
    return from_holder(joined(results), dtype)


def _digit_bits(inner: int, *summed: int) -> int:
    """The widest digits whose planes multiply exactly."""

    def fits(bits: int) -> bool:
        return inner * math.prod(_pieces(size, bits) << bits for size in summed) <= 1 << _PRODUCT_BITS

    return next(filter(fits, range(_MOST_DIGIT_BITS, 0, -1)))


def _pieces(summed: int, bits: int) -> int:
    """The digits in a sum of that many digits."""
    return 1 + -(-(summed - 1).bit_length() // bits)


def _words(values: Array, parts: int) -> list[list[Unpacked]]:
    """Each real part as a sum of words. An integer's two halves are two."""
    if jnp.issubdtype(values.dtype, jnp.inexact):
        found = [[unpacked(part)] for part in real_parts(values)]
    else:
        negative, wide = values < 0, values.astype(jnp.int64)
        magnitude = jnp.where(negative, -wide, wide)
        halves = ((magnitude >> place & 0xFFFFFFFF, jnp.int32(place)) for place in range(0, 8 * values.itemsize, 32))
        found = [[Unpacked(negative, x, at, at + bit_length(x), jnp.ones_like(negative)) for x, at in halves]]
    return [*found, [unpacked(jnp.zeros(values.shape, jnp.float32))]][:parts]


def _reduced(arrays: Sequence[Array], combine: Callable[..., Array], start: int, axes: tuple[int, ...]) -> list[Array]:
    """In one variadic reduction, whose input XLA does not store."""
    starts = [np.array(start, x.dtype) for x in arrays]
    return list(lax.reduce(list(arrays), starts, lambda xs, ys: list(map(combine, xs, ys)), axes))


class _Digits(NamedTuple):
    lowest: Array  # (batch, lines): each value is a multiple of 2**lowest
    count: Array  # of the places that the longest line's sums take
    is_finite: Array
    parts: int
    bits: int

    @classmethod
    def of(cls, values: Array, parts: int, bits: int) -> "_Digits":
        each = []
        for x in (word for part in _words(values, parts) for word in part):
            counts, last = x.is_finite & (x.significand != 0), x.place + bit_length(x.significand & -x.significand) - 1
            each.append([*(jnp.where(counts, y, ABSENT) for y in (x.top, -last)), (~x.is_finite).astype(jnp.int32)])
        largest = [functools.reduce(lax.max, column) for column in zip(*each, strict=True)]
        top, scale, has_non_finite = _reduced(largest, lax.max, ABSENT, (2, 3))
        count = -(-jnp.maximum((top + scale).max(), 0) // bits) + _pieces(values.shape[3], bits) - 1
        return cls(-scale, count, has_non_finite.max() == 0, parts, bits)

    def planes(self, index: Array, values: Array) -> list[Array]:
        """The sums' digit at a place, uncarried: a sum of digits is cut into pieces, which go to the places above."""
        bits, last = self.bits, _pieces(values.shape[3], self.bits) - 1
        firsts = [self.lowest[:, :, None, None] + (index - piece) * bits for piece in range(last + 1)]

        def plane(words: list[Unpacked]) -> Array:
            digits = [[x.bits_from(first, bits).astype(jnp.int64) for x in words] for first in firsts]
            sums = _reduced([functools.reduce(lax.add, x) for x in digits], lax.add, 0, (3,))
            lower = (x >> (piece * bits) & ((1 << bits) - 1) for piece, x in enumerate(sums[:-1]))
            return sum(lower, sums[-1] >> (last * bits))

        return list(map(plane, _words(values, self.parts)))


def _add_products(totals: list[Array], x: Array, y: Array, left: _Planes, right: _Planes, dtype: Any) -> list[Array]:
    """Add the product of `left(x)` and `right(y)`, found in `dtype`, a stretch at a time."""
    inner, size = x.shape[2], min(x.shape[2], STRETCH)

    def multiply(a: Array, b: Array) -> Array:
        numbers = ((2,), (2,)), ((0,), (0,))
        return lax.dot_general(a.astype(dtype), b.astype(dtype), numbers, lax.Precision.HIGHEST).astype(jnp.int64)

    def add_stretch(index: Any, totals: list[Array]) -> list[Array]:
        start = jnp.minimum(index * size, inner - size)  # so the last overlaps its neighbour
        xs, ys = (own(lax.dynamic_slice_in_dim(z, start, size, 2)) for own, z in ((left, x), (right, y)))
        xs = [jnp.where(start + jnp.arange(size) >= index * size, plane, 0) for plane in xs]
        return list(map(lax.add, totals, terms_by_part(multiply, xs, ys)))

    added: list[Array] = lax.fori_loop(0, -(-inner // size), add_stretch, totals)
    return added


def _with_non_finite(x: Array, y: Array, results: list[Array]) -> list[Array]:
    """An entry with non-finite factors is Inf if each of them makes a term of Inf with one sign, and else NaN."""
    parts = len(results)

    def signs(only_infinite: bool, values: Array) -> list[Array]:
        def sign(words: list[Unpacked]) -> Array:
            has_digits, first = functools.reduce(lax.bitwise_or, (z.significand != 0 for z in words)), words[0]
            size = jnp.where(first.is_finite, has_digits & (not only_infinite), ~has_digits).astype(jnp.int64)
            return jnp.where(first.negative, -size, size).sum(3)

        return list(map(sign, _words(values, parts)))

    def count(values: Array) -> Array:
        return jnp.stack([(~part[0].is_finite).sum((2, 3), jnp.int64) for part in _words(values, parts)]).sum(0)

    factors = count(x)[:, :, None] * y.shape[3] + count(y)[:, None] * x.shape[3]
    nets = [jnp.zeros_like(factors)] * parts
    for is_left in (True, False):
        left, right = (functools.partial(signs, only_infinite) for only_infinite in (is_left, not is_left))
        nets = _add_products(nets, x, y, left, right, jnp.int64)
    inf, nan = (np.array(name, results[0].dtype) for name in ("inf", "nan"))
    totals = (jnp.where(abs(net) == factors, jnp.where(net > 0, inf, -inf), nan) for net in nets)
    return [jnp.where(factors == 0, result, total) for result, total in zip(results, totals, strict=True)]
