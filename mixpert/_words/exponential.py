"""The exponential and the hyperbolic functions.

With `x = (m + j / 256) log(2) + r`, and `T = 2**(j / 256)` from a table,

    exp(x)  =  2**m (T + T r Q(r))        where  Q(r) = 1 + r / 2 + r**2 / 6 + ...  and  |r| <= log(2) / 512
"""

import functools
import itertools
import math
import operator
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import constants, series
from .lanes import Format, Lane, Lanes, ieee_product, look_up, nearest_whole, where
from .products import Tiers, carried, tiers_for
from .scaled import Scaled

_STEPS = 256
_LARGEST_REST = 1.02 * math.log(2) / (2 * _STEPS)


def reduced(x: Lanes, multiple: Lane, step: Decimal, count: int) -> Lanes:
    """`x - multiple * step` for a whole multiple. It errs by its own rounding, and by about `u**(count + 1) x`."""
    negated = constants.constant_lanes(step.copy_negate(), count + 1, multiple)
    return carried(Tiers(count + 1, x).add_product([multiple], negated).sums(), count)


def is_tiny(x: Scaled) -> Lane:
    """Whether `1 + x` is 1 in all the words."""
    return abs(x.rough) < 2.0 ** -(x.count * x.format.precision + 2)


def _coefficient(power: int) -> Fraction:
    return Fraction(1, math.factorial(power + 1))


@functools.cache
@constants.decimal_digits()
def _powers(count: int, format: Format) -> NDArray[Any]:
    """Tabulate `T = 2**(j / 256)` for j from -128 to 128."""
    ratio = (constants.log(2) / _STEPS).exp()
    above = list(itertools.accumulate([ratio] * (_STEPS // 2), operator.mul))
    return constants.table_of([*(1 / x for x in reversed(above)), 1, *above], count, format)


class _Reduction(NamedTuple):
    """The argument of `exp`, reduced as at the top of this module."""

    doublings: Lane  # m
    row: Lane  # of T in its table
    rest: Lanes  # r
    is_far_out: Lane  # where exp(x) is so far out of range that no factor brings it back

    @classmethod
    def of(cls, x: Scaled) -> "_Reduction":
        words = x.plain()
        steps = nearest_whole(words[0] * (_STEPS / math.log(2)))
        doublings = nearest_whole(steps * (1 / _STEPS))
        with constants.decimal_digits():
            rest = reduced(words, steps, constants.log(2) / _STEPS, x.count)
        is_far_out = ~(abs(words[0]) < 2 * (x.format.bias + 1))
        return cls(doublings, (steps + _STEPS // 2) - doublings * _STEPS, rest, is_far_out)

    def growth(self, count: int, bits: float) -> Lanes:
        """Return `r Q(r)`, which is `exp(r) - 1`, to `bits` bits."""
        quotient = series.taylor(_coefficient, _LARGEST_REST, bits, self.row.format)(self.rest)
        return Tiers(count).add_product(quotient, self.rest).sums()


def exp(x: Scaled) -> Scaled:
    own, count = _Reduction.of(x), x.count
    growth = own.growth(count, count * x.format.precision + math.log2(_LARGEST_REST) + 3)
    power = look_up(_powers(count, x.format), own.row, x.lead)
    words = carried(Tiers(tiers_for(count), power).add_product(power, growth).sums(), count, cancels=False)
    return x.like(words, own.doublings).special(own.is_far_out, where(x.lead < 0, 0, ieee_product(x.lead, math.inf)))


def expm1(x: Scaled) -> Scaled:
    """Return `exp(x) - 1`. Near zero it is `(T - 1) + T r Q(r)`, for which T has an extra word."""
    own, count = _Reduction.of(x), x.count
    growth = own.growth(count, count * x.format.precision)
    power = look_up(_powers(count + 1, x.format), own.row, x.lead)
    shifted = carried([power[0] - where(own.doublings == 0, 1, 0), *power[1:]], count + 1)
    words = carried(Tiers(count + 1, shifted).add_product(power, growth).sums(), count + 1)
    found = x.like(words, own.doublings).special(own.is_far_out, where(x.lead < 0, 0, ieee_product(x.lead, math.inf)))
    one = Scaled([where((own.doublings == 0) & ~own.is_far_out, 0, 1)], x.lead.constant(0), count)
    return (found - one).replaced_where(is_tiny(x), lambda: x)


def exp2(x: Scaled) -> Scaled:
    wider = x.with_count(x.count + 1)
    return exp(wider * wider.constant(constants.log(2))).snapped(x.count)


def sinh_and_cosh(x: Scaled) -> tuple[Scaled, Scaled]:
    growth = expm1(abs(x))
    inverse = 1 / (growth + 1)
    return (growth * (inverse + 1) * 0.5).times_sign(x.lead), (growth + 1 + inverse) * 0.5


def sinh(x: Scaled) -> Scaled:
    return sinh_and_cosh(x)[0]


def cosh(x: Scaled) -> Scaled:
    power = exp(x)
    return (power + 1 / power) * 0.5


def tanh(x: Scaled) -> Scaled:
    decay = expm1(abs(x) * -2)
    return (decay / (decay + 2)).times_sign(-x.lead)
