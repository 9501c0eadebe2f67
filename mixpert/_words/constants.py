"""Constants and tables, found with Python's decimal numbers and rounded to words."""

import contextlib
import decimal
import functools
import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .lanes import Format, Lane, Lanes

DIGITS = 110  # enough for six words of float64


@contextlib.contextmanager
def decimal_digits(count: int = DIGITS) -> Iterator[None]:
    """Compute with `count` decimal digits, whatever context the caller has set for `decimal`."""
    traps = [decimal.InvalidOperation, decimal.DivisionByZero]
    with decimal.localcontext(decimal.Context(count, decimal.ROUND_HALF_EVEN, -9999, 9999, 1, 0, [], traps)):
        yield


def nearest_words(value: Decimal | Fraction | int, count: int, format: Format) -> list[float]:
    """Return `count` words, each the nearest to what those before it leave, or zero if that is under the floor."""
    numerator, denominator = value.as_integer_ratio()
    shift = count * format.precision + 70 + denominator.bit_length() - numerator.bit_length()
    rest = (numerator << shift) // denominator if shift >= 0 else numerator // (denominator << -shift)
    words = []
    for _ in range(count):
        dropped = max(rest.bit_length() - format.precision, 0)
        significand = (rest + (1 << dropped >> 1)) >> dropped
        rest -= significand << dropped
        word = math.ldexp(significand, dropped - shift)
        words.append(word if abs(word) >= format.floor else 0.0)
    return words


def constant_lanes(value: Decimal | Fraction, count: int, like: Lane) -> Lanes:
    return [like.constant(x) for x in nearest_words(value, count, like.format)]


def table_of(values: Iterable[Decimal | Fraction | int], count: int, format: Format) -> NDArray[Any]:
    """A row of words for each value."""
    return np.array([nearest_words(x, count, format) for x in values], format.dtype)


def atan(x: Decimal) -> Decimal:
    """Return `atan(x)` for x from 0 to 1, in the current digits. Three halvings of the angle make the series short."""
    for _ in range(3):
        x /= 1 + (1 + x * x).sqrt()
    total, power, index = Decimal(0), x, 1
    while total != (total := total + power / index):
        power, index = -power * x * x, index + 2
    return 8 * total


@functools.cache
def pi(count: int = DIGITS) -> Decimal:
    with decimal_digits(count + 5):
        return 4 * atan(Decimal(1))


@functools.cache
@decimal_digits()
def log(x: int) -> Decimal:
    return Decimal(x).ln()


@decimal_digits()
def e() -> Decimal:
    return Decimal(1).exp()
