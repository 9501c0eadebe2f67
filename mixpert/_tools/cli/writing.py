"""Plain and wide arrays as text, and in the format that a file's ending names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...wide._number import MultiWord
from ...wide._text import formatter
from .delimited import SEPARATORS


def check_format(path: Path, digits: int | None) -> None:
    endings = [*SEPARATORS, *[".npy"] * (digits is None)]
    if path.suffix.lower() not in endings:
        reason = " With --digits only text holds them all." * (digits is not None)
        raise ValueError(f"Cannot write {path}: the name must end in one of {', '.join(endings)}.{reason}")


def rows_of_text(x: Any, digits: int | None) -> Iterator[list[str]]:
    """A vector is one column. Plain floats get the fewest digits that read back exactly as float64."""
    words = [np.asarray(word).reshape(len(x), -1) for word in (x.words if isinstance(x, MultiWord) else [x])]
    if digits is None:
        return ([repr(value).strip("()") for value in row.tolist()] for row in words[0])
    indices, text = np.arange(words[0].size).reshape(words[0].shape), formatter(words, f".{digits - 1}e")
    return (list(map(text, row)) for row in indices)


def write_array(file: BinaryIO, path: Path, x: Any, digits: int | None) -> None:
    if path.suffix.lower() == ".npy":
        np.save(file, np.asarray(x))
    else:
        separator = SEPARATORS[path.suffix.lower()] or " "
        file.writelines(f"{separator.join(row)}\n".encode() for row in rows_of_text(x, digits))
