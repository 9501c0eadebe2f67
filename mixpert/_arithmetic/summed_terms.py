"""The nearest float to `sum over k, p and q of x[k, p] * y[k, q]`, without forming the terms.

Each line is scaled to integers, and those are cut into digits. A digit of `x` is summed over p, which is exact, and
multiplied by one of `y` summed over q. Only one such pair of *planes* is held at a time, and of that only a stretch.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .exact import Leading, Unpacked, balanced, carry, unpacked
from .floats import ABSENT, bit_length, from_holder, joined, real_parts, real_type, terms_by_part

STRETCH = 1 << 14
"""How many values of a line are held at a time."""

# A product of two planes stays under 2**53, so float64 finds it exactly. Then 2**9 of those fit an INT64.
_PRODUCT_BITS = 53
_MOST_DIGIT_BITS = 26

_Parts: TypeAlias = list[list[Unpacked]]  # each real part as a sum of words
_Planes: TypeAlias = Callable[["Summed"], list[Array]]  # (batch, lines, k), by part


def stored(values: Array) -> Array:
    """View bfloat16 as its bits, or XLA on a CPU would convert a whole array to float32 to take a slice of it."""
    return lax.bitcast_convert_type(values, jnp.int16) if values.dtype == jnp.bfloat16 else values


def restored(values: Array, dtype: DTypeLike) -> Array:
    return values if values.dtype == dtype else lax.bitcast_convert_type(values, dtype)


class Summed(NamedTuple):
    """An operand of any type, as (batch, lines, k, p)."""

    stored: Array
    dtype: np.dtype[Any]

    @property
    def terms(self) -> int:
        return self.stored.shape[3]

    def stretch(self, index: Array, size: int, axis: int) -> "Summed":
        """Return stretch number `index` along `axis`. The last overlaps its neighbour, and is zero in the overlap."""
        start = jnp.minimum(index * size, self.stored.shape[axis] - size)
        values = lax.dynamic_slice_in_dim(self.stored, start, size, axis, allow_negative_indices=False)
        is_new = start + lax.broadcasted_iota(start.dtype, values.shape, axis) >= index * size
        return self._replace(stored=jnp.where(is_new, values, jnp.zeros_like(values)))

    def parts(self, count: int) -> _Parts:
        """Unpack `count` parts, real and then imaginary, each as a list of words. An integer has one per 32 bits."""
        values = restored(self.stored, self.dtype)
        if jnp.issubdtype(self.dtype, jnp.inexact):
            found = [[unpacked(part)] for part in real_parts(values)]
        else:
            negative, wide = values < 0, values.astype(jnp.int64)
            magnitude = jnp.where(negative, -wide, wide)
            words = ((magnitude >> at & 0xFFFFFFFF, jnp.int32(at)) for at in range(0, 8 * values.itemsize, 32))
            found = [[Unpacked(negative, x, at, at + bit_length(x), jnp.ones_like(negative)) for x, at in words]]
        return [*found, [unpacked(jnp.zeros(values.shape, jnp.float32))]][:count]

    def folded(self, step: Callable[[Array, "Summed"], Array], start: Array) -> Array:
        """Fold `step` over the stretches along p, beginning with `start`."""
        size = min(max(STRETCH // self.stored.shape[2], 1), self.terms)
        count = -(-self.terms // size)
        return jnp.asarray(lax.fori_loop(0, count, lambda i, x: step(x, self.stretch(i, size, 3)), start))

    def sums(self, terms: Callable[["Summed"], list[Array]], count: int) -> Array:
        """Sum over p each of the `count` arrays of integers that `terms` gives."""
        zeros = jnp.zeros((count, *self.stored.shape[:3]), jnp.int64)
        return self.folded(lambda total, own: total + jnp.stack([x.sum(3, jnp.int64) for x in terms(own)]), zeros)

    def as_one_sum(self) -> "Summed":
        """Merge the axis k into p, so that each line is one sum."""
        return self._replace(stored=self.stored.reshape(*self.stored.shape[:2], 1, -1))


def nearest_sum(x: Summed, y: Summed, dtype: DTypeLike, *, has_float64: bool) -> Array:
    """Return the nearest floats to the sums, as (batch, rows, columns). It needs x64."""
    parts = 2 if jnp.issubdtype(dtype, jnp.complexfloating) else 1
    bits = _digit_bits(x.stored.shape[2], x.terms, y.terms)
    left, right = _Digits.of(x, parts, bits), _Digits.of(y, parts, bits)
    zeros = [jnp.zeros((*x.stored.shape[:2], y.stored.shape[1]), jnp.int64)] * parts
    working_type = jnp.float64 if has_float64 else jnp.int64

    def next_place(place: Array, state: tuple[list[Array], list[Leading]]) -> tuple[list[Array], list[Leading]]:
        def next_pair(index: Array, totals: list[Array]) -> list[Array]:
            planes = functools.partial(left.planes, index), functools.partial(right.planes, place - index)
            return _add_products(totals, x, y, *planes, working_type)

        first, end = jnp.maximum(place + 1 - right.places, 0), jnp.minimum(place + 1, left.places)
        totals = lax.fori_loop(first, end, next_pair, state[0])
        leading = [own.followed_by([balanced(total, bits)], place) for own, total in zip(state[1], totals, strict=True)]
        return [carry(total, bits) for total in totals], leading

    start = zeros, [Leading.zero(zeros[0].shape, real_type(dtype), 1, bits)] * parts
    _, leading = lax.fori_loop(jnp.int32(0), left.places + right.places + 64 // bits, next_place, start)
    exponent = left.lowest[:, :, None] + right.lowest[:, None]
    finite = [own.rounded(exponent, real_type(dtype), 1, bits)[0] for own in leading]
    with_non_finite = functools.partial(_with_non_finite, x, y)
    results = lax.cond(left.is_finite & right.is_finite, lambda same: same, with_non_finite, finite)
    return from_holder(joined(results), dtype)


def _digit_bits(inner: int, *terms: int) -> int:
    """The widest digits whose planes multiply exactly."""

    def fits(bits: int) -> bool:
        return inner * math.prod(_pieces(count, bits) << bits for count in terms) <= 1 << _PRODUCT_BITS

    return next(filter(fits, range(_MOST_DIGIT_BITS, 0, -1)))


def _pieces(terms: int, bits: int) -> int:
    """Return how many digits a sum of `terms` digits takes."""
    return 1 + -(-(terms - 1).bit_length() // bits)


class _Digits(NamedTuple):
    """How an operand's lines are cut into digits of `bits` bits."""

    lowest: Array  # (batch, lines): each value is a multiple of 2**lowest
    places: Array  # how many the longest line's sums take
    is_finite: Array
    parts: int
    bits: int

    @classmethod
    def of(cls, values: Summed, parts: int, bits: int) -> "_Digits":
        def take_maxima(largest: Array, own: Summed) -> Array:
            for x in (word for part in own.parts(parts) for word in part):
                counts = x.is_finite & (x.significand != 0)
                last = x.place + bit_length(x.significand & -x.significand) - 1
                found = [jnp.where(counts, x.top, ABSENT), jnp.where(counts, -last, ABSENT), ~x.is_finite]
                largest = jnp.maximum(largest, jnp.stack([y.max((2, 3)).astype(jnp.int32) for y in found]))
            return largest

        start = jnp.full((3, *values.stored.shape[:2]), ABSENT, jnp.int32)
        top, scale, has_non_finite = values.as_one_sum().folded(take_maxima, start)
        places = -(-jnp.maximum((top + scale).max(), 0) // bits) + _pieces(values.terms, bits) - 1
        return cls(-scale, places, has_non_finite.max() == 0, parts, bits)

    def planes(self, index: Array, values: Summed) -> list[Array]:
        """Return the uncarried digit at place `index` of the sums over p, for each part.

        A sum of digits is cut into pieces, which go to the places above.
        """
        bits, pieces = self.bits, _pieces(values.terms, self.bits)
        firsts = [self.lowest[:, :, None, None] + (index - piece) * bits for piece in range(pieces)]

        def digits(own: Summed) -> list[Array]:
            each = ([x.bits_from(first, bits) for x in words] for first in firsts for words in own.parts(self.parts))
            return [functools.reduce(lax.add, words) for words in each]

        sums = values.sums(digits, pieces * self.parts).reshape(pieces, self.parts, *values.stored.shape[:3])
        lower = (sums[piece] >> (piece * bits) & ((1 << bits) - 1) for piece in range(pieces - 1))
        return list(sum(lower, sums[-1] >> ((pieces - 1) * bits)))


def _add_products(totals: list[Array], x: Summed, y: Summed, left: _Planes, right: _Planes, dtype: Any) -> list[Array]:
    """Add the product of `left(x)` and `right(y)`, found in `dtype`."""
    inner = x.stored.shape[2]
    # A stretch along k is copied with all its terms, so it is short where those are many.
    size = min(inner, max(STRETCH // max(x.terms, y.terms), min(STRETCH, inner // 8), 1))

    def multiply(a: Array, b: Array) -> Array:
        numbers = ((2,), (2,)), ((0,), (0,))
        return lax.dot_general(a.astype(dtype), b.astype(dtype), numbers, lax.Precision.HIGHEST).astype(jnp.int64)

    def add_stretch(index: Array, totals: list[Array]) -> list[Array]:
        products = terms_by_part(multiply, left(x.stretch(index, size, 2)), right(y.stretch(index, size, 2)))
        return list(map(lax.add, totals, products))

    added: list[Array] = lax.fori_loop(0, -(-inner // size), add_stretch, totals)
    return added


def _with_non_finite(x: Summed, y: Summed, results: list[Array]) -> list[Array]:
    """Replace each entry that has non-finite factors: by Inf if each makes an Inf of one sign, and else by NaN."""
    parts = len(results)

    def signs(only_infinite: bool, values: Summed) -> list[Array]:
        def sign(words: list[Unpacked]) -> Array:
            has_digits, first = functools.reduce(lax.bitwise_or, (z.significand != 0 for z in words)), words[0]
            size = jnp.where(first.is_finite, has_digits & (not only_infinite), ~has_digits).astype(jnp.int8)
            return jnp.where(first.negative, -size, size)

        return list(values.sums(lambda own: list(map(sign, own.parts(parts))), parts))

    def count(values: Summed) -> Array:
        return values.as_one_sum().sums(lambda own: [~z[0].is_finite for z in own.parts(parts)], parts).sum((0, 3))

    factors = count(x)[:, :, None] * y.terms + count(y)[:, None] * x.terms
    nets = [jnp.zeros_like(factors)] * parts
    for is_left in (True, False):
        left, right = (functools.partial(signs, only_infinite) for only_infinite in (is_left, not is_left))
        nets = _add_products(nets, x, y, left, right, jnp.int64)
    inf, nan = (np.array(name, results[0].dtype) for name in ("inf", "nan"))
    totals = (jnp.where(abs(net) == factors, jnp.where(net > 0, inf, -inf), nan) for net in nets)
    return [jnp.where(factors == 0, result, total) for result, total in zip(results, totals, strict=True)]
