"""What INT8 units run for integers of any length: how many residues, and in how many bands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.levels import level_below
from .backends.interface import LONGEST_SUM, pick
from .fitted import Fitted
from .problem import Problem
from .schemes import Config, Residues, by_places
from .schemes.residues import DIGIT_BITS, MODULI, MOST_IN_ONE_PASS, capacity

_WIDEST_RANGE = 2100  # bits, from float64's least to its largest
_RUNGS = 12  # how many counts of residues a call chooses from
_MOST_IN_ONE_PASS = {4: 16, 8: MOST_IN_ONE_PASS}  # by the bytes of a real value. Normal input takes 14 and 22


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
    """What runs. Each array is a scalar."""

    bands: Bands
    left_bands: Array
    right_bands: Array
    width: Array  # that of `Bands`, or more if each side has one band
    rung: Array  # an index into `Bands.counts`
    one_pass: Fitted | None = None  # what runs instead, without bands
    is_one_pass: Array | bool = False

    @property
    def products(self) -> Array:
        """The INT8 products for real operands. With no residues, it counts the pairs of bands."""
        count = pick(np.array(self.bands.counts or (1,), np.int32), self.rung)
        in_bands = self.left_bands * self.right_bands * count
        if self.one_pass is None:
            return in_bands
        return jnp.where(self.is_one_pass, self.one_pass.configs[0].products + self.one_pass.rung, in_bands)


def longest_stretch(problem: Problem) -> int:
    return LONGEST_SUM // problem.parts


def plan_bands(problem: Problem, config: Config | None, rounding: Config | None, *, is_direct: bool) -> Bands:
    """Bands with the residues of `config`, or else with enough for normal input in one band and for `rounding`."""
    is_64_bit = problem.operand_type.itemsize == 8 * problem.parts
    if is_direct:
        digits = 4 if is_64_bit else 3
        return Bands((), digits, DIGIT_BITS, digits * DIGIT_BITS)
    for_rounding = {rounding.products} if rounding else set()
    places = max(3, problem.words) if is_64_bit else 2  # with which three or four words take two bands
    most = config.products if config else max([_count_for(problem, places), *for_rounding])
    counts = {*range(max(most - _RUNGS, 0) + 1, most + 1), *for_rounding}
    # Without a proof to fail, there is one band, so even a count that is too small for a second will do.
    width = max((by_places.capacity_bits(most) - _sum_bits(problem)) // (2 * by_places.PLACE_BITS), 1)
    longest = max([width * by_places.PLACE_BITS, *(_rounded_bits(problem, count) for count in for_rounding)])
    return Bands(tuple(sorted(counts)), -(-longest // DIGIT_BITS), by_places.PLACE_BITS, width * by_places.PLACE_BITS)


def fewest_residues(problem: Problem) -> int:
    """The fewest residues with which a band holds a whole significand."""
    return _count_for(problem, math.ceil((jnp.finfo(problem.operand_type).nmant + 1) / by_places.PLACE_BITS))


def _count_for(problem: Problem, places: int) -> int:
    bits = 2 * places * by_places.PLACE_BITS + _sum_bits(problem)
    return next(count for count in range(1, len(MODULI) + 1) if by_places.capacity_bits(count) >= bits)


def _sum_bits(problem: Problem) -> int:
    """What the terms of one stretch add to the length of a product."""
    return (problem.parts * min(problem.inner, longest_stretch(problem)) - 1).bit_length()


def _rounded_bits(problem: Problem, count: int) -> int:
    return int(capacity(count, problem.real_inner) + 1).bit_length() + 1


def in_bands(
    problem: Problem, bands: Bands, lengths: Sequence[Array], rounding: Config | None, rounds: Array
) -> Schedule:
    """The `lengths` are those of each side's longest integers, in bits. If `rounds`, they fit `rounding`."""
    rows, columns = (jnp.maximum(x, 1) for x in lengths)
    left, right = (lax.div(x + (bands.width - 1), np.int32(bands.width)) for x in (rows, columns))
    cut = left, right, jnp.int32(bands.width), jnp.int32(max(len(bands.counts) - 1, 0))
    if not bands.counts:
        return Schedule(bands, *cut)
    capacities = np.array([by_places.capacity_bits(count) for count in bands.counts], np.int32)
    rung = (capacities < rows + columns + _sum_bits(problem)).sum(dtype=jnp.int32)
    if rounding is not None:
        rung = jnp.where(rounds, jnp.minimum(rung, bands.counts.index(rounding.products)), rung)
    longest = min(bands.digits * DIGIT_BITS, by_places.LONGEST)
    is_whole = (rung < len(capacities)) & (jnp.maximum(rows, columns) <= longest)
    left, right, width, rung = (jnp.where(is_whole, x, y) for x, y in zip((1, 1, longest, rung), cut, strict=True))
    return Schedule(bands, left, right, width, rung)


def one_pass_ladder(problem: Problem, bands: Bands) -> list[Residues]:
    return [Residues(x) for x in bands.counts if x <= _MOST_IN_ONE_PASS[problem.working_real_type.itemsize]]


def or_in_one_pass(problem: Problem, schedule: Schedule, norms: Sequence[Array], is_in_range: Array) -> Schedule:
    """Away from overflow, the stages of fitted lines are exact on all that they hold, and much quicker.

    The `norms` are the levels of each side's largest, of its integers.
    """
    ladder = one_pass_ladder(problem, schedule.bands)
    capacities = level_below(np.array([capacity(x.products, problem.real_inner) for x in ladder]))
    rung = (2 * capacities < norms[0] + norms[1]).sum(dtype=jnp.int32)
    fits = jnp.maximum(*norms) <= capacities[-1]
    return schedule._replace(one_pass=Fitted(ladder, rung), is_one_pass=fits & is_in_range)
