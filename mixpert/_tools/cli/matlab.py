"""The numeric variables of MATLAB files.

SciPy's reader trusts the file: one wrong byte can crash it, or make it drop values. So they are read here, with every
size checked. Versions 5 to 7 are a tree of *elements*, each a type, a size and that many bytes.
"""

import functools
import math
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.io
from numpy.typing import NDArray

from . import matlab4
from .sparse import checked_sparse
from .stored import Damaged, Stored, Unreadable, joined

_FILE_HEADER_SIZE = 128
_TAG_SIZE = 8
_BYTE_ORDERS = {b"IM": "<", b"MI": ">"}
_MATRIX, _COMPRESSED = 14, 15
_ELEMENT_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 7: "f4", 9: "f8", 12: "i8", 13: "u8", 16: "u1"}
_NUMERIC_CLASSES = dict(enumerate(("f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), start=6))
_OTHER_CLASSES = {1: "cell", 2: "struct", 3: "object", 4: "char", 16: "function", 17: "opaque"}
_SPARSE_CLASS, _OPAQUE_CLASS = 5, 17
_LOGICAL_FLAG, _COMPLEX_FLAG = 0x200, 0x800
# Holds a variable's flags, shape and name, compressed or not. MATLAB's names have at most 2,048 characters.
_VARIABLE_HEADER_SIZE = 4096


class _Element(NamedTuple):
    type: int
    content: memoryview
    order: str

    def numbers(self) -> NDArray[Any]:
        if self.type not in _ELEMENT_TYPES:
            raise Damaged(f"it has an element of the unknown type {self.type}")
        return np.frombuffer(self.content, self.order + _ELEMENT_TYPES[self.type])


class _Header(NamedTuple):
    name: str
    shape: tuple[int, ...]
    array_class: int
    flags: int
    capacity: int  # of a sparse matrix

    @property
    def parts(self) -> int:
        return 2 if self.flags & _COMPLEX_FLAG else 1


def contents(path: Path) -> dict[str, Stored]:
    version = scipy.io.matlab.matfile_version(path)[0]
    if version == 2:
        raise Unreadable("it is in MATLAB's version 7.3 format. Save it again with -v7")
    file = memoryview(np.memmap(path, mode="r").data)
    variables = dict(matlab4.variables(file) if version == 0 else _variables(file))
    numeric = {name: x for name, x in variables.items() if isinstance(x, Stored)}
    if variables and not numeric:
        found = ", ".join(f"{name!r} is a {kind}" for name, kind in variables.items())
        raise Unreadable(f"{found}. Save the matrix as a variable of its own")
    return numeric


def _variables(file: memoryview) -> Iterator[tuple[str, Stored | str]]:
    """Each variable's name, with the variable if it is numeric, and else with its class."""
    if (order := _BYTE_ORDERS.get(bytes(file[_FILE_HEADER_SIZE - 2 : _FILE_HEADER_SIZE]))) is None:
        raise Damaged("its header names no byte order")
    for variable in _elements(file[_FILE_HEADER_SIZE:], order):
        header = _header(_fields(variable, header_only=True))
        if not header.name:  # MATLAB's own workspace for function handles
            continue
        if header.array_class in _OTHER_CLASSES:
            yield header.name, _OTHER_CLASSES[header.array_class]
        else:
            itemsize = np.dtype(_NUMERIC_CLASSES.get(header.array_class, "f8")).itemsize * header.parts
            yield header.name, Stored(header.shape, itemsize, functools.partial(_load, variable))


def _elements(content: memoryview, order: str) -> Iterator[_Element]:
    while len(content):
        if len(content) < _TAG_SIZE:
            raise Damaged("it ends inside an element's tag")
        kind, size = struct.unpack_from(f"{order}II", content)
        start = _TAG_SIZE
        if kind >> 16:  # up to four bytes may lie in the tag itself
            kind, size, start = kind & 0xFFFF, kind >> 16, _TAG_SIZE // 2
        end = start + size
        if end > (len(content) if start == _TAG_SIZE else _TAG_SIZE):
            raise Damaged("an element runs past the end of what holds it")
        yield _Element(kind, content[start:end], order)
        content = content[end + (0 if kind == _COMPRESSED else -end % _TAG_SIZE) :]


def _fields(variable: _Element, *, header_only: bool = False) -> Iterator[_Element]:
    kind, content, order = variable
    if kind == _COMPRESSED:
        # Only zlib.decompress reaches the checksum.
        inflated = (
            zlib.decompressobj().decompress(content[: 2 * _VARIABLE_HEADER_SIZE], _VARIABLE_HEADER_SIZE)
            if header_only
            else zlib.decompress(content)
        )
        (kind,), content = struct.unpack_from(f"{order}I", inflated), memoryview(inflated)[_TAG_SIZE:]
    if kind != _MATRIX:
        raise Damaged(f"it has an element of type {kind} in place of a variable")
    return _elements(content, order)


def _header(fields: Iterator[_Element]) -> _Header:
    def integers(what: str) -> NDArray[Any]:
        if (field := next(fields, None)) is None or (values := field.numbers()).dtype.kind == "f":
            raise Damaged(f"a variable has no {what}")
        return values

    flags, capacity = integers("flags").tolist()
    if (array_class := flags & 0xFF) not in (*_NUMERIC_CLASSES, *_OTHER_CLASSES, _SPARSE_CLASS):
        raise Damaged(f"a variable is of the unknown class {array_class}")
    shape = () if array_class == _OPAQUE_CLASS else tuple(integers("shape").tolist())
    if min(shape, default=0) < 0:
        raise Damaged(f"a variable has the shape {shape}")
    return _Header(integers("name").tobytes().decode("latin1"), shape, array_class, flags, capacity)


def _load(variable: _Element) -> Any:
    fields = _fields(variable)
    header, arrays = _header(fields), list(fields)
    is_sparse = header.array_class == _SPARSE_CLASS
    if len(arrays) != (expected := header.parts + 2 * is_sparse):
        raise Damaged(f"its flags call for {expected} arrays of indices and values, but it has {len(arrays)}")
    return _sparse(header, *arrays) if is_sparse else _dense(header, *arrays)


def _dense(header: _Header, *parts: _Element) -> NDArray[Any]:
    dtype = np.dtype(_NUMERIC_CLASSES[header.array_class])

    def in_own_class(stored: NDArray[Any]) -> NDArray[Any]:
        """MATLAB stores whole numbers in narrower integers where they fit."""
        if len(stored) != math.prod(header.shape):
            raise Damaged(f"it has {len(stored):,} values for the shape {header.shape}")
        with np.errstate(all="ignore"):
            values = stored.astype(dtype)
        saves_no_room = dtype.kind == "f" and stored.dtype.kind != "f" and stored.itemsize >= dtype.itemsize
        if saves_no_room or not np.array_equal(values, stored, equal_nan=True):
            raise Damaged(f"its class is {dtype}, but its values are {stored.dtype}")
        return values

    return joined(*(in_own_class(part.numbers()) for part in parts)).reshape(header.shape, order="F")


def _sparse(header: _Header, rows: _Element, column_starts: _Element, *parts: _Element) -> Any:
    indices, starts = rows.numbers(), column_starts.numbers()
    # MATLAB tags a logical matrix's bytes as doubles.
    is_bytes = header.flags & _LOGICAL_FLAG and len(parts[0].content) == len(indices)
    values = [np.frombuffer(part.content, np.uint8) != 0 if is_bytes else part.numbers() for part in parts]
    if any(len(x) not in (starts[-1], header.capacity) for x in (indices, *values)):
        raise Damaged(f"it counts {starts[-1]:,} entries, but has {len(indices):,} rows and {len(values[0]):,} values")
    # Its values are doubles, which SciPy may store as integers. A double's own bits would read as a huge one.
    if any(x.dtype.kind != "f" and (np.abs(x.astype(np.float64)) > 2**53).any() for x in values):
        raise Damaged("its sparse matrix of doubles holds integers past 2**53")
    return checked_sparse("csc", header.shape, {"data": joined(*values), "indices": indices, "indptr": starts})
