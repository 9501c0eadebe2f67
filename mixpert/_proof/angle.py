"""The angle bound: a lower bound on `|a| |b|` from two sums per line, with no product.

Let x and y hold K magnitudes each, no larger than those of a row and of a column. Each is its mean plus a part at right
angles to (1, ..., 1), and by Cauchy-Schwarz on those parts

    |a| |b|  >=  x . y  >=  length_x * length_y * (1 - tan_x * tan_y),

where `length = sum(x) / sqrt(K)` and `1 + tan**2 = sum(x**2) / length**2`. docs/bounds.md follows each rounding.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from .._arithmetic.levels import BINADE, ZERO, Upper, exp2_above, level_above, log2_above, log2_below, root_above
from .._engines.backends.interface import Backend, maxima, without_inner_jit
from .._engines.operand import Operand
from .._engines.problem import Problem
from .._engines.schemes import Config, scheme_of
from .._engines.schemes.common import Lines, Rounding
from .measure import Measured, clip_unit, measure, scales_of

UNPROVEN = -ZERO
"""The level of an error about which nothing is known."""


class Extremes(NamedTuple):
    """Levels at or above the largest among an operand's usable lines. Fields are (batch,)."""

    step: Array  # these three are over the line's own `length`
    norm: Array
    norm1: Array
    secant: Array  # `1 + tan**2`, or UNPROVEN if any line holds Inf or NaN


class ScaledOperand(NamedTuple):
    """What the usual way knows of one operand before it meets the other."""

    operand: Operand  # with its lines' scales
    extremes: Extremes | None  # if the angle bound will need them
    tops: Array | None  # if they were measured in this call


def scaled(backend: Backend, problem: Problem, config: Config, operand: Operand, *, needs_proof: bool) -> ScaledOperand:
    """Measure the operand's lines, and give them the scales of `config`."""
    measured = measure(backend, operand, needs_proof)
    lines = measured.lines()
    [scales] = scales_of([config], problem, lines, operand.side)
    found = _extremes(backend, problem, measured, lines, scales) if needs_proof else None
    return ScaledOperand(operand.scaled_by(scales), found, measured.top)


@without_inner_jit
def _extremes(backend: Backend, problem: Problem, measured: Measured, lines: Lines, scales: Array) -> Extremes:
    *_, depth, total, squares = measured
    assert depth is not None and total is not None and squares is not None  # noqa: PT018
    length = log2_below(total) - level_above(math.sqrt(problem.inner))
    unit = length + clip_unit(depth) * BINADE
    raw = -scales * BINADE - unit, lines.norm - unit, lines.norm1 - unit, log2_above(squares) - 2 * length
    levels = Extremes(*(jnp.where(lines.usable, x, ZERO) for x in raw))
    levels = levels._replace(secant=jnp.where(lines.finite, levels.secant, UNPROVEN))
    return Extremes(**maxima(backend, levels._asdict(), 1))


@without_inner_jit
def proven_error(config: Config, problem: Problem, left: ScaledOperand, right: ScaledOperand) -> Array:
    """The level of the largest error over `|a| |b|` in the whole batch, before the final rounding."""
    rows, columns = left.extremes, right.extremes
    assert rows is not None and columns is not None  # noqa: PT018

    def rounding(x: Extremes) -> Rounding:
        step, half_step, norm, norm1 = (Upper(level) for level in (x.step, x.step - BINADE, x.norm, x.norm1))
        return Rounding(step, half_step, norm, math.sqrt(problem.parts) * norm1, math.sqrt(problem.real_inner))

    def tan(x: Extremes) -> Array:
        return root_above(log2_above(exp2_above(jnp.clip(x.secant, 0, 32 * BINADE)) - 1))

    error = scheme_of(config).error([config], rounding(rows), rounding(columns)).level
    share = 1 - exp2_above(tan(rows) + tan(columns))
    is_bounded = (share > 0) & (jnp.maximum(rows.secant, columns.secant) != UNPROVEN)
    return jnp.where(is_bounded, error - log2_below(share), UNPROVEN).max()
