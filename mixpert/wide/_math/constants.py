"""The constants and the series' coefficients, from Python's integers."""

import functools
import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import digits

_BITS = 2048  # enough for the multiple of pi that is nearest to the largest float


def _arc(x: Fraction, sign: int) -> Fraction:
    """`x + sign * x**3 / 3 + x**5 / 5 + ...`, for `0 <= x < 1`."""
    total, power, index = 0, int(x * 2**_BITS), 0
    while power:
        total += sign**index * (power // (2 * index + 1))
        power, index = power * x.numerator**2 // x.denominator**2, index + 1
    return Fraction(total, 2**_BITS)


@functools.cache
def atan(x: Fraction) -> Fraction:
    """From 0 to 1. The angle of 1/2 is taken out of a large one."""
    return _arc(x, -1) if 2 * x <= 1 else atan(Fraction(1, 2)) + _arc((2 * x - 1) / (2 + x), -1)


@functools.cache
def log(x: Fraction) -> Fraction:
    return 2 * _arc((x - 1) / (x + 1), 1) if x >= 1 else -log(1 / x)


def pi() -> Fraction:
    return 4 * atan(Fraction(1))


def e() -> Fraction:
    return sum((Fraction(1, math.factorial(k)) for k in range(80)), Fraction(0))  # to 119 decimal digits


@functools.cache
def coefficients(
    kinds: tuple[Callable[[int], Fraction], ...], largest: float, count: int, dtype: np.dtype[Any]
) -> NDArray[Any]:
    """For `digits.polynomial`: those of one series or two, as far as a term can reach a unit up to `largest`."""
    unit = 2.0 ** -(count * digits.digit_bits(dtype))
    rows = ([kinds[0](power), kinds[-1](power)] for power in itertools.count())
    needed = itertools.takewhile(lambda x: max(map(abs, x[1])) * largest ** x[0] > unit, enumerate(rows))
    return digits.of_fractions([row for _, row in needed], count, dtype).swapaxes(1, 2)
