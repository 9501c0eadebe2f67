"""Plain and wide arrays as text, and in the format that a file's ending names."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import jax.numpy as jnp
import numpy as np

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " "}


def check_format(path: Path, digits: int | None = None, shape: tuple[int, ...] = ()) -> None:
    endings = [*_SEPARATORS, ".mtx", *[".npy"] * (digits is None)]
    if path.suffix.lower() not in endings:
        reason = " With --digits only text holds them all." * (digits is not None)
        raise ValueError(f"Cannot write {path}: the name must end in one of {', '.join(endings)}.{reason}")
    if path.suffix.lower() != ".npy" and (len(shape) > 2 or 0 in shape):
        raise ValueError(f"Cannot write {path}: text cannot hold the shape {shape}. End the name in .npy.")


def _parts(x: Any, digits: int | None) -> Iterator[list[list[str]]]:
    """Yield each row as the texts of its values' real parts and any imaginary ones. A vector is one column.

    Plain floats get the fewest digits that read back exactly as float64.
    """
    if digits is not None:
        texts = x.texts(digits)
        return (row.tolist() for row in texts.reshape(len(texts), -1, texts.shape[-1]))
    values = np.asarray(x).reshape(*x.shape[:1] or (1,), -1)
    parts = np.stack([values.real, values.imag], -1) if np.iscomplexobj(values) else values[..., None]
    return ([list(map(repr, value)) for value in row.tolist()] for row in parts)


def rows_of_text(x: Any, digits: int | None) -> Iterator[list[str]]:
    """Yield each row as one text for each value. If `digits` is given, `x` is a `Bounded`."""
    for row in _parts(x, digits):
        yield [real + "".join(f"{'+' * (y[0] != '-')}{y}j" for y in imaginary) for real, *imaginary in row]


def write_array(file: BinaryIO, path: Path, x: Any, digits: int | None = None) -> None:
    values = x if digits is None else x.values
    check_format(path, digits, values.shape)
    if (suffix := path.suffix.lower()) == ".npy":  # whose header cannot name bfloat16. Float32 holds it exactly
        np.save(file, np.asarray(x, np.float32 if x.dtype == jnp.bfloat16 else None))
        return
    lines = map(_SEPARATORS.get(suffix, " ").join, rows_of_text(x, digits))
    if suffix == ".mtx":
        field, (rows, columns) = "complex" if values.dtype.kind == "c" else "real", [*values.shape, 1, 1][:2]
        file.write(f"%%MatrixMarket matrix array {field} general\n{rows} {columns}\n".encode())
        by_columns = zip(*_parts(x, digits), strict=True) if digits else _parts(np.asarray(x).T, None)
        lines = map(" ".join, itertools.chain.from_iterable(by_columns))
    file.writelines(f"{line}\n".encode() for line in lines)
