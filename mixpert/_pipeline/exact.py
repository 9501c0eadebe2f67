"""The exact way, for `tol=0`, double words and over 24 residues: scale each line to integers, and multiply those.

Where a tolerance allows, the lines are instead scaled and rounded as on the usual way. Nothing ever falls back.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.exact import unpacked
from .._arithmetic.floats import ABSENT, bit_length, flushed, real_parts
from .._arithmetic.levels import ZERO
from .._backends.interface import Backend, Operand, Terms, pick
from .._schemes import Config, by_places
from .._schemes.common import NON_FINITE, POISONED
from .._schemes.residues import DIGIT_BITS, MODULI, capacity
from .angle import proven_error
from .bands import Bands, Schedule, longest_stretch, rounded_product
from .outcome import Product, plain_outcome
from .packing import scaled
from .problem import Problem

_RUNGS = 12  # how many counts of residues a call chooses from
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
    if usual is not None:  # its measuring takes subnormal numbers for zeros
        a, b = flushed(a), flushed(b)
    operands = Operand(a, "left"), Operand(b, "right")
    spans = [_span(backend, problem, x) for x in operands]
    scales, rounds, error = [x.scale for x in spans], jnp.bool_(usual is not None), jnp.int32(ZERO)
    if usual is not None:
        highs = (backend.load(x.values.real if problem.words == 2 else x.values, x.side) for x in operands)
        left, right = (scaled(backend, problem, usual, x, needs_proof=allowed is not None) for x in highs)
        if allowed is not None and left.extremes is not None and right.extremes is not None:
            proven = proven_error(usual, problem, left.extremes, right.extremes)
            rounds = proven <= allowed
            error = jnp.where(rounds, proven, error)
        by_norm = (x.operand.line_data[0] for x in (left, right))
        scales = [jnp.where(rounds, jnp.minimum(x, y), x) for x, y in zip(scales, by_norm, strict=True)]

    rows, columns = (jnp.where(_has_digits(x), x.top + y, 1).max() for x, y in zip(spans, scales, strict=True))
    schedule = _schedule(problem, bands, rows, columns, usual, rounds)
    scales = [
        jnp.where(_has_digits(x), y, jnp.where(x.top == NON_FINITE, POISONED, 0))
        for x, y in zip(spans, scales, strict=True)
    ]
    scaled_operands = (x.replace(line_data=(y,)) for x, y in zip(operands, scales, strict=True))
    result = rounded_product(backend, problem, bands, schedule, *scaled_operands)
    count = pick(np.array(bands.counts or (1,), np.int32), schedule.rung)
    products = schedule.left_bands * schedule.right_bands * count
    return result, plain_outcome(problem, 0)._replace(is_careful=~rounds, rung=products, error=error)


def _has_digits(span: _Span) -> Array:
    return (span.top != ABSENT) & (span.top != NON_FINITE)


def _span(backend: Backend, problem: Problem, operand: Operand) -> _Span:
    def terms(values: Array, _offsets: Array) -> Terms:
        tops, scales = [], []
        for x in map(unpacked, real_parts(values)):
            tops.append(jnp.where(x.is_finite, jnp.where(x.significand == 0, ABSENT, x.top), NON_FINITE))
            lowest = x.place + bit_length(x.significand & -x.significand) - 1
            scales.append(jnp.where(x.significand == 0, ABSENT, -lowest))
        top, scale = functools.reduce(lax.max, tops), functools.reduce(lax.max, scales)
        if problem.words == 2:  # a tiny low word must not make its whole line long
            scale = jnp.minimum(scale, 2 * (int(jnp.finfo(problem.result_type).nmant) + 1) + _SPARE_BITS - top)
        return Terms({"top": top, "scale": scale})

    return _Span(**backend.measure(backend.load(operand.values, operand.side), terms))


def _schedule(
    problem: Problem, bands: Bands, rows: Array, columns: Array, usual: Config | None, rounds: Array
) -> Schedule:
    """`rows` and `columns` are the lengths of each side's integers, in bits."""
    cut = (jnp.maximum(lax.div(x + (bands.width - 1), np.int32(bands.width)), 1) for x in (rows, columns))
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
