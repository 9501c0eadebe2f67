"""Logarithms, and the powers and inverse hyperbolic functions that are made of them.

With `x = 2**k m` for m from 3/4 to 3/2, and a float c near `1 / m` from a table,

    log(x)  =  k log(2) - log(c) + r L(r)        where  r = m c - 1  and  L(r) = 1 - r / 2 + r**2 / 3 - ...
"""

import functools
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import constants, series
from .arithmetic import plus
from .exponential import exp, is_tiny
from .lanes import Format, Lanes, exponent_of, look_up, nearest_whole, power_of_two, where
from .products import Tiers, carried, tiers_for
from .rounding import parity
from .scaled import Scaled, choose

_STEPS = 256
_FIRST_STEP = 3 * _STEPS // 4
_LARGEST_REST = 1.01 / (2 * _FIRST_STEP)


def _coefficient(power: int) -> Fraction:
    return Fraction((-1) ** power, power + 1)


@functools.cache
def _table(count: int, format: Format) -> NDArray[Any]:
    """Each row is c, and then the words of `-log(c)`."""
    inverses = np.float32(_STEPS / np.arange(_FIRST_STEP, 2 * _FIRST_STEP + 1))
    with constants.decimal_digits(16 * count + 10):
        logarithms = constants.table_of((-Decimal(c).ln() for c in inverses.tolist()), count, format)
    return np.column_stack([inverses.astype(format.dtype), logarithms])


def log(x: Scaled, excess: Callable[[], Scaled]) -> Scaled:
    """Return `log(x)`. Very near 1 the result is `excess()`, which must give `x - 1` to full relative accuracy."""
    count, format = x.count, x.format
    doublings = exponent_of(x.lead * (4 / 3))
    m = [word * power_of_two(-doublings) for word in x.words]
    inverse, *logarithm = look_up(_table(count, format), nearest_whole(m[0] * _STEPS) - _FIRST_STEP, x.lead)
    rest = carried(Tiers(count + 1, [x.lead.constant(-1)]).add_product(m, [inverse]).sums(), count)
    quotient = series.taylor(_coefficient, _LARGEST_REST, count * format.precision, format)(rest)
    total = Tiers(tiers_for(count), logarithm).add_product(quotient, rest)
    total.add_product([doublings + x.exponent], constants.constant_lanes(constants.log(2), count, x.lead))
    found = x.like(carried(total.sums(), count))
    special = where(x.lead == 0, -math.inf, where(x.lead < 0, math.nan, x.lead))
    return found.replaced_where(is_tiny(found), excess).special(~((x.lead > 0) & x.lead.is_finite), special)


def log_of_words(x: Lanes, count: int) -> Scaled:
    return log(Scaled.of(x, count), lambda: plus(x, -1, count))


def log1p_of_words(x: Lanes, count: int) -> Scaled:
    return log(plus(x, 1, count), lambda: Scaled.of(x, count))


def _log1p(x: Scaled) -> Scaled:
    """Return `log(1 + x)`, for x that is not negative."""
    return log((x.with_count(x.count + 1) + 1).with_count(x.count), lambda: x)


def log_to_base(x: Lanes, count: int, base: int) -> Scaled:
    """Return the logarithm to `base`, found with an extra word so that a power of the base gives a whole number."""
    natural = log_of_words(x, count + 1)
    with constants.decimal_digits():
        return (natural * natural.constant(1 / constants.log(base))).snapped(count)


def _log_of_abs(x: Lanes, value: Scaled) -> Scaled:
    return log(abs(value), lambda: plus([word ^ value.lead.sign_bit for word in x], -1, value.count))


def cbrt(x: Lanes, count: int) -> Scaled:
    value = Scaled.of(x, count + 1)
    return exp(_log_of_abs(x, value) * value.constant(Fraction(1, 3))).snapped(count).times_sign(value.lead)


def power(x: Lanes, y: Lanes, count: int) -> Scaled:
    """Return `exp(y log |x|)`, with the sign and the special cases of C's `pow`.

    An extra word holds the whole part of `y log |x|`.
    """
    base, exponent = Scaled.of(x, count + 1), Scaled.of(y, count + 1)
    logarithm = _log_of_abs(x, base)
    is_whole, is_odd = parity(y)
    size = exp(exponent * logarithm).snapped(count)
    is_one = (exponent.lead == 0) | ((logarithm.lead == 0) & (exponent.lead.is_infinite | (base.lead > 0)))
    size = choose(is_one, size.constant(1), size).negated(base.lead.is_signed & is_odd)
    return size.special((base.lead < 0) & base.lead.is_finite & ~is_whole, math.nan)


def asinh(x: Scaled) -> Scaled:
    square = x * x
    found = _log1p(abs(x) + square / ((square + 1).sqrt() + 1))
    return found.special(x.lead.is_infinite, math.inf).times_sign(x.lead)


def acosh(x: Lanes, count: int) -> Scaled:
    excess = plus(x, -1, count)
    return _log1p(excess + (excess * (excess + 2)).sqrt()).special(excess.lead < 0, math.nan)


def atanh(x: Lanes, count: int) -> Scaled:
    value = Scaled.of(x, count)
    room = plus([word ^ (-value.lead).sign_bit for word in x], 1, count)
    return (_log1p(abs(value) * 2 / room) * 0.5).special(room.lead < 0, math.nan).times_sign(value.lead)
