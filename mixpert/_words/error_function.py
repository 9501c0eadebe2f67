"""The error function. Near zero it is a series, and elsewhere it comes from the smooth `y(x) = exp(x**2) erfc(x)`."""

import functools
import math
from decimal import Decimal

from . import constants, series
from .exponential import exp
from .lanes import Format
from .products import Tiers, carried
from .scaled import Scaled

_BINADES = 5  # of x + 1. Past them erfc is under the subnormal numbers
_NEAR_ZERO = 0.5
_MOST_DIGITS = 600  # of pi, as many as the last interval needs


@constants.decimal_digits()
def _coefficient(power: int) -> Decimal:
    return Decimal(-1) ** power * 2 / constants.pi().sqrt() / (math.factorial(power) * (2 * power + 1))


@functools.cache
@constants.decimal_digits()
def _smooth_part(count: int, format: Format) -> series.Polynomial:
    """Tabulate the Taylor series of y on each interval. They follow from `y' = 2 x y - 2 / sqrt(pi)`."""
    bits, sets = count * format.precision, []
    for centre, radius in series.centres(_BINADES):
        x = centre - 1
        with constants.decimal_digits(16 * count + 40 + int(x * x) // 2):  # since exp(x**2) cancels
            slope, total, term, index = 2 / constants.pi(_MOST_DIGITS).sqrt(), Decimal(0), x, 1
            while total != (total := total + term):
                index += 2
                term = term * 2 * x * x / index
            own = [value := (x * x).exp() - slope * total, radius * (2 * x * value - slope)]
            while len(own) < bits // 4 + 8:
                own.append(2 * radius * (x * own[-1] + radius * own[-2]) / len(own))
        sets.append(own)
    return series.Polynomial.of(sets, 1, bits, format)


def _tail(x: Scaled) -> Scaled:
    """Return `erfc(|x|)`. An extra word holds the whole part of `x**2`."""
    size, wider = abs(x), x.with_count(x.count + 1)
    smooth = series.piecewise(_smooth_part(x.count, x.format), size + 1)
    return (exp(-(wider * wider).with_count(x.count)) * smooth).special(abs(x.rough) > 30, 0)


def erf(x: Scaled) -> Scaled:
    square = Tiers(x.count).add_product(x.plain(), x.plain()).sums()
    polynomial = series.taylor(_coefficient, _NEAR_ZERO**2, x.count * x.format.precision, x.format)
    near = x * x.like(carried(polynomial(square), x.count))
    return near.replaced_where(abs(x.rough) > _NEAR_ZERO, lambda: (x.constant(1) - _tail(x)).times_sign(x.lead))


def erfc(x: Scaled) -> Scaled:
    tail = _tail(x)
    return tail.replaced_where(x.lead < 0, lambda: x.constant(2) - tail)
