"""Wide numbers in decimal. Each digit is that of the exact value, and the last is rounded to nearest."""

import decimal
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arithmetic.floats import precision

# Digits from 1e308 to the last of 2**-1074.
_EXACT = decimal.Context(prec=1500, rounding=decimal.ROUND_HALF_EVEN, traps=[])
_SPEC = re.compile(
    r"(?P<align>.?[<>=^])?(?P<sign>[-+ ]?)(?P<zeros>0?)(?P<width>\d*)"
    r"(?P<group>[,_]?)(\.(?P<digits>\d+))?(?P<kind>[eEfFgG%]?)",
    re.DOTALL,
)


def formatted(words: Sequence[NDArray[Any]], spec: str = "", prefix: str = "") -> str:
    """As Python formats a float, each value of an array alike. With no precision or type, it gives all the digits."""
    indices, one = np.arange(words[0].size).reshape(words[0].shape), formatter(words, spec)
    return np.array2string(indices, separator=", ", prefix=prefix, formatter={"int": one}, max_line_width=120)


def formatter(words: Sequence[NDArray[Any]], spec: str) -> Callable[[Any], str]:
    """From a value's flat index to its text."""
    if not (parsed := _SPEC.fullmatch(spec)):
        raise ValueError(f"{spec!r} is not a format for a wide number. Use one like '.40e', '.30f' or '>50.35g'.")
    digits = round(len(words) * precision(words[0].dtype) * math.log10(2))

    def one(index: Any) -> str:
        values = [word.flat[index] for word in words]
        text = _real([x.real for x in values], parsed["sign"], parsed, digits)
        if np.iscomplexobj(values[0]):
            text += _real([x.imag for x in values], "+", parsed, digits) + "j"
        return _padded(text, parsed)

    return one


def _real(words: Sequence[Any], sign: str, spec: re.Match[str], all_digits: int) -> str:
    with decimal.localcontext(_EXACT):
        first, *others = (Decimal(float(word)) for word in words)
        value, kind = sum(filter(None, others), first), spec["kind"].lower()
        if not value.is_finite():
            return format(float(value), sign + spec["kind"])
        digits = int(spec["digits"] or (6 if kind else all_digits))
        if kind in ("", "g"):
            text = _general(value.copy_abs(), max(digits, 1), has_point=not kind)
        else:
            text = _plain(value.copy_abs(), digits, kind)
    whole = re.split(r"\D", text)[0]
    text = format(int(whole), spec["group"]) + text[len(whole) :]
    return ("-" if value.is_signed() else sign.strip("-")) + (text.upper() if spec["kind"].isupper() else text)


def _plain(size: Decimal, decimals: int, kind: str) -> str:
    if not size:
        return format(0.0, f".{decimals}{kind}")
    return re.sub(r"e([+-])(\d)$", r"e\g<1>0\2", format(size, f".{decimals}{kind}"))


def _general(size: Decimal, digits: int, *, has_point: bool) -> str:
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
