"""What one cell of a table holds: a number or a word."""

import math
import re
from decimal import Decimal

from .stored import Unreadable

# With no leading zero, which would be the sign of a number cut at its thousands separator.
_REAL = r"[-+]?(?:(?:(?:0|[1-9]\d*)(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)"
_NUMBER = re.compile(rf"({_REAL})|\(?({_REAL}(?=[-+]))?\+?({_REAL})[ij]\)?", re.ASCII)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' \xa0\u202f])\d{3}(?:\1\d{3})*(?!\1)([.,]\d+)?")
# Lines of numbers that are too short to need a check.
PLAIN = re.compile(r"(?:-?(?:0|[1-9]\d{0,14}+)(?:\.\d{0,99}+)?(?:[eE][-+]?\d\d?)?\n)*+", re.ASCII)
_RESPELLED = str.maketrans("d,\N{MINUS SIGN}", "e.-")
_FAILED_NUMBER = re.compile(
    r"(?!\d{4}-\d\d-\d\d)[\W_]*\d.*|NA|na|(?i:\W*n/a|<na>|null|none|missing|true|false|#.*[!?]|##+|[-?.*]*)"
)


def _matched(cell: str) -> re.Match[str] | None:
    return _NUMBER.fullmatch(cell.lower().translate(_RESPELLED))


def is_number(cell: str) -> bool:
    return bool(_matched(cell))


def is_word(cell: str) -> bool:
    """Of a title, a header or a label. A spoilt or missing number is none, so that its row is never skipped."""
    return not is_number(cell) and not _FAILED_NUMBER.fullmatch(cell)


def ungrouped(cell: str) -> str:
    """Without thousands separators, where they can be nothing else."""
    match = _GROUPED.fullmatch(cell)
    return cell.replace(match[1], "") if match and (match[2] or match[1] not in ".,") else cell


def nearest(cell: str) -> float | complex:
    real, *parts = _parts(cell)
    if real is None:
        return complex(*(in_range(part or "0") for part in parts))
    if abs(value := in_range(real)) >= 2**53 and real.lstrip("+-").isdigit() and Decimal(real) != Decimal(value):
        raise Unreadable(f"has the integer {cell[:40]}, which float64 would round. Use --digits or .npy, or append .0")
    return value


def digits(cell: str) -> Decimal | str:
    """As `wide.asarray` takes them."""
    real, *parts = (exact(part or "0") for part in _parts(cell))
    return "{}{:+}j".format(*parts) if any(parts) else real


def _parts(cell: str) -> tuple[str | None, ...]:
    """A real number, or else the parts of a complex one."""
    if match := _matched(cell):
        return match.groups()
    if not cell:
        raise Unreadable("has an empty cell. Fill it, with nan if it is missing")
    raise Unreadable(
        f"has {cell[:40]!r}, which is not a number. Write it like -1.5e3, with no unit, leading zero or "
        "thousands separator, or as nan if it is missing"
    )


def exact(real: str) -> Decimal:
    return Decimal(real if in_range(real) else 0)


def in_range(real: str) -> float:
    if ((value := float(real)) == 0 or math.isinf(value)) and re.match(r"[^e]*[1-9]", real):
        raise Unreadable(f"has {real[:40]!r}, which is outside float64's range. Rescale the matrix")
    return value
