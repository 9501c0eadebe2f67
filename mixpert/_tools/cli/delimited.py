"""A matrix of real numbers as text, through `np.loadtxt`. The file's ending names the separator; nothing is guessed."""

import functools
import math
import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .stored import Stored, Unreadable

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": None}

_NUMBER = re.compile(r"[-+]?(?:(?P<digits>\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)", re.ASCII | re.I)
_LEADING_ZERO = re.compile(r"0\d")
# Where any white space separates, these would pass for one separator: an empty cell between tabs, a no-break space.
_UNCLEAR_SPACE = re.compile(r"(?:^|\t) *\t|[^\S \t\n]")
_FORM = "Use a decimal point and no thousands separator, between commas in .csv, tabs in .tsv or spaces in .txt"
_PLAIN = "Leave out headers, labels and units, and write each value in ASCII like -1.5e3, or nan if it is missing"


def contents(separator: str | None, path: Path) -> dict[str, Stored]:
    rows = _rows(path)
    if (first := next(rows, None)) is None:
        raise Unreadable("it holds no numbers. Write one row of the matrix on each line")
    shape = 1 + sum(1 for _ in rows), len(first[1].split(separator))
    read = functools.partial(_read, path, separator, shape[1])
    return {"": Stored(shape, 8, lambda: read(_value, float), lambda: read(_digits, object))}


def _rows(path: Path) -> Iterator[tuple[int, str, bool]]:
    """The lines that are neither blank nor comments, each with its number and whether a blank line came before it."""
    follows_blank = False
    try:
        with path.open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if not line.strip(" \n"):
                    follows_blank = True
                elif not line.startswith(("# ", "#\n")):  # a spreadsheet's #N/A is a cell
                    yield number, line, follows_blank
    except UnicodeDecodeError:
        raise Unreadable("it is not UTF-8 text. Save it as that") from None


def _read(path: Path, separator: str | None, columns: int, convert: Callable[[str], Any], dtype: type) -> NDArray[Any]:
    number, line = 0, ""

    def checked_lines() -> Iterator[str]:
        nonlocal number, line
        for number, line, follows_blank in _rows(path):  # noqa: B007  # the message below names the last number
            if follows_blank and columns == 1:
                raise Unreadable("follows a blank line, which in one column is an empty cell. Fill or remove it")
            if separator is None and _UNCLEAR_SPACE.search(line):
                raise Unreadable("has an empty cell between tabs, or a special space. Put plain spaces between numbers")
            yield line

    try:
        values: NDArray[Any] = np.loadtxt(
            checked_lines(), dtype, delimiter=separator, converters=convert, comments=None, quotechar='"', ndmin=2
        )
    except ValueError as error:
        if isinstance(fault := error.__cause__ or error, Unreadable):
            raise Unreadable(f"line {number} {fault}") from None
        raise Unreadable(
            f"line {number} is a row of {len(line.split(separator))}, but the first is a row of {columns}. "
            f"Give all rows the same length. {_FORM}"
        ) from None
    _check_no_numbered_header(path, separator, values.astype(float, copy=False))
    return values


def _value(cell: str) -> float:
    value, cell = _checked(cell), cell.strip()
    if abs(value) >= 2**53 and cell.lstrip("+-").isdigit() and Decimal(cell) != Decimal(value):
        raise Unreadable(f"has the integer {cell[:40]}, which float64 would round. Use .npy, or append .0 to round it")
    return value


def _digits(cell: str) -> Decimal:
    return Decimal(cell if _checked(cell) else 0)


def _checked(cell: str) -> float:
    if (match := _NUMBER.fullmatch(cell := cell.strip())) is None:
        if not cell:
            raise Unreadable("has an empty cell. Fill it, or remove the separator that is too many")
        remedy = _FORM if re.fullmatch(r"[-+\d\s.,;|'_eE]+", cell) else _PLAIN
        raise Unreadable(f"has {cell[:40]!r}, which is not a real number. {remedy}")
    value, digits = float(cell), match["digits"]
    if digits is None:
        return value
    if _LEADING_ZERO.match(digits):
        raise Unreadable(f"has {cell[:40]!r}, whose leading zero suggests a number cut at a separator. {_FORM}")
    if math.isinf(value) or (value == 0 and digits.strip("0.")):
        raise Unreadable(f"has {cell[:40]!r}, which is outside float64's range. Rescale the matrix")
    return value


def _check_no_numbered_header(path: Path, separator: str | None, values: NDArray[Any]) -> None:
    """pandas heads unnamed columns with their numbers. Two columns, or a matrix of integers, often start so anyway."""
    number, line, _ = next(_rows(path))
    is_numbered = line.rstrip().split(separator) == list(map(str, range(values.shape[1])))
    if is_numbered and values.shape[1] > 2 and (values != np.floor(values)).any():
        raise Unreadable(
            f"line {number} counts 0, 1, 2 like a header of column numbers. Remove it, or write 0.0 if it is a row"
        )
