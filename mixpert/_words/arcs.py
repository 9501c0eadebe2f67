"""The inverse circular functions. For `0 <= a <= b`, and the multiple c of 1/64 that is nearest to `a / b`,

atan(a / b)  =  atan(c) + t A(t**2)        where  t = (a - c b) / (b + c a)  and  A(z) = 1 - z / 3 + z**2 / 5 - ...
"""

import functools
import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from numpy.typing import NDArray

from . import constants, series
from .arithmetic import negative, plus
from .lanes import Format, Lanes, look_up, nearest_whole, where
from .products import Tiers, carried
from .scaled import Scaled, choose

_STEPS = 64
_LARGEST_SQUARE = (1.01 / (2 * _STEPS)) ** 2


def _coefficient(power: int) -> Fraction:
    return Fraction((-1) ** power, 2 * power + 1)


@functools.cache
def _angles(count: int, format: Format) -> NDArray[Any]:
    """Tabulate `a = atan(c)` for the four octants over the x axis, in the order a, pi/2 - a, pi - a, pi/2 + a."""
    with constants.decimal_digits(16 * count + 10):
        flat = [constants.atan(Decimal(step) / _STEPS) for step in range(_STEPS + 1)]
        right = [*flat, *(constants.pi() / 2 - angle for angle in flat)]
        return constants.table_of([*right, *(constants.pi() - angle for angle in right)], count, format)


def atan2(y: Scaled, x: Scaled) -> Scaled:
    count, one, has_inf = x.count, x.constant(1), x.lead.is_infinite | y.lead.is_infinite
    rise, run = (choose(has_inf, one.special(~z.lead.is_infinite, 0), abs(z)) for z in (y, x))
    run = choose((rise.lead == 0) & (run.lead == 0), one, run)
    is_steep, is_left = (_lead_of(rise) / _lead_of(run)).rough > 1, x.lead.is_signed
    a, b = choose(is_steep, run, rise), choose(is_steep, rise, run)
    step = nearest_whole((_lead_of(a) / _lead_of(b)).rough * _STEPS)
    c = Scaled([step * (1 / _STEPS)], step.constant(0), count)
    t = ((a - c * b) / (b + c * a)).negated(is_steep ^ is_left)

    square = Tiers(count).add_product(t.plain(), t.plain()).sums()
    quotient = series.taylor(_coefficient, _LARGEST_SQUARE, count * x.format.precision, x.format)(square)
    octant = where(is_steep, 1, 0) + where(is_left, 2, 0)
    near = Scaled(look_up(_angles(count, x.format), octant * (_STEPS + 1) + step, step), step.constant(0), count)
    angle = near + t * x.like(carried(quotient, count))
    return angle.times_sign(y.lead).special(x.lead.is_nan | y.lead.is_nan, math.nan)


def _lead_of(x: Scaled) -> Scaled:
    return Scaled([x.lead], x.exponent, 1)


def atan(x: Scaled) -> Scaled:
    return atan2(x, x.constant(1))


def _other_side(x: Lanes, count: int) -> Scaled:
    """`sqrt(1 - x**2)`."""
    return (plus(x, 1, count) * plus(negative(x), 1, count)).sqrt()


def asin(x: Lanes, count: int) -> Scaled:
    return atan2(Scaled.of(x, count), _other_side(x, count))


def acos(x: Lanes, count: int) -> Scaled:
    return atan2(_other_side(x, count), Scaled.of(x, count))
