"""Matrix Market files, through SciPy's reader.

That reader stops at the first character that is no part of a number, so it takes 2.5D-01 for 2.5 and 0,25 for 0. Every
line is therefore checked before it gets there.
"""

import decimal
import gzip
import io
import itertools
import re
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from numpy.typing import NDArray

from .stored import Unreadable

_LONGEST_LINE = 2**16
_REAL = r"-?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)"
_VALUES = {
    "real": ([_REAL], "one number"),
    "double": ([_REAL], "one number"),
    "integer": ([r"-?\d+(?:\.0*)?"], "one integer"),
    "unsigned-integer": ([r"\d+(?:\.0*)?"], "one integer"),
    "complex": ([_REAL, _REAL], "two numbers"),
    "pattern": ([], "no value"),
}
# The factors of each part in an entry's mirror image.
_MIRRORED = {"general": (0, 0), "symmetric": (1, 1), "skew-symmetric": (-1, -1), "hermitian": (1, -1)}
_KEPT_DIGITS = 100  # far more than four words hold


class Header(NamedTuple):
    rows: int
    columns: int
    entries: int
    layout: str
    field: str
    symmetry: str

    @property
    def lines(self) -> int:
        """A dense file with a symmetry holds one triangle."""
        if self.layout == "coordinate" or self.symmetry == "general":
            return self.entries
        return self.rows * (self.rows + (-1 if self.symmetry == "skew-symmetric" else 1)) // 2


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered, with single spaces, and without the blank ones and the comments."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), start=1):
            if len(line) == _LONGEST_LINE:
                raise Unreadable(f"line {number} has over {_LONGEST_LINE:,} characters")
            words = line.split()
            if words and (not words[0].startswith("%") or words[0].lower().endswith("%matrixmarket")):
                yield number, " ".join(words)


def read_header(path: Path) -> Header:
    banner, size, *_ = *(line for _, line in itertools.islice(_lines(path), 2)), "", ""
    if not banner.startswith("%"):
        raise Unreadable(
            f"it starts with {banner[:40]!r}, not a banner such as '%%MatrixMarket matrix coordinate real general'"
        )
    if not re.fullmatch(r"\d+ \d+( \d+)?", size):
        raise Unreadable(f"the banner is followed by {size[:40]!r}, not by the matrix's size")
    header = Header(*scipy.io.mminfo(io.StringIO(f"%%MatrixMarket {banner.partition(' ')[2]}\n{size}\n")))
    shape = f"{header.rows} x {header.columns}"
    if header.layout == "array" and 0 in (header.rows, header.columns):  # SciPy's reader would divide by zero
        raise Unreadable(f"its size is {shape}, so it holds no values. Correct the size")
    if header.symmetry != "general" and header.rows != header.columns:
        raise Unreadable(f"it is marked {header.symmetry} but is {shape}. Correct the size, or mark it general")
    return header


def _cleaned(line: str) -> str:
    """Fortran writes exponents with a D, and may write a plus sign."""
    return f" {line.lower()}".replace("d", "e").replace(" +", " ")[1:]


def read_digits(path: Path, header: Header) -> NDArray[np.object_]:
    """Decimals, or for a complex file strings. SciPy's reader checks the file, but gives only floats."""
    read(path, header._replace(field="real") if "integer" in header.field else header)  # which may pass 64 bits
    entries = [_cleaned(line).split() for _, line in itertools.islice(_lines(path), 2, None)]
    parts = np.full((2, header.rows, header.columns), Decimal(0))
    if header.layout == "array":
        below = {"general": -header.columns, "skew-symmetric": 1}.get(header.symmetry, 0)
        places = zip(*np.triu_indices(header.columns, below, header.rows), strict=True)
        entries = [
            [str(row + 1), str(column + 1), *values] for (column, row), values in zip(places, entries, strict=True)
        ]
    with decimal.localcontext(decimal.Context(_KEPT_DIGITS, traps=[])):
        for row, column, *values in entries:
            i, j = int(row) - 1, int(column) - 1
            for part, value, sign in zip(parts, values or ["1"], _MIRRORED[header.symmetry], strict=False):
                if Decimal(value) and not float(value):
                    raise Unreadable(f"it holds {value[:40]}, which is too small for float64. Rescale the matrix")
                part[i, j] += Decimal(value)
                if sign and i != j:
                    part[j, i] += sign * Decimal(value)
    return np.asarray(np.vectorize("{}{:+}j".format, [object])(*parts) if header.field == "complex" else parts[0])


def read(path: Path, header: Header) -> Any:
    is_sparse = header.layout == "coordinate"
    values, expected = _VALUES[header.field]
    entry = re.compile(" ".join([r"\d+"] * (2 * is_sparse) + values), re.ASCII)
    text = io.BytesIO()
    text.write(f"%%MatrixMarket matrix {' '.join(header[3:])}\n".encode())
    text.write(f"{header.rows} {header.columns} {header.entries if is_sparse else ''}\n".encode())
    count, written, spells_infinity = 0, 2, False
    for count, (number, line) in enumerate(itertools.islice(_lines(path), 2, None), start=1):
        cleaned = _cleaned(line)
        if not entry.fullmatch(cleaned):
            raise Unreadable(
                f"line {number} is {line[:60]!r}, where a {header.field} file has "
                f"{'a row, a column and ' * is_sparse}{expected}"
            )
        if count > header.lines:
            raise Unreadable(f"line {number} is past the {header.lines:,} entries that the header promises")
        # Blank lines keep SciPy's line numbers true.
        text.write(b"\n" * (number - written - 1) + cleaned.encode() + b"\n")
        written, spells_infinity = number, spells_infinity or "inf" in cleaned
    if count < header.lines:
        raise Unreadable(f"it is truncated, with {count:,} of the {header.lines:,} entries that its header promises")
    text.seek(0)
    matrix = scipy.io.mmread(text, spmatrix=False)
    if not spells_infinity and np.isinf(matrix.data if is_sparse else matrix).any():
        raise Unreadable("it holds a number too large for float64")
    if is_sparse and header.symmetry != "general":
        _check_one_triangle(matrix, header)
    return matrix


def _check_one_triangle(matrix: Any, header: Header) -> None:
    """SciPy appends the mirror images to the file's own entries, and would add an entry that is in both to itself."""
    rows, columns = (x[: header.entries].astype(np.int64) for x in matrix.coords)
    below, above = (i[i > j] * header.rows + j[i > j] for i, j in ((rows, columns), (columns, rows)))
    if len(both := np.intersect1d(below, above)):
        i, j = (int(x) + 1 for x in divmod(both[0], header.rows))
        raise Unreadable(
            f"it is marked {header.symmetry} but lists both ({i}, {j}) and ({j}, {i}). "
            "Keep one triangle, or mark it general"
        )
