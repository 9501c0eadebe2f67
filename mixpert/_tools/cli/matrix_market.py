"""Matrix Market files. SciPy's reader keeps no decimal digits, and takes 2.5D-01 for 2.5 and 0,25 for 0."""

import decimal
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._support.numerals import DECIMAL, excerpt, respelled
from . import cells
from .stored import DECIMAL_BYTES, FileRequest, Unreadable, UnreadArray
from .text import numbered_lines

_LONGEST_LINE = 2**16
_KEPT_DIGITS = 100  # far more than four words hold
_REAL, _INTEGER = f"({DECIMAL})", r"([-+]?\d+)(?:\.0*)?"
_FIELDS = {
    "real": ([_REAL], float, "one number"),
    "double": ([_REAL], float, "one number"),
    "integer": ([_INTEGER], np.int64, "one integer"),
    "unsigned-integer": ([_INTEGER], np.uint64, "one integer"),
    "complex": ([_REAL, _REAL], float, "two numbers"),
    "pattern": ([], float, "no value"),
}
# The factors of each part in an entry's mirror image.
_MIRRORED = {"general": (0, 0), "symmetric": (1, 1), "skew-symmetric": (-1, -1), "hermitian": (1, -1)}
_BANNER = rf"%%?matrixmarket matrix (coordinate|array) ({'|'.join(_FIELDS)}) ({'|'.join(_MIRRORED)})(?: .*)?"


class _Header(NamedTuple):
    field: str
    symmetry: str
    rows: int
    columns: int
    entries: int | None = None  # of a coordinate file


def contents(request: FileRequest) -> dict[str, UnreadArray]:
    banner, size, *_ = *(line for _, line in itertools.islice(_lines(request), 2)), "", ""
    if not (kind := re.fullmatch(_BANNER, banner.lower())):
        raise Unreadable(
            f"it starts with {banner[:60]!r}, not a banner like '%%MatrixMarket matrix array real general'"
        )
    if not re.fullmatch(r"\d+ \d+" + r" \d+" * (kind[1] == "coordinate"), size):
        raise Unreadable(f"the banner is followed by {size[:40]!r}, not by the matrix's size")
    header = _Header(kind[2], kind[3], *map(int, size.split()))
    shape = header.rows, header.columns
    if header.entries is None and 0 in shape:
        raise Unreadable(f"its size is {shape[0]} x {shape[1]}, so it holds no values. Correct the size")
    if header.symmetry != "general" and header.rows != header.columns:
        raise Unreadable(f"it is marked {header.symmetry} but is {shape[0]} x {shape[1]}. Correct one of the two")
    itemsize = DECIMAL_BYTES if request.keeps_digits else 16 if header.field == "complex" else 8
    return {"": UnreadArray(shape, itemsize, lambda: _read(request, header))}


def _lines(request: FileRequest) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines that are neither blank nor comments, with single spaces."""
    for number, line in numbered_lines(request.path, _LONGEST_LINE):
        words = line.split()
        if words and (not words[0].startswith("%") or words[0].lower().endswith("%matrixmarket")):
            yield number, " ".join(words)


def _entries(request: FileRequest, header: _Header) -> Iterator[tuple[int, int, int, list[str]]]:
    """Yield each entry's line number, row, column and parts.

    A dense file goes down the columns, of a triangle if it is symmetric.
    """
    is_sparse, (parts, _, expected) = header.entries is not None, _FIELDS[header.field]
    below = {"general": -header.columns, "skew-symmetric": 1}.get(header.symmetry, 0)
    places = ((i, j) for j in range(header.columns) for i in range(max(j + below, 0), header.rows))
    dense = header.rows * header.columns if below < 0 else (header.rows - below) * (header.rows - below + 1) // 2
    count, promised = 0, dense if header.entries is None else header.entries
    entry = re.compile(" ".join([r"(\d+)"] * (2 * is_sparse) + parts), re.ASCII)
    for count, (number, line) in enumerate(itertools.islice(_lines(request), 2, None), start=1):
        if not (match := entry.fullmatch(line.lower())):
            form = f"a {header.field} file has {'a row, a column and ' * is_sparse}{expected}"
            raise Unreadable(f"line {number} is {excerpt(line)}, where {form}")
        if count > promised:
            raise Unreadable(f"line {number} is past the {promised:,} entries that the header promises")
        i, j = (int(match[1]) - 1, int(match[2]) - 1) if is_sparse else next(places)
        if not (0 <= i < header.rows and 0 <= j < header.columns):
            raise Unreadable(f"line {number} has the place ({i + 1}, {j + 1}), outside the size. Both count from 1")
        yield number, i, j, [*map(respelled, match.groups()[2 * is_sparse :])] or ["1"]
    if count < promised:
        raise Unreadable(f"it is truncated, with {count:,} of the {promised:,} entries that its header promises")


def _read(request: FileRequest, header: _Header) -> NDArray[Any]:
    dtype = object if request.keeps_digits else _FIELDS[header.field][1]
    convert: Any = cells.exact if request.keeps_digits else cells.checked_float if dtype is float else int
    parts: NDArray[Any] = np.zeros((header.rows, header.columns, 1 + (header.field == "complex")), dtype)
    is_listed = np.zeros(parts.shape[:2], bool)
    with decimal.localcontext(decimal.Context(_KEPT_DIGITS, traps=[])):
        for number, i, j, texts in _entries(request, header):
            if (is_mirrored := i != j and header.symmetry != "general") and is_listed[j, i]:
                both = f"both ({i + 1}, {j + 1}) and ({j + 1}, {i + 1})"
                raise Unreadable(f"it is marked {header.symmetry} but lists {both}. Keep one, or mark it general")
            for part, text in enumerate(texts):
                try:
                    parts[i, j, part] = value = (
                        convert(text) + parts.item(i, j, part) if is_listed[i, j] else convert(text)
                    )
                    if is_mirrored:
                        parts[j, i, part] = _MIRRORED[header.symmetry][part] * value
                except (Unreadable, OverflowError):
                    fault = f"has {excerpt(text)}, which is outside {np.dtype(_FIELDS[header.field][1])}'s range"
                    raise Unreadable(f"line {number} {fault}. Rescale the matrix") from None
            is_listed[i, j] = True
    if header.field != "complex":
        return parts[..., 0]
    if request.keeps_digits:
        return np.asarray(np.frompyfunc("{}{:+}j".format, 2, 1)(parts[..., 0], parts[..., 1]))
    return parts.view(complex)[..., 0]
