"""Wide numbers in decimal. Each digit is that of the exact value, and the last is rounded to nearest."""

import bisect
import decimal
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arithmetic.floats import precision
from .._words.exact import nearest_words

# Enough digits to reach from 1e308 to the last digit of 2**-1074.
_EXACT = decimal.Context(prec=1500, rounding=decimal.ROUND_HALF_EVEN, traps=[])
_SPEC = re.compile(
    r"(?P<align>.?[<>=^])?(?P<sign>[-+ ]?)(?P<zeros>0?)(?P<width>\d*)"
    r"(?P<group>[,_]?)(\.(?P<digits>\d+))?(?P<kind>[eEfFgG%]?)",
    re.DOTALL,
)


def formatted(words: Sequence[NDArray[Any]], spec: str = "", prefix: str = "") -> str:
    """Format each value as Python does a float. With no precision or type in `spec`, the text reads back."""
    indices, one = np.arange(words[0].size).reshape(words[0].shape), formatter(words, spec)
    return np.array2string(indices, separator=", ", prefix=prefix, formatter={"int": one}, max_line_width=120)


def formatter(words: Sequence[NDArray[Any]], spec: str) -> Callable[[Any], str]:
    """Make the function that takes a value's flat index to its text."""
    if not (parsed := _SPEC.fullmatch(spec)):
        raise ValueError(f"{spec!r} is not a format for a wide number. Use one like '.40e', '.30f' or '>50.35g'.")

    def one(index: Any) -> str:
        values = [word.flat[index] for word in words]
        text = _real([x.real for x in values], parsed["sign"], parsed)
        if np.iscomplexobj(values[0]):
            text += _real([x.imag for x in values], "+", parsed) + "j"
        return _padded(text, parsed)

    return one


def exact_decimal(words: Sequence[Any]) -> Decimal:
    """Return the exact sum of one real number's words."""
    with decimal.localcontext(_EXACT):
        first, *others = (Decimal(float(word)) for word in words)
        return sum(filter(None, others), first)


def in_scientific(value: Decimal, digits: int) -> str:
    with decimal.localcontext(_EXACT):
        return "-" * value.is_signed() + _plain(value.copy_abs(), digits - 1, "e")


def _real(words: Sequence[Any], sign: str, spec: re.Match[str]) -> str:
    value, kind = exact_decimal(words), spec["kind"].lower()
    if not value.is_finite():
        return format(float(value), sign + spec["kind"])
    with decimal.localcontext(_EXACT):
        size, digits = value.copy_abs(), int(spec["digits"] or 6)
        if not (kind or spec["digits"]):
            text = _shortest(size, words)
        elif kind in ("", "g"):
            text = _general(size, max(digits, 1), has_point=not kind)
        else:
            text = _plain(size, digits, kind)
    whole = re.split(r"\D", text)[0]
    text = format(int(whole), spec["group"]) + text[len(whole) :]
    return ("-" if value.is_signed() else sign.strip("-")) + (text.upper() if spec["kind"].isupper() else text)


def _shortest(size: Decimal, words: Sequence[Any]) -> str:
    """Write the fewest digits that read back as the same words, unless the gaps between those add up to over a word."""
    count, dtype = len(words), words[0].dtype
    held = round(count * precision(dtype) * math.log10(2))
    exponents = [math.frexp(word)[1] for word in words if word] or [0]
    if max(exponents) - min(exponents) > len(exponents) * precision(dtype):
        return _general(size, held, has_point=True)

    def rounded(digits: int) -> Decimal:
        return Decimal(_plain(size, digits - 1, "e"))

    def reads_back(digits: int) -> bool:
        return exact_decimal(nearest_words(Fraction(rounded(digits)), count, dtype)[:count]) == size

    digits = bisect.bisect_left(range(len(size.as_tuple().digits)), True, lo=1, key=reads_back)
    return _general(rounded(digits), max(digits, held), has_point=True)


def _plain(size: Decimal, decimals: int, kind: str) -> str:
    if not size:
        return format(0.0, f".{decimals}{kind}")
    return re.sub(r"e([+-])(\d)$", r"e\g<1>0\2", format(size, f".{decimals}{kind}"))


def _general(size: Decimal, digits: int, *, has_point: bool) -> str:
    """Write a number as the format "g" does. With `has_point`, a whole number ends in ".0"."""
    exponent = int(_plain(size, digits - 1, "e").split("e")[1])
    is_fixed = -4 <= exponent < digits - has_point
    text = _plain(size, digits - 1 - exponent, "f") if is_fixed else _plain(size, digits - 1, "e")
    text = re.sub(r"\.?0*(?=e|$)", "", text, count=1) if "." in text else text
    return text + ".0" * (has_point and text.replace(".", "x").isdigit())


def _padded(text: str, spec: re.Match[str]) -> str:
    align = spec["align"] or ("=" if spec["zeros"] else ">")
    fill, width = align[:-1] or spec["zeros"] or " ", int(spec["width"] or 0)
    if align[-1] != "=":
        return format(text, f"{fill}{align[-1]}{width or ''}")
    signs = text[0] in "+- "
    return text[:signs] + text[signs:].rjust(width - signs, fill)
