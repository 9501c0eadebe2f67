"""Sparse matrices from a file's arrays. SciPy's compiled code trusts every index, so all are checked first."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from .stored import Damaged, Unreadable

_COMPRESSED = {"csr": scipy.sparse.csr_array, "csc": scipy.sparse.csc_array, "bsr": scipy.sparse.bsr_array}


def checked_sparse(layout: str, shape: tuple[int, ...], arrays: Mapping[str, NDArray[Any]]) -> Any:
    """Check and build a sparse matrix. `layout` and the names of `arrays` are those of `scipy.sparse.save_npz`."""

    def integers(name: str) -> NDArray[Any]:
        if name not in arrays or (values := np.asarray(arrays[name])).dtype.kind not in "iu":
            raise Damaged(f"its {layout} matrix has no integer array {name!r}")
        return values

    values = arrays["data"].astype(arrays["data"].dtype.newbyteorder("="), copy=False)
    if layout in _COMPRESSED:
        return _compressed(layout, shape, values, integers("indices"), integers("indptr"))
    if layout == "coo":
        coordinates = tuple(integers("coords")) if "coords" in arrays else (integers("row"), integers("col"))
        for indices, size in zip(coordinates, shape, strict=True):
            _check_range(indices, 0, size - 1)
        return scipy.sparse.coo_array((values, coordinates), shape=shape)
    if layout == "dia":
        _check_range(integers("offsets"), -shape[0], shape[1])
        return scipy.sparse.dia_array((values, integers("offsets")), shape=shape)
    raise Unreadable(f"its sparse format is {layout!r}. Save it as csr, csc, bsr, coo or dia")


def _compressed(
    layout: str, shape: tuple[int, ...], values: NDArray[Any], indices: NDArray[Any], starts: NDArray[Any]
) -> Any:
    # SciPy's own full check skips this when the last start is 0.
    if starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise Damaged("its sparse index pointers do not rise from 0")
    count = int(starts[-1])
    # Spare room is allowed, but SciPy would drop any value in it.
    if count > min(len(indices), len(values)) or values[count:].any():
        raise Damaged(f"its sparse index pointers count {count:,} entries, but it holds {len(values):,}")
    size = shape[0 if layout == "csc" else -1]
    if layout == "bsr":
        _, height, width = values.shape
        if shape[0] % height or size % width:
            raise Damaged(f"its blocks of {height} x {width} do not tile its shape")
        size //= width
    _check_range(indices[:count], 0, size - 1)
    return _COMPRESSED[layout]((values[:count], indices[:count], starts), shape=shape)


def _check_range(indices: NDArray[Any], lowest: int, highest: int) -> None:
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not lowest <= index <= highest:
            raise Damaged(f"it has the sparse index {index:,}, where its shape allows {lowest:,} to {highest:,}")
