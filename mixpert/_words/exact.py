"""Python's numbers, mpmath's and decimal strings as exact values, and the words nearest to those."""

import contextlib
import math
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from numbers import Rational
from typing import Any, TypeAlias

import numpy as np

from .._support import numerals

Exact: TypeAlias = Fraction | float
"""An exact real value. It is a float only for Inf, NaN or a signed zero."""


@dataclass(frozen=True)
class Complex:
    real: Exact
    imag: Exact


_FARTHEST = 1200  # binades, past those of any word. A larger exponent would take long to write out


def exact_parts(value: Any) -> tuple[Exact, ...]:
    """The real part and, for a complex type, the imaginary one."""
    if isinstance(value, str):
        return _parsed(value)
    if isinstance(value, np.bool_):
        return (Fraction(int(value)),)
    if isinstance(value, Rational):
        return (Fraction(int(value.numerator), int(value.denominator)),)  # NumPy's integers would overflow
    if isinstance(value, Decimal):
        return (_of_decimal(value),)
    if isinstance(value, float | np.floating):
        number: Any = value  # some of NumPy's stubs lack the method
        return (Fraction(*number.as_integer_ratio()) if np.isfinite(value) and value != 0 else float(value),)
    if isinstance(value, complex | np.complexfloating | Complex) or hasattr(value, "_mpc_"):
        return exact_parts(value.real) + exact_parts(value.imag)
    if hasattr(value, "_mpf_"):
        return (_of_mpmath(value(prec=_FARTHEST) if callable(value) else value),)  # such as `mpmath.pi`
    if isinstance(value, np.ndarray) and value.ndim == 0:
        return exact_parts(value[()])
    if isinstance(value, list | tuple | np.ndarray):
        raise ValueError("The rows of a wide array must all have one length. Pad them, or make an array of each.")
    raise TypeError(
        f"A {type(value).__name__} is not a number that mixpert can read. "
        "Pass a float, an integer, a Fraction, a Decimal, a string of digits or one of mpmath's numbers."
    )


def _parsed(text: str) -> tuple[Exact, ...]:
    with contextlib.suppress(InvalidOperation, ZeroDivisionError):
        if parts := numerals.parsed_parts(text):
            return tuple(map(_of_numeral, parts))
    raise ValueError(f'{numerals.excerpt(text)} is not a number. Write it like "0.1", "-2.5e-3", "1/3" or "1+2j".')


def _of_numeral(text: str) -> Exact:
    """Read a decimal or a fraction through Decimal, which takes any number of digits where `int` stops at 4,300."""
    top, *bottom = map(Decimal, text.split("/"))
    return Fraction(top) / Fraction(*bottom) if bottom else _of_decimal(top)


def _of_decimal(value: Decimal) -> Exact:
    if not value.is_finite() or not value:
        return math.nan if value.is_nan() else float(value)
    binades = int(value.adjusted() * math.log2(10))
    return Fraction(value) if abs(binades) < _FARTHEST else _far_out(value < 0, binades)


def _of_mpmath(value: Any) -> Exact:
    is_negative, significand, exponent, length = map(int, value._mpf_)
    if not significand:
        return float(value)
    if abs(exponent + length) >= _FARTHEST:
        return _far_out(bool(is_negative), exponent + length)
    return Fraction(-significand if is_negative else significand) * Fraction(2) ** exponent


def _far_out(is_negative: bool, binades: int) -> Fraction:
    """Return a stand-in for a value that is far over or under the range of any word."""
    return (-1 if is_negative else 1) * Fraction(2) ** (_FARTHEST if binades > 0 else -_FARTHEST)


def nearest_words(value: Exact, count: int, dtype: np.dtype[Any]) -> list[float]:
    """Return `count` words, each the nearest to what those before it leave, and then the sign of what they leave.

    Past the range, the first word is Inf.
    """
    if isinstance(value, float):
        return [value, *[0.0] * count]
    words, (top, bottom) = [], value.as_integer_ratio()
    for _ in range(count):
        words.append(word := _nearest(top, bottom, dtype))
        if math.isinf(word):
            return [word, *[0.0] * (count - 1), -math.copysign(1, word)]
        taken, scale = word.as_integer_ratio()
        top, bottom = top * scale - taken * bottom, bottom * scale
    return [*words, (top > 0) - (top < 0)]


def _nearest(top: int, bottom: int, dtype: np.dtype[Any]) -> float:
    """Round `top / bottom` to `dtype`. Python rounds such a quotient correctly, but only to float64."""
    info, sign = np.finfo(dtype), -1.0 if top < 0 else 1.0
    if dtype != np.float64:
        size, exponent = Fraction(abs(top), bottom), abs(top).bit_length() - bottom.bit_length()
        step = Fraction(2) ** (max(exponent - (size < Fraction(2) ** exponent), info.minexp) - info.nmant)
        top, bottom = (round(size / step) * step).as_integer_ratio()
    try:
        nearest = abs(top) / bottom
    except OverflowError:
        nearest = math.inf
    return sign * (nearest if nearest <= float(info.max) else math.inf)
