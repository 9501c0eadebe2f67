"""MATLAB's version 4 files: for each variable, five integers, a name and a table of numbers."""

import functools
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .sparse import checked_sparse
from .stored import Damaged, Stored, joined

_HEADER_SIZE = 20
_TYPES = ("f8", "f4", "i4", "i2", "u2", "u1")
_DENSE, _TEXT, _SPARSE = range(3)
# A variable's first integer spells its byte order, number type and kind in decimal digits.
_CODES = {
    struct.pack(f"{order}i", 1000 * machine + 10 * precision + kind): (order, np.dtype(order + name), kind)
    for machine, order in enumerate("<>")
    for precision, name in enumerate(_TYPES)
    for kind in (_DENSE, _TEXT, _SPARSE)
}


def variables(file: memoryview) -> Iterator[tuple[str, Stored | str]]:
    """Each variable's name, with the variable if it is numeric, and else with its class."""
    while len(file):
        if len(file) < _HEADER_SIZE or bytes(file[:4]) not in _CODES:
            raise Damaged("a variable has no valid header")
        order, dtype, kind = _CODES[bytes(file[:4])]
        _, rows, columns, is_complex, name_size = struct.unpack_from(f"{order}5I", file)
        start, parts = _HEADER_SIZE + name_size, 1 + is_complex
        end = start + parts * rows * columns * dtype.itemsize
        if is_complex > 1 or end > len(file):
            raise Damaged("a variable runs past its end")
        name = bytes(file[_HEADER_SIZE:start]).rstrip(b"\0").decode("latin1")
        tables = np.frombuffer(file[start:end], dtype).reshape(parts, columns, rows).transpose(0, 2, 1)
        yield name, "char" if kind == _TEXT else _sparse(tables[0]) if kind == _SPARSE else _dense(tables)
        file = file[end:]


def _dense(tables: NDArray[Any]) -> Stored:
    return Stored(tables.shape[1:], 8 * len(tables), functools.partial(_values, tables))


def _sparse(table: NDArray[Any]) -> Stored:
    """Each line is a row and a column, counted from 1, and a value's parts. The last line is the shape."""
    with np.errstate(invalid="ignore"):
        positions = table[:, :2].astype(np.int64)
        is_whole = np.array_equal(positions, table[:, :2]) and (positions >= 0).all()
    if table.shape[1] not in (3, 4) or not len(table) or not is_whole or table[-1, 2:].any():
        raise Damaged("a sparse variable is no list of positions and values")
    shape, parts = tuple(positions[-1].tolist()), table[:-1, 2:].T

    def load() -> Any:
        return checked_sparse("coo", shape, {"coords": positions[:-1].T - 1, "data": _values(parts)})

    return Stored(shape, 8 * len(parts), load)


def _values(parts: NDArray[Any]) -> NDArray[Any]:
    is_single = parts.dtype.name == "float32"
    return joined(*parts.astype(np.float32 if is_single else np.float64))
