"""A *chain*: sums and products of real double words, one after another, with one test for rare values in all.

A routine's result is normalized, and a multiple of the least normal number. From moderate operands no sum of a chain
can overflow either. So a sum need not test such an operand, and a product only whether it is still moderate.
"""

import math

from . import functions, routines
from .lanes import Lane, Lanes
from .primitive import Elementwise
from .scaled import padded

_SUMS = {functions.add: routines.usual_sum, functions.subtract: routines.usual_difference}
_PRODUCTS = functions.multiply, functions.integer_power(2)
_MOST_DOUBLINGS = 32  # how often sums may double a value's bound before it is tested again


def is_link(function: Elementwise, count: int, is_complex: bool) -> bool:
    return count == 2 and not is_complex and (function in _SUMS or function in _PRODUCTS)


class Chain:
    def __init__(self, like: Lane) -> None:
        self.is_rare = like.constant(0)
        self._moderate: set[tuple[int, ...]] = set()
        self._doublings: dict[tuple[int, ...], int] = {}  # for each value that a sum may take

    def link(self, function: Elementwise, operands: list[Lanes]) -> Lanes:
        """Return the result of one more sum or product. It is right wherever `is_rare` ends up false."""
        x, y = (padded(own, 2) for own in (operands[0], operands[-1]))
        for own in (x, y):
            if function in _PRODUCTS or self._doublings.get(_key(own), math.inf) > _MOST_DOUBLINGS:
                self._test(own)
        found = _SUMS.get(function, routines.usual_product)(*x, *y)
        self._doublings[_key(found)] = max(self._doublings[_key(own)] for own in (x, y)) + 1
        return found

    def _test(self, x: Lanes) -> None:
        if _key(x) not in self._moderate and not _is_moderate_constant(x):
            [self.is_rare] = routines.or_unusual(self.is_rare, *x)
        self._moderate.add(_key(x))
        self._doublings[_key(x)] = 0


def _key(x: Lanes) -> tuple[int, ...]:
    return tuple(lane.number for lane in x)


def _is_moderate_constant(x: Lanes) -> bool:
    high, low = (x[0].recording.constants.get(lane.number, math.nan) for lane in x)
    format, limit = x[0].format, 2.0 ** routines.moderate(x[0].format)
    is_normalized = format.dtype.type(high + low) == high
    return 1 / limit <= abs(high) <= limit and is_normalized and (low == 0 or abs(low) >= format.floor)
