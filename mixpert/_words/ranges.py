"""Any floats brought into the range where sums are exact on every device, and results brought back.

Terms are raised clear of the subnormal numbers, but for those near overflow, which are lowered. When one value has both
kinds, a gap lies between them that no sum bridges. So the steps of a sum give the same bits as they would at one scale.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from .lanes import (
    Lane,
    Lanes,
    exact_product,
    exponent_of,
    maximum,
    minimum,
    nearest_whole,
    power_of_two,
    where,
    where_each,
)

_HEADROOM = 4  # bits, for a sum of up to 16 terms


class Shifted(NamedTuple):
    """The value `sum(word * 2**shift)`, unless the first word is Inf or NaN: then that is the value."""

    words: Lanes
    shifts: Lanes

    def in_place(self) -> Lanes:
        return ldexp(self.words, self.shifts)


def summed(terms: Lanes, add: Callable[[Lanes], Lanes], zero: Lane) -> Shifted:
    """Call `add`, which makes words of its terms by sums alone. A sum of zero takes the sign of `zero`."""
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
    return Shifted(words, [where(abs(x) < least_lowered, -precision, _HEADROOM) for x in words])


def _in_falling_order(values: Lanes) -> Lanes:
    ordered: Lanes = []
    for value in values:
        for index, other in enumerate(ordered):
            ordered[index], value = maximum(other, value), minimum(other, value)
        ordered.append(value)
    return ordered


def _raised(x: Lane, exponent: Lane) -> Lane:
    """`x / u`. A subnormal number's bits, under the floor's exponent, are that plus the floor."""
    floor = x.format.floor
    return where(
        exponent == -x.format.bias, (x | floor) - (x.sign_bit | floor), exact_product(x, 2.0**x.format.precision)
    )


def ldexp(words: Lanes, exponents: Lanes) -> Lanes:
    """Each word times its power of two, rounded as by IEEE. Beside Inf or NaN the other words are zero."""
    bias = words[0].format.bias

    def scaled(x: Lane, exponent: Lane) -> Lane:
        exponent = minimum(maximum(exponent, 2 - 2 * bias), 2 * bias - 2)
        half = nearest_whole(exponent * 0.5)
        first, second = power_of_two(exponent - half), power_of_two(half)
        # Here the least normal number is 2. Adding 2 then rounds as to a subnormal number, and leaves its bits.
        size = exact_product(exact_product(abs(x), power_of_two(half + bias)), first)
        subnormal = ((size + 2) ^ 2.0) | x.sign_bit
        return where(size < 2, subnormal, exact_product(exact_product(x, first), second))

    first, *others = map(scaled, words, exponents)
    return [first, *where_each(first.is_finite, others, [])]
