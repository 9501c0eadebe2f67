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
from .._backends.interface import Backend, Terms
from .._engines.problem import Problem
from .._schemes import Config, scheme_of
from .._schemes.common import Lines, Rounding
from .measure import Measured, clip_unit

UNPROVEN = -ZERO
"""The level of an error about which nothing is known."""


class Extremes(NamedTuple):
    """Levels at or above the largest among an operand's usable lines. Fields are (batch,)."""

    step: Array  # these three are over the line's own `length`
    norm: Array
    taxicab: Array
    secant: Array  # `1 + tan**2`, or UNPROVEN if any line holds Inf or NaN


def extremes(backend: Backend, problem: Problem, measured: Measured, lines: Lines, scales: Array) -> Extremes:
    *_, depth, total, squares = measured
    assert depth is not None and total is not None and squares is not None  # noqa: PT018
    length = log2_below(total) - level_above(math.sqrt(problem.inner))
    unit = length + clip_unit(depth) * BINADE
    raw = -scales * BINADE - unit, lines.norm - unit, lines.taxicab - unit, log2_above(squares) - 2 * length
    levels = Extremes(*(jnp.where(lines.usable, x, ZERO) for x in raw))
    levels = levels._replace(secant=jnp.where(lines.finite, levels.secant, UNPROVEN))
    return Extremes(**backend.reduce(lambda *x: Terms(Extremes(*x)._asdict()), levels, 1))


def proven_error(config: Config, problem: Problem, rows: Extremes, columns: Extremes) -> Array:
    """The level of the largest error over `|a| |b|` in the whole batch, before the final rounding."""

    def rounding(x: Extremes) -> Rounding:
        step, slip, norm, taxicab = (Upper(level) for level in (x.step, x.step - BINADE, x.norm, x.taxicab))
        return Rounding(step, slip, norm, math.sqrt(problem.parts) * taxicab, math.sqrt(problem.real_inner))

    def tan(x: Extremes) -> Array:
        return root_above(log2_above(exp2_above(jnp.clip(x.secant, 0, 32 * BINADE)) - 1))

    error = scheme_of(config).error([config], rounding(rows), rounding(columns)).level
    share = 1 - exp2_above(tan(rows) + tan(columns))
    is_bounded = (share > 0) & (jnp.maximum(rows.secant, columns.secant) != UNPROVEN)
    return jnp.where(is_bounded, error - log2_below(share), UNPROVEN).max()
