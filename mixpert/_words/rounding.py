"""Rounding to whole numbers. Each result is exact."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from . import sums
from .arithmetic import add, rounded
from .lanes import Lane, Lanes, exponent_of, fast_two_sum, nearest_whole, where, where_each


class _Split(NamedTuple):
    """A value as whole words, and a fraction from -1/2 to 1/2 whose very small words keep only their signs."""

    wholes: Lanes
    fraction: Lanes

    @classmethod
    def of(cls, x: Lanes) -> "_Split":
        words, format = rounded(x, len(x)), x[0].format
        for index, word in enumerate(words):
            is_small = (exponent_of(word) < 1 - format.bias + format.precision) & ~word.is_zero
            words[index] = where(is_small, word.sign_bit | format.floor / 4 ** (index + 1), word)
        wholes = [nearest_whole(word) for word in words]
        rests = [word - whole for word, whole in zip(words, wholes, strict=True)]
        # A word half way between two whole numbers went to the even one, though the next word may break the tie.
        fraction = sums.rounded(sums.expansion(rests), 2) + [x[0].constant(0)] * (len(x) == 1)
        is_past = (abs(fraction[0]) - 0.5) + (fraction[1] ^ fraction[0].sign_bit) > 0
        carry = where(is_past, fraction[0].sign_bit | 1.0, 0)
        return cls([*wholes, carry], fast_two_sum(fraction[0] - carry, fraction[1]))

    @property
    def is_odd(self) -> Lane:
        return functools.reduce(operator.xor, (nearest_whole(x * 0.5) != x * 0.5 for x in self.wholes))


def parity(x: Lanes) -> tuple[Lane, Lane]:
    """Return whether x is whole, and whether it is odd. Inf counts as even."""
    own = _Split.of(x)
    is_whole = own.fraction[0] == 0
    return is_whole | own.wholes[0].is_infinite, is_whole & own.is_odd


def _to_whole(adjustment: Callable[[_Split, Lane], Lane]) -> Callable[[Lanes, int], Lanes]:
    """Build a rounding function from `adjustment(split, first word)`, which is added to the nearest whole number."""

    def function(x: Lanes, count: int) -> Lanes:
        own, lead = _Split.of(x), rounded(x, len(x))[0]
        first, *others = add(own.wholes[:-1], [own.wholes[-1] + adjustment(own, lead)], count)
        return where_each(lead.is_finite, [abs(first) | lead.sign_bit, *others], [lead])

    return function


def _down(own: _Split, _: Lane) -> Lane:
    return where(own.fraction[0] < 0, -1, 0)


def _up(own: _Split, _: Lane) -> Lane:
    return where(own.fraction[0] > 0, 1, 0)


def _to_even(own: _Split, _: Lane) -> Lane:
    first, second = own.fraction
    return where((abs(first) == 0.5) & (second == 0) & own.is_odd, first + first, 0)


floor, ceil, round = map(_to_whole, (_down, _up, _to_even))
trunc = _to_whole(lambda own, lead: where(lead.is_signed, _up(own, lead), _down(own, lead)))
