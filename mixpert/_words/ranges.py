"""Scaling that brings any floats into the range where sums are exact on every device, and brings results back.

Terms are raised clear of the subnormal numbers, but for those near overflow, which are lowered. When one value has both
kinds, a gap lies between them that no sum bridges. So the steps of a sum give the same bits as they would at one scale.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .lanes import (
    Lane,
    Lanes,
    exponent_of,
    ieee_product,
    maximum,
    minimum,
    nearest_whole,
    power_of_two,
    where,
    where_each,
)

_HEADROOM = 4  # bits, for a sum of up to 16 terms


class Shifted(NamedTuple):
    """Words that are each scaled up (*raised*) or down. If the first is Inf or NaN, then that is the value."""

    words: Lanes
    are_raised: Lanes

    @property
    def shifts(self) -> Lanes:
        """The exponents that undo the scaling: the value is `sum(word * 2**shift)`."""
        return [where(x, -x.format.precision, _HEADROOM) for x in self.are_raised]

    def at_first_shift(self) -> Lanes:
        """Return all the words at the first one's shift. Those that then lie under the floor become zero."""
        (first, *others), (is_raised, *are_raised) = self
        factor = 2.0 ** -(first.format.precision + _HEADROOM)
        return [first, *(where(own & ~is_raised, x * factor, x) for x, own in zip(others, are_raised, strict=True))]

    def unshifted(self) -> Lanes:
        """Undo the scaling, as `ldexp(words, shifts)` would, but in fewer steps."""
        _, precision, bias = self.words[0].format

        def back(x: Lane, is_raised: Lane) -> Lane:
            lowered = _or_subnormal(
                ieee_product(x, 2.0**-precision), ieee_product(abs(x), 2.0 ** (bias - precision)), x
            )
            return where(is_raised, lowered, ieee_product(x, 2.0**_HEADROOM))

        return _zeros_after_non_finite(map(back, self.words, self.are_raised))


def summed(terms: Lanes, add: Callable[[Lanes], Lanes], zero: Lane) -> Shifted:
    """Scale the terms into range and call `add`, which must make words of them by sums alone.

    A sum of zero takes the sign of `zero`.
    """
    _, precision, bias = terms[0].format
    exponents = [exponent_of(x) for x in terms]

    # A term is lowered if it is near overflow, or near enough to a lowered one for their sums to meet.
    gap, largest, cut = 3 * precision + 2 * _HEADROOM, bias - precision - _HEADROOM - 1, zero.constant(2 * bias)
    for exponent in _in_falling_order(exponents):
        cut = where(exponent > minimum(cut - gap, largest), exponent, cut)
    own = [
        where(exponent < cut, _raised(x, exponent), x * 2.0**-_HEADROOM)
        for x, exponent in zip(terms, exponents, strict=True)
    ]

    first, *others = add(own)
    plain = functools.reduce(operator.add, own)
    first = where(plain.is_finite, where(first == 0, zero.sign_bit, first), where(plain.is_nan, math.nan, plain))
    least_lowered = power_of_two(cut - (precision + _HEADROOM))
    words = [first, *others]
    return Shifted(words, [abs(x) < least_lowered for x in words])


def _in_falling_order(values: Lanes) -> Lanes:
    ordered: Lanes = []
    for value in values:
        for index, other in enumerate(ordered):
            ordered[index], value = maximum(other, value), minimum(other, value)
        ordered.append(value)
    return ordered


def _raised(x: Lane, exponent: Lane) -> Lane:
    """Return `x / u`. A subnormal x, with the floor's exponent written into its bits, is `x / u` plus the floor."""
    floor = x.format.floor
    return where(
        exponent == -x.format.bias, (x | floor) - (x.sign_bit | floor), ieee_product(x, 2.0**x.format.precision)
    )


def ldexp(words: Lanes, exponents: Lanes) -> Lanes:
    """Each word times its power of two, rounded as by IEEE. Beside Inf or NaN the other words are zero."""
    bias = words[0].format.bias

    def scaled(x: Lane, exponent: Lane) -> Lane:
        exponent = minimum(maximum(exponent, 2 - 2 * bias), 2 * bias - 2)
        half = nearest_whole(exponent * 0.5)
        first, second = power_of_two(exponent - half), power_of_two(half)
        size = ieee_product(ieee_product(abs(x), power_of_two(half + bias)), first)
        return _or_subnormal(ieee_product(ieee_product(x, first), second), size, x)

    return _zeros_after_non_finite(map(scaled, words, exponents))


def _or_subnormal(normal: Lane, size: Lane, signed: Lane) -> Lane:
    """Return `normal`, or where the result is subnormal, that number with the sign of `signed`.

    `size` is the result's magnitude, in units that make the least normal number 2. Adding 2 then rounds it as a
    subnormal number is rounded, and leaves that number's bits in the fraction.
    """
    return where(size < 2, ((size + 2) ^ 2.0) | signed.sign_bit, normal)


def _zeros_after_non_finite(words: Iterable[Lane]) -> Lanes:
    first, *others = words
    return [first, *where_each(first.is_finite, others, [])]
