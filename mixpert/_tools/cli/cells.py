"""Reads one cell of a table, which holds a number or text."""

import math
import re
from decimal import Decimal
from fractions import Fraction

from ..._support.numerals import excerpt, parsed_parts
from ..._words.exact import Complex, Exact, exact_parts
from .stored import Unreadable

_LEADING_ZERO = re.compile(r"(?:^[-+]?|/)0\d")  # the sign of a number that was cut at its thousands separator
_LETTERS = frozenset({"i", "j", "im"})  # alone, these are names and not the imaginary unit
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(?:\1\d{3})*(?!\1)([.,]\d+)?")
# Lines of numbers that are too short to need a check.
PLAIN = re.compile(r"(?:-?(?:0|[1-9]\d{0,14}+)(?:\.\d{0,99}+)?(?:[eE][-+]?\d\d?)?\n)*+", re.ASCII)
_FAILED_NUMBER = re.compile(
    r"(?!\d{4}-\d\d-\d\d)[\W_]*\d.*|NA|na|(?i:\W*n/a|<na>|null|none|missing|true|false|#.*[!?]|##+|[-?.*]*)"
)


def _read(cell: str) -> tuple[str, ...] | None:
    parts = parsed_parts(cell) or parsed_parts(cell.replace(",", "."))
    return parts if parts and "_" not in cell and not any(map(_LEADING_ZERO.search, parts)) else None


def is_number(cell: str) -> bool:
    return cell.lower() not in _LETTERS and bool(_read(cell))


def is_text(cell: str) -> bool:
    """Whether a cell is part of a title, a header or a label.

    A spoilt or missing number is not, so that its row is never skipped.
    """
    return not is_number(cell) and not _FAILED_NUMBER.fullmatch(cell)


def ungrouped(cell: str) -> str:
    """Remove the thousands separators from a number, where they can be nothing else."""
    match = _GROUPED.fullmatch(cell)
    return cell.replace(match[1], "") if match and (match[2] or match[1] not in ".,") else cell


def nearest_value(cell: str) -> float | complex:
    real, *imaginary = parts = _parts(cell)
    if imaginary:
        return complex(*map(checked_float, parts))
    if abs(value := checked_float(real)) >= 2**53 and real.lstrip("+-").isdigit() and Decimal(real) != Decimal(value):
        raise Unreadable(
            f"has the integer {excerpt(cell)}, which float64 would round. Use --digits or .npy, or append .0"
        )
    return value


def digits(cell: str) -> Exact | Complex:
    """Read a cell with all its digits, in a form that `wide.asarray` takes."""
    real, *imaginary = (exact_parts(part)[0] if checked_float(part) else 0.0 for part in _parts(cell))
    return Complex(real, *imaginary) if any(imaginary) else real


def _parts(cell: str) -> tuple[str, ...]:
    """Return the text of a cell's real part and any imaginary part. Alone, only Mathematica's I is the unit i."""
    if (cell == "I" or cell.lower() not in _LETTERS) and (parts := _read(cell)):
        return parts
    if not cell:
        raise Unreadable("has an empty cell. Fill it, with nan if it is missing")
    raise Unreadable(
        f"has {excerpt(cell)}, which is not a number. Write it like -1.5e3, with no unit, leading zero or "
        "thousands separator, or as nan if it is missing"
    )


def exact(real: str) -> Decimal:
    return Decimal(real if checked_float(real) else 0)


def checked_float(real: str) -> float:
    top, *bottom = real.split("/")
    try:
        value = float(Fraction(Decimal(top)) / Fraction(Decimal(bottom[0]))) if bottom else float(real)
    except ZeroDivisionError:
        raise Unreadable(f"has {excerpt(real)}, which divides by zero. Write inf, or nan if it is missing") from None
    except OverflowError:
        value = math.inf
    if (value == 0 and re.match(r"[^e]*[1-9]", top)) or (math.isinf(value) and "inf" not in real):
        raise Unreadable(f"has {excerpt(real)}, which is outside float64's range. Rescale the matrix")
    return value
