"""The exact way, for `tol=0`, double words and over 24 residues: scale each line to integers, and multiply those.

Where a tolerance allows, the lines are instead scaled and rounded as on the usual way. Nothing ever falls back.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.exact import unpacked
from .._arithmetic.floats import ABSENT, bit_length, flushed, real_parts
from .._arithmetic.levels import BINADE, ZERO, level_below
from .._backends.interface import Backend, Operand, Side, Terms, pick
from .._schemes import Config, Residues, by_places
from .._schemes.common import NON_FINITE, POISONED
from .._schemes.residues import DIGIT_BITS, MODULI, MOST_IN_ONE_PASS, capacity
from .angle import proven_error
from .bands import Bands, Schedule, longest_stretch, rounded_product
from .measure import measure
from .multiply import multiply, recipe_for
from .outcome import Product, plain_outcome
from .packing import scaled
from .problem import Problem
from .trees import joined

_RUNGS = 12  # how many counts of residues a call chooses from
_MOST_WITHOUT_BANDS = {4: 16, 8: MOST_IN_ONE_PASS}  # by the bytes of a real value. Normal input takes 14 and 22
_SPARE_BITS = 5  # under a double word's precision. Rounding there costs each side under u**2 / 16


def plan_bands(problem: Problem, config: Config | None, usual: Config | None, *, is_direct: bool) -> Bands:
    """With the residues of `config`, or else with enough for normal input in one band, and for `usual`."""
    is_wide = problem.operand_type.itemsize == 8 * problem.parts
    if is_direct:
        digits = 4 if is_wide else 3
        return Bands((), digits, DIGIT_BITS, digits * DIGIT_BITS)
    rounding = {usual.products} if usual else set()
    most = config.products if config else max([_count_for(problem, 3 if is_wide else 2), *rounding])
    counts = {*range(max(most - _RUNGS, 0) + 1, most + 1), *rounding}
    # Without a proof to fail, there is one band, so even a count that is too small for a second will do.
    width = max((by_places.capacity_bits(most) - _sum_bits(problem)) // (2 * by_places.PLACE_BITS), 1)
    longest = max([width * by_places.PLACE_BITS, *(_rounded_bits(problem, count) for count in rounding)])
    return Bands(tuple(sorted(counts)), -(-longest // DIGIT_BITS), by_places.PLACE_BITS, width * by_places.PLACE_BITS)


def fewest_residues(problem: Problem) -> int:
    """With which a band holds a whole significand."""
    return _count_for(problem, math.ceil((jnp.finfo(problem.operand_type).nmant + 1) / by_places.PLACE_BITS))


def _count_for(problem: Problem, places: int) -> int:
    bits = 2 * places * by_places.PLACE_BITS + _sum_bits(problem)
    return next(count for count in range(1, len(MODULI) + 1) if by_places.capacity_bits(count) >= bits)


def _sum_bits(problem: Problem) -> int:
    """What the terms of one stretch add to the length of a product."""
    return (problem.parts * min(problem.inner, longest_stretch(problem)) - 1).bit_length()


def _rounded_bits(problem: Problem, count: int) -> int:
    return int(capacity(count, problem.real_inner) + 1).bit_length() + 1


class _Span(NamedTuple):
    """Fields are (batch, lines)."""

    top: Array  # magnitudes are under 2**top. It is ABSENT for zeros, or NON_FINITE
    scale: Array  # the least that makes every value an integer

    @property
    def has_digits(self) -> Array:
        return (self.top != ABSENT) & (self.top != NON_FINITE)

    def largest(self, per_line: Array) -> Array:
        return jnp.where(self.has_digits, per_line, ZERO).max()

    def applied_to(self, operand: Operand) -> Operand:
        blank = jnp.where(self.top == NON_FINITE, POISONED, 0)
        return operand.replace(line_data=(jnp.where(self.has_digits, self.scale, blank),))


def exact_way(
    backend: Backend,
    problem: Problem,
    bands: Bands,
    usual: Config | None,
    a: Array,
    b: Array,
    allowed: Array | None,
) -> Product:
    """The lines are rounded as `usual` rounds them, unless the angle bound cannot prove the `allowed` level.

    The result is in `holder` floats. The outcome `is_careful` if nothing was rounded, and its rung counts the products.
    """

    def operand(values: Array, side: Side) -> Operand:
        """The usual way's measuring takes subnormal numbers for zeros."""
        return Operand(values, side).with_words([x if usual is None else flushed(x) for x in real_parts(values)])

    operands = operand(a, "left"), operand(b, "right")
    spans = [_span(backend, problem, x) for x in operands]
    rounds, error = jnp.bool_(usual is not None), jnp.int32(ZERO)
    if usual is not None:
        highs = (backend.load(joined(x.words[: problem.parts]), x.side) for x in operands)
        left, right = (scaled(backend, problem, usual, x, needs_proof=allowed is not None) for x in highs)
        if allowed is not None and left.extremes is not None and right.extremes is not None:
            proven = proven_error(usual, problem, left.extremes, right.extremes)
            rounds = proven <= allowed
            error = jnp.where(rounds, proven, error)
        by_norm = (jnp.where(rounds, x.operand.line_data[0], -ZERO) for x in (left, right))
        spans = [x._replace(scale=jnp.minimum(x.scale, y)) for x, y in zip(spans, by_norm, strict=True)]

    def in_bands() -> tuple[Array, Array]:
        schedule = _schedule(problem, bands, [x.largest(x.top + x.scale) for x in spans], usual, rounds)
        parts = rounded_product(backend, problem, bands, schedule, *map(_Span.applied_to, spans, operands))
        count = pick(np.array(bands.counts or (1,), np.int32), schedule.rung)
        return joined(parts), schedule.left_bands * schedule.right_bands * count

    ladder = [
        Residues(count) for count in bands.counts if count <= _MOST_WITHOUT_BANDS[problem.working_real_type.itemsize]
    ]
    if usual is None and ladder and a.dtype == b.dtype == problem.working_type == problem.result_type:
        result, products = _without_bands(backend, problem, ladder, a, b, spans, in_bands)
    else:
        result, products = in_bands()
    return result, plain_outcome(problem, 0)._replace(is_careful=~rounds, rung=products, error=error)


def _without_bands(
    backend: Backend,
    problem: Problem,
    ladder: Sequence[Config],
    a: Array,
    b: Array,
    spans: Sequence[_Span],
    otherwise: Callable[[], tuple[Array, Array]],
) -> tuple[Array, Array]:
    """Away from the ends of the range, the usual stages are exact on integers that they hold, and much quicker."""
    operands, info = (backend.load(a, "left"), backend.load(b, "right")), jnp.finfo(problem.result_type)
    norms = [
        x.largest(measure(backend, y, False).lines().norm + x.scale * BINADE)
        for x, y in zip(spans, operands, strict=True)
    ]
    capacities = level_below(np.array([capacity(x.products, problem.real_inner) for x in ladder]))
    rung = (2 * capacities < norms[0] + norms[1]).sum(dtype=jnp.int32)
    scales, tops = [x.largest(x.scale) for x in spans], [x.top.max() for x in spans]
    is_normal = jnp.maximum(scales[0] + scales[1], jnp.maximum(*scales)) <= -info.minexp
    is_finite = tops[0] + tops[1] + problem.real_inner.bit_length() < info.maxexp

    def in_one_pass() -> tuple[Array, Array]:
        result = multiply(backend, recipe_for(problem, ladder, rung), *map(_Span.applied_to, spans, operands))
        return result, ladder[0].products + rung

    fits = jnp.maximum(*norms) <= capacities[-1]
    ran: tuple[Array, Array] = lax.cond(fits & is_normal & is_finite, in_one_pass, otherwise)
    return ran


def _span(backend: Backend, problem: Problem, operand: Operand) -> _Span:
    def terms(*arguments: Array) -> Terms:
        tops, scales = [], []
        for x in map(unpacked, arguments[:-1]):
            tops.append(jnp.where(x.is_finite, jnp.where(x.significand == 0, ABSENT, x.top), NON_FINITE))
            lowest = x.place + bit_length(x.significand & -x.significand) - 1
            scales.append(jnp.where(x.significand == 0, ABSENT, -lowest))
        top, scale = functools.reduce(lax.max, tops), functools.reduce(lax.max, scales)
        if problem.words == 2:  # a tiny low word must not make its whole line long
            scale = jnp.minimum(scale, 2 * (int(jnp.finfo(problem.result_type).nmant) + 1) + _SPARE_BITS - top)
        return Terms({"top": top, "scale": scale})

    return _Span(**backend.measure(operand, terms))


def _schedule(
    problem: Problem, bands: Bands, lengths: Sequence[Array], usual: Config | None, rounds: Array
) -> Schedule:
    """The `lengths` are those of each side's integers, in bits."""
    rows, columns = (jnp.maximum(x, 1) for x in lengths)
    cut = (lax.div(x + (bands.width - 1), np.int32(bands.width)) for x in (rows, columns))
    in_bands = Schedule(*cut, jnp.int32(bands.width), jnp.int32(max(len(bands.counts) - 1, 0)))  # type: ignore[call-arg]
    if not bands.counts:
        return in_bands
    capacities = np.array([by_places.capacity_bits(count) for count in bands.counts], np.int32)
    rung = (capacities < rows + columns + _sum_bits(problem)).sum(dtype=jnp.int32)
    if usual is not None:
        rung = jnp.where(rounds, jnp.minimum(rung, bands.counts.index(usual.products)), rung)
    longest = min(bands.digits * DIGIT_BITS, by_places.LONGEST)
    is_whole = (rung < len(capacities)) & (jnp.maximum(rows, columns) <= longest)
    return Schedule(*(jnp.where(is_whole, x, y) for x, y in zip((1, 1, longest, rung), in_bands, strict=True)))
