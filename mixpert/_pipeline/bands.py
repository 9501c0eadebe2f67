"""The exact product of two matrices of long integers, and its one rounding.

Each integer is cut into *bands* of bits, and each pair of bands is one product by residues. Pairs of equal weight are
added together, the lightest first. Digits that no later pair can reach are then dropped but for the leading ones, so
the memory does not grow with the integers' length.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.exact import Leading, Unpacked, balanced, carry, holder, unpacked
from .._arithmetic.floats import real_type
from .._backends.interface import LONGEST_SUM, Backend, Operand, Scratch, Side, Terms, apart, pick
from .._schemes import by_places
from .._schemes.common import POISONED
from .._schemes.residues import DIGIT_BITS
from .multiply import stretches
from .panels import in_tiles
from .problem import Problem

_WIDEST_RANGE = 2100  # bits, from float64's least to its largest

# What a tile may take: this many times the bytes of a, b and c, and this many bytes. The library's limit leaves room
# for a copy of each.
_ALLOWANCE = 1.6
_FREE_BYTES = 56 << 20
_CACHE_BYTES = 8 << 20  # where digits are used too few times to be worth a trip to memory


@dataclass(frozen=True)
class Bands:
    """What is compiled. A *digit* is a part of an operand's integer, and a *place* a part of the product."""

    counts: tuple[int, ...]  # of residues, to choose from. With none, the digits are multiplied directly
    digits: int  # of each value in one product
    place_bits: int
    width: int  # of a band, in bits: a whole number of places

    def places(self, inner: int) -> int:
        """Enough for the sum of all pairs of one weight, with a sign."""
        pairs, lengths = -(-_WIDEST_RANGE // self.width), 2 * self.digits * DIGIT_BITS
        one_pair = lengths + inner.bit_length()
        if self.counts:
            one_pair = by_places.capacity_bits(self.counts[-1]) + 1 + (2 * inner // LONGEST_SUM).bit_length()
        return -(-(one_pair + pairs.bit_length() + 2) // self.place_bits)


class Schedule(NamedTuple):
    """What runs. Each is an INT32 scalar."""

    left_bands: Array
    right_bands: Array
    width: Array  # that of `Bands`, or more if each side has one band
    rung: Array  # an index into `Bands.counts`


def longest_stretch(problem: Problem) -> int:
    return LONGEST_SUM // problem.parts


def rounded_product(
    backend: Backend, problem: Problem, bands: Bands, schedule: Schedule, left: Operand, right: Operand
) -> list[Array]:
    """Of the lines times `2**scale`, rounded to integers. Here and in the result, an array is real.

    The operands have their scales. Their `words` are a complex value's parts or a double word's words, as are the
    result's, which are `holder` floats.
    """
    itemsize = min(x.values.dtype.itemsize for x in (left, right))
    floats = sum(x.values.size * len(x.words) for x in (left, right)) + problem.entries * problem.parts * problem.words
    allowance = _ALLOWANCE * floats * itemsize + _FREE_BYTES
    if not bands.counts and backend.platform == "cpu":
        allowance = _CACHE_BYTES
    tile, needed = functools.partial(_tile, backend, problem, bands, schedule), _tile_bytes(backend, problem, bands)
    return in_tiles(tile, left, right, needed, allowance if backend.devices == 1 else math.inf)


class _Sum(NamedTuple):
    places: Array  # stacked, and balanced
    dropped: Leading


def _tile(
    backend: Backend, problem: Problem, bands: Bands, schedule: Schedule, left: Operand, right: Operand
) -> list[Array]:
    (batch, rows, _), columns = left.values.shape, right.values.shape[2]
    shape, bits = (batch, rows, columns * problem.parts), bands.place_bits
    count, cuts = stretches(backend, longest_stretch(problem), left, right)
    last, step = schedule.left_bands + schedule.right_bands - 2, bands.width // bits

    def add_weight(weight: Array, total: _Sum) -> _Sum:
        def add_pair(index: Array, places: Array) -> Array:
            band, stretch = lax.div(index, np.int32(count)), lax.rem(index, np.int32(count))
            own = zip(cuts, (band, weight - band), strict=True)
            operands = (_digits(problem, bands, cut(stretch), band * bands.width, schedule.width) for cut, band in own)
            multiply = functools.partial(_by_residues, schedule.rung) if bands.counts else _directly
            return _added(places, multiply(backend, bands, len(places), *operands), bits)

        def drop_place(position: Array, total: _Sum) -> _Sum:
            places = jnp.concatenate([total.places[1:], jnp.zeros_like(total.places[:1])])
            return _Sum(places, total.dropped.followed_by([total.places[0]], position))

        first, stop = jnp.maximum(weight + 1 - schedule.right_bands, 0), jnp.minimum(weight + 1, schedule.left_bands)
        total = total._replace(places=lax.fori_loop(first * count, stop * count, add_pair, total.places))
        return _Sum(*lax.fori_loop(weight * step, jnp.minimum(weight + 1, last) * step, drop_place, total))

    dtype = real_type(problem.result_type)
    blank = jnp.zeros((bands.places(problem.real_inner), *shape), jnp.int32)
    start = _Sum(blank, Leading.zero(shape, _precision(problem), bits))
    places, dropped = lax.fori_loop(jnp.int32(0), last + 1, add_weight, start)
    [row_scales], [column_scales] = left.spread_line_data, right.spread_line_data
    exponent = -row_scales - jnp.repeat(column_scales, problem.parts, 2)
    with jax.disable_jit():  # each of JAX's operators is a `jit` of its own, which is slow to trace
        words = dropped.followed_by(list(places), last * step).rounded(exponent, bits, dtype, problem.words)

    def with_non_finite(high: Array) -> Array:
        def add_stretch(index: Array, total: Array) -> Array:
            signs = (_as_real([_sign(x[0]) for x in _parts(problem, y.words)], y.side) for y in own(index))
            return total + jnp.matmul(*signs, precision=lax.Precision.HIGHEST)

        def own(index: Array) -> list[Operand]:
            return [cut(index) for cut in cuts]

        total = lax.fori_loop(jnp.int32(0), jnp.int32(count), add_stretch, jnp.zeros(shape, jnp.float32))
        return jnp.where(lax.is_finite(total), high, jnp.where(total != total, jnp.nan, total).astype(holder(dtype)))

    has_non_finite = (row_scales == POISONED).any() | (column_scales == POISONED).any()
    words[0] = lax.cond(has_non_finite, with_non_finite, lambda high: high, words[0])
    return words if problem.parts == 1 else list(jnp.moveaxis(words[0].reshape(batch, rows, columns, 2), 3, 0))


def _precision(problem: Problem) -> int:
    return problem.words * (int(jnp.finfo(problem.result_type).nmant) + 1)


def _parts(problem: Problem, words: Sequence[Array]) -> list[list[Unpacked]]:
    """The real part and any imaginary one, each as its words."""
    halves = list(map(unpacked, words))
    if problem.parts == 1:
        return [halves]
    return [[halves[0]], [halves[1] if len(halves) == 2 else unpacked(jnp.zeros_like(words[0]))]]


def _as_real(parts: Sequence[Array], side: Side) -> Array:
    """A complex product as a real one, with twice the terms and with each entry's parts side by side."""

    def interleaved(x: Array, y: Array, axis: int) -> Array:
        return lax.collapse(jnp.stack([x, y], axis + 1), axis, axis + 2)

    if len(parts) == 1:
        return parts[0]
    real, imaginary = parts
    if side == "left":
        return interleaved(real, imaginary, 2)
    return interleaved(interleaved(real, imaginary, 2), interleaved(-imaginary, real, 2), 1)


def _sign(x: Unpacked) -> Array:
    """With each finite value replaced by its sign, only the non-finite terms can make an entry non-finite."""
    size = jnp.where(x.is_finite, jnp.float32(x.significand != 0), jnp.where(x.significand == 0, jnp.inf, jnp.nan))
    return jnp.where(x.negative, -size, size)


@jax.disable_jit()
def _digits(problem: Problem, bands: Bands, operand: Operand, start: Array, width: Array) -> Operand:
    """One band, as a real operand whose values are its digits."""

    def digit(index: int) -> Array:
        # Tied to the digit's own first bit, the work that the digits have in common is not stored.
        first, *words, offsets, scales = apart([start + index * DIGIT_BITS, *operand.arguments])
        first, count = first - scales - offsets, jnp.clip(width - index * DIGIT_BITS, 0, DIGIT_BITS)

        def of_words(words: Sequence[Unpacked]) -> Array:
            terms = [x.bits_from(first, count) for x in words]
            if index == 0:  # the bit under the integer rounds it
                terms += [x.bits_from(first - 1, jnp.int32(start == 0)) for x in words]
            return functools.reduce(lax.add, terms)

        return _as_real(list(map(of_words, _parts(problem, words))), operand.side)

    lightest, *others = apart(list(map(digit, range(bands.digits))))
    return Operand(lightest, operand.side, more=tuple(others))


def _by_residues(
    rung: Array, backend: Backend, bands: Bands, places: int, left: Operand, right: Operand
) -> Callable[[Array], Array]:
    """From a place's index to its INT64 sum."""
    recipe = by_places.recipe(bands.counts, rung, bands.digits)
    sums = backend.multiply(recipe, backend.pack(recipe, left), backend.pack(recipe, right))

    def rebuild(pairs: Array, weights: Array) -> Array:
        return backend.rebuild(recipe._replace(weights=weights), pairs, left, right)

    return by_places.place_sums(rebuild, jnp.asarray(sums), bands.counts, rung, places)


def _directly(backend: Backend, bands: Bands, places: int, left: Operand, right: Operand) -> Callable[[Array], Array]:
    """Likewise, for thin shapes. A place is as wide as a digit."""
    digits = range(bands.digits)

    def terms(_: Array, *arrays: Array) -> Terms:
        xs, ys = ([x.astype(jnp.int64) for x in side] for side in (arrays[: len(digits)], arrays[len(digits) :]))
        by_place = ([xs[i] * ys[place - i] for i in digits if place - i in digits] for place in range(2 * len(xs) - 1))
        return Terms(sums={str(place): functools.reduce(lax.add, x) for place, x in enumerate(by_place)})

    everywhere = jnp.zeros((*left.values.shape, right.values.shape[2]), bool)
    arrays = [*(x[..., None] for x in left.words), *(x[:, None] for x in right.words)]
    sums = jnp.stack(list(backend.reduce(terms, [everywhere, *arrays], 2).values()))
    return lambda place: jnp.where(place < len(sums), pick(sums, place), 0)


def _added(places: Array, place_sum: Callable[[Array], Array], bits: int) -> Array:
    """A loop, since the weights of all places together grow with the square of the count of residues."""

    def add(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        places, lighter = state
        total = apart(place_sum(index) + carry(lighter, bits) + pick(places, index))
        return lax.dynamic_update_index_in_dim(places, balanced(total, bits), index, 0), total

    start = places, jnp.zeros(places.shape[1:], jnp.int64)
    return jnp.asarray(lax.fori_loop(jnp.int32(0), jnp.int32(len(places)), add, start)[0])


def _tile_bytes(backend: Backend, problem: Problem, bands: Bands) -> Callable[[int, int, int], int]:
    real, rebuilt = Scratch(0, 0, 0), 2 * 8 * (2 * bands.digits - 1)
    if bands.counts:
        real = backend.scratch(by_places.recipe(bands.counts, jnp.int32(0), bands.digits), fused=False)
        rebuilt = 2 * bands.counts[-1] + 16
    leading = len(Leading.zero((), _precision(problem), bands.place_bits).digits) + 1
    kept, inner = 4 * (bands.places(problem.real_inner) + leading), min(problem.inner, longest_stretch(problem))
    itemsize = problem.operand_type.itemsize * problem.words

    def needed(batch: int, rows: int, columns: int) -> int:
        """The digits, the rebuild and the dropping of places can share their memory."""
        entries, lines = rows * columns * problem.parts, (rows, columns * problem.parts)
        per_term = sum(count * (4 * bands.digits + x) for count, x in zip(lines, real, strict=False))
        digits = per_term * inner * problem.parts
        copies = (rows * (rows < problem.rows) + columns * (columns < problem.columns)) * problem.inner * itemsize
        return batch * (copies + entries * (kept + real.result) + max(digits, entries * max(rebuilt, kept)))

    return needed
