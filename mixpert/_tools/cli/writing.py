"""Plain and wide arrays as text, and in the format that a file's ending names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

from ...wide._number import MultiWord
from ...wide._text import formatter

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}


def check_format(path: Path, digits: int | None = None, shape: tuple[int, ...] = ()) -> None:
    endings = [*_SEPARATORS, ".mtx", *[".npy"] * (digits is None)]
    if path.suffix.lower() not in endings:
        reason = " With --digits only text holds them all." * (digits is not None)
        raise ValueError(f"Cannot write {path}: the name must end in one of {', '.join(endings)}.{reason}")
    if path.suffix.lower() != ".npy" and (len(shape) > 2 or 0 in shape):
        raise ValueError(f"Cannot write {path}: text cannot hold the shape {shape}. End the name in .npy.")


def _words(x: Any) -> list[Any]:
    """As matrices, of which a vector is one column."""
    return [
        np.asarray(word).reshape(*x.shape[:1] or (1,), -1) for word in (x.words if isinstance(x, MultiWord) else [x])
    ]


def _texts(words: list[Any], digits: int | None) -> Iterator[list[str]]:
    if digits is None:
        return ([repr(value).strip("()") for value in row.tolist()] for row in words[0])
    indices, text = np.arange(words[0].size).reshape(words[0].shape), formatter(words, f".{digits - 1}e")
    return (list(map(text, row)) for row in indices)


def rows_of_text(x: Any, digits: int | None) -> Iterator[list[str]]:
    """Plain floats get the fewest digits that read back exactly as float64."""
    return _texts(_words(x), digits)


def write_array(file: BinaryIO, path: Path, x: Any, digits: int | None = None) -> None:
    check_format(path, digits, x.shape)
    if (suffix := path.suffix.lower()) == ".npy":  # whose header cannot name bfloat16. Float32 holds it exactly
        np.save(file, np.asarray(x, np.float32 if x.dtype == jnp.bfloat16 else None))
        return
    words = _words(x)
    if suffix == ".mtx":
        field, (rows, columns) = "complex" if np.iscomplexobj(words[0]) else "real", words[0].shape
        file.write(f"%%MatrixMarket matrix array {field} general\n{rows} {columns}\n".encode())
        words = [word.T.reshape(-1, 1).copy().view(word.real.dtype) for word in words]  # a line for each value
    file.writelines(f"{_SEPARATORS.get(suffix, ' ').join(row)}\n".encode() for row in _texts(words, digits))
