"""The exact product of two matrices of long integers, and its one rounding.

Each integer is cut into *bands* of bits, and each pair of bands is one product by residues. Pairs of equal weight are
added together, the lightest first. Digits that no later pair can reach are then dropped but for the leading ones, so
the memory does not grow with the integers' length.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.exact import Leading, balanced, carry, unpacked
from ..._arithmetic.floats import joined, real_parts, real_type
from ..backends.interface import Backend, Recipe, Scratch, Terms, fusion_barrier, pick, without_inner_jit
from ..operand import Inputs
from ..panels import in_tiles
from ..problem import Problem
from ..schedule import Bands, Schedule, longest_stretch
from ..schemes import by_places
from ..schemes.common import POISONED
from ..schemes.residues import DIGIT_BITS
from .complex import from_three, summing
from .stages import stretches

# What a tile may take: this many times the bytes of a, b and c, and this many bytes. The library's limit leaves room
# for a copy of each.
_ALLOWANCE = 1.4
_FREE_BYTES = 56 << 20
_CACHE_BYTES = 8 << 20  # where digits are used too few times to be worth a trip to memory


def multiply(backend: Backend, problem: Problem, schedule: Schedule, left: Inputs, right: Inputs) -> list[Array]:
    """Return the words of the exact product, found in tiles that fit the memory limit."""
    bytes_of_words = sum(word.size * word.dtype.itemsize for x in (left, right) for word in x.arrays)
    allowance = (
        _ALLOWANCE * (bytes_of_words + problem.entries * problem.words * problem.result_type.itemsize) + _FREE_BYTES
    )
    if not schedule.bands.counts and backend.platform == "cpu":
        allowance = _CACHE_BYTES
    tile, needed = functools.partial(_tile, backend, problem, schedule), _tile_bytes(backend, problem, schedule.bands)
    return in_tiles(tile, left, right, needed, allowance if backend.devices == 1 else math.inf)


class _Sum(NamedTuple):
    places: Array  # stacked, and balanced
    dropped: Leading


def _tile(backend: Backend, problem: Problem, schedule: Schedule, left: Inputs, right: Inputs) -> list[Array]:
    """Until the end, the parts of a complex entry lie side by side, as two columns."""
    (batch, rows, _), columns, bands = left.first.shape, right.first.shape[2], schedule.bands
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

    rounding = real_type(problem.result_type), problem.words, bits
    start = _Sum(jnp.zeros((bands.places(problem.real_inner), *shape), jnp.int32), Leading.zero(shape, *rounding))
    places, dropped = lax.fori_loop(jnp.int32(0), last + 1, add_weight, start)
    [row_scales], [column_scales] = left.spread_per_line, right.spread_per_line
    exponent = -row_scales - jnp.repeat(column_scales, problem.parts, 2)
    whole = without_inner_jit(dropped.followed_by)(list(places), last * step)
    first, *others = without_inner_jit(whole.rounded)(exponent, *rounding)
    words = [jnp.where(exponent > -POISONED // 2, np.float32(np.nan), first), *others]
    return [joined(list(jnp.moveaxis(x.reshape(batch, rows, columns, -1), 3, 0))) for x in words]


@without_inner_jit
def _digits(problem: Problem, bands: Bands, operand: Inputs, start: Array, width: Array) -> list[Inputs]:
    """One band of each part, with an array for each of its digits."""

    def digit(part: int, index: int) -> Array:
        # Tied to the digit's own first bit, the work that the digits have in common is not stored.
        first, *words, offsets, scales = fusion_barrier([start + index * DIGIT_BITS, *operand.arguments])
        first, count = first - scales - offsets, jnp.clip(width - index * DIGIT_BITS, 0, DIGIT_BITS)
        own = [unpacked((*real_parts(x), jnp.zeros(x.shape, jnp.float32))[part]) for x in words]
        terms = [x.bits_from(first, count) for x in own]
        if index == 0:
            terms += [jnp.where(start == 0, x.rounding_at(first), 0) for x in own]
        return functools.reduce(lax.add, terms)

    parts = (fusion_barrier([digit(part, index) for index in range(bands.digits)]) for part in range(problem.parts))
    return [Inputs(tuple(digits), operand.side) for digits in parts]


def _side_by_side(real: Array, imaginary: Array) -> Array:
    return lax.collapse(jnp.stack([real, imaginary], -1), real.ndim - 1)


def _by_residues(
    rung: Array, backend: Backend, bands: Bands, places: int, lefts: list[Inputs], rights: list[Inputs]
) -> Callable[[Array], Array]:
    """From a place's index to its INT64 sum."""
    recipe = by_places.recipe(bands.counts, rung, bands.digits)

    def product(recipe: Recipe, left: Inputs, right: Inputs) -> Array:
        return jnp.asarray(backend.multiply(recipe, backend.pack(recipe, left), backend.pack(recipe, right)))

    def rebuild(pairs: Array, weights: Array) -> Array:
        return backend.rebuild(recipe._replace(weights=weights), pairs, lefts[0], rights[0])

    sums, *others = map(functools.partial(product, recipe), lefts, rights)
    if others and recipe.moduli is not None:
        both = product(summing(recipe, bands.digits), *(x.with_arrays(x.arrays + y.arrays) for x, y in (lefts, rights)))
        totals = _side_by_side(*from_three(*(x.astype(jnp.int32) for x in (sums, *others, both))))
        sums = recipe.moduli.reduce(totals, *jnp.asarray(recipe.moduli.table.T[:, :, None, None, None]))
    return by_places.place_sums(rebuild, sums, bands.counts, rung, places)


def _directly(
    backend: Backend, bands: Bands, places: int, lefts: list[Inputs], rights: list[Inputs]
) -> Callable[[Array], Array]:
    """From a place's index to its INT64 sum, without residues. A place is then as wide as a digit."""
    digits = range(bands.digits)

    def terms(_: Array, *arrays: Array) -> Terms:
        xs, ys = ([x.astype(jnp.int64) for x in side] for side in (arrays[: len(digits)], arrays[len(digits) :]))
        by_place = ([xs[i] * ys[place - i] for i in digits if place - i in digits] for place in range(2 * len(xs) - 1))
        return Terms(sums={str(place): functools.reduce(lax.add, x) for place, x in enumerate(by_place)})

    def product(left: Sequence[Array], right: Sequence[Array]) -> Array:
        everywhere = jnp.zeros((*left[0].shape, right[0].shape[2]), bool)
        arrays = [*(x[..., None] for x in left), *(x[:, None] for x in right)]
        return jnp.stack(list(backend.reduce(terms, [everywhere, *arrays], 2).values()))

    sums, *others = (product(x.arrays, y.arrays) for x, y in zip(lefts, rights, strict=True))
    if others:
        both = product(*(list(map(lax.add, x.arrays, y.arrays)) for x, y in (lefts, rights)))
        sums = _side_by_side(*from_three(sums, others[0], both))
    return lambda place: jnp.where(place < len(sums), pick(sums, place), 0)


def _added(places: Array, place_sum: Callable[[Array], Array], bits: int) -> Array:
    """A loop, since the weights of all places together grow with the square of the count of residues."""

    def add(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        places, lighter = state
        total = fusion_barrier(place_sum(index) + carry(lighter, bits) + pick(places, index))
        return lax.dynamic_update_index_in_dim(places, balanced(total, bits), index, 0), total

    start = places, jnp.zeros(places.shape[1:], jnp.int64)
    return jnp.asarray(lax.fori_loop(jnp.int32(0), jnp.int32(len(places)), add, start)[0])


def _tile_bytes(backend: Backend, problem: Problem, bands: Bands) -> Callable[[int, int, int], int]:
    real, rebuilt = Scratch(0, 0, 0), 2 * 8 * (2 * bands.digits - 1)
    if bands.counts:
        real = backend.scratch(by_places.recipe(bands.counts, jnp.int32(0), bands.digits), fused=False)
        rebuilt = 2 * bands.counts[-1] + 16
    leading = 2 * len(Leading.zero((), real_type(problem.result_type), problem.words, bands.place_bits).digits)
    kept, inner = 4 * (bands.places(problem.real_inner) + leading), min(problem.inner, longest_stretch(problem))
    itemsize = problem.operand_type.itemsize * problem.words

    def needed(batch: int, rows: int, columns: int) -> int:
        """The digits, the rebuild and the dropping of places can share their memory."""
        entries, lines = rows * columns * problem.parts, (rows, columns)
        per_term = sum(count * (4 * bands.digits + x) for count, x in zip(lines, real, strict=False))
        digits = per_term * inner * (2 * problem.parts - 1)
        copies = (rows * (rows < problem.rows) + columns * (columns < problem.columns)) * problem.inner * itemsize
        return batch * (
            copies
            + entries * (kept + real.result * (2 * problem.parts - 1))
            + max(digits, entries * max(rebuilt, kept))
        )

    return needed
