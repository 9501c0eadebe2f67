"""Logarithms and angles. A table has those of the multiples c of 1/16, and one series gives the rest:

    log(m)     =  log(c)  + 2 t A(t**2)      with  t = (m - c) / (m + c)
    atan(a/b)  =  atan(c) + t A(-t**2)       with  t = (a - c b) / (b + c a)

where `A(z) = 1 + z / 3 + z**2 / 5 + ...` and `|t| <= 1/32`.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from . import constants, digits
from .expansions import exponent_of, power_of_two
from .unbounded import Unbounded, series, side_by_side, where

_STEP_BITS = 4
_STEPS = 1 << _STEP_BITS
_FIRST_STEP = 3 * _STEPS // 4  # m lies from 3/4 to 3/2


def _coefficient(power: int) -> Fraction:
    return Fraction(1, 2 * power + 1)


def _arc(t: Unbounded, *, is_circular: bool) -> Unbounded:
    square, own = t * t, constants.coefficients((_coefficient,), 0.033**2, len(t.digits), t.kind.dtype)
    return t * series((-square if is_circular else square), own)


def _looked_up(values: Sequence[Fraction], index: Array, like: Unbounded) -> Unbounded:
    kinds, exponents = zip(*map(math.frexp, values), strict=True)
    fractions = [value / Fraction(2) ** exponent for value, exponent in zip(values, exponents, strict=True)]
    dtype = like.kind.dtype
    table = np.array(
        [*digits.pairs(list(digits.of_fractions(fractions, len(like.digits), dtype).T)), exponents, kinds], dtype
    )
    return like.like_rows(lax.optimization_barrier(jnp.take(table, index.astype(jnp.int32), 1, mode="clip")))


def _short(whole: Array, like: Unbounded) -> Unbounded:
    """A whole number of up to one digit."""
    exponent = exponent_of(whole)
    fraction = whole * power_of_two(-jnp.maximum(exponent, 0), whole.dtype)
    first = fraction * 2.0 ** digits.digit_bits(whole.dtype)
    return Unbounded([first, *[jnp.zeros_like(first)] * (len(like.digits) - 1)], exponent, fraction)


def log(x: Unbounded, excess: Unbounded) -> Unbounded:
    """Near 1 it needs the `excess`, which is `x - 1`, with digits of its own."""
    dtype, leading = x.kind.dtype, digits.leading(x.digits)
    k = exponent_of(leading * (2 / 3))
    step = digits.nearest(leading * power_of_two(_STEP_BITS - k, dtype))
    m, c, k = x._replace(exponent=-k), _short(step, x).doubled(-_STEP_BITS), k + x.exponent
    t = where((k == 0) & (step == _STEPS), excess, m - c) / (m + c)
    logarithms = [constants.log(Fraction(j, _STEPS)) for j in range(_FIRST_STEP, 2 * _FIRST_STEP + 1)]
    rest = _looked_up(logarithms, step - _FIRST_STEP, x) + _arc(t, is_circular=False).doubled(1)
    total = _short(k.astype(dtype), x) * x.constant(constants.log(Fraction(2))) + rest
    return total.special(excess.kind == 0, excess.kind).special(~x.is_ordinary | (x.kind < 0), jnp.log(x.kind))


def atan2(y: Unbounded, x: Unbounded) -> Unbounded:
    one, has_inf = x.constant(1), jnp.isinf(x.kind) | jnp.isinf(y.kind)
    rise, run = (where(has_inf, one.special(~jnp.isinf(z.kind), 0), abs(z)) for z in (y, x))
    run = where((rise.kind == 0) & (run.kind == 0), one, run)
    slope = jnp.divide(*side_by_side(rise, run))
    is_steep, is_behind = slope > 1, jnp.signbit(x.kind)
    a, b = where(is_steep, run, rise).stored(), where(is_steep, rise, run).stored()
    step = digits.nearest(jnp.where(is_steep, 1 / slope, slope) * _STEPS)
    c = _short(step, x).doubled(-_STEP_BITS)
    rest = _arc((a - c * b) / (b + c * a), is_circular=True).negated(is_steep != is_behind)

    near, pi = [constants.atan(Fraction(j, _STEPS)) for j in range(_STEPS + 1)], constants.pi()
    ahead = [*near, *(pi / 2 - angle for angle in near)]
    octant = is_steep + 2 * is_behind.astype(jnp.int32)
    angle = _looked_up([*ahead, *(pi - angle for angle in ahead)], octant * len(near) + step, x) + rest
    return angle.negated(jnp.signbit(y.kind)).special(jnp.isnan(x.kind) | jnp.isnan(y.kind), np.nan)
