"""What the reader of each format gives back: arrays or faults."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Stored(NamedTuple):
    """An array of which only the header has been read."""

    shape: tuple[int, ...]
    itemsize: int
    load: Callable[[], Any]
    load_digits: Callable[[], NDArray[np.object_]] | None = None  # of text, as objects that `wide.asarray` takes


def joined(real: NDArray[Any], imaginary: NDArray[Any] | None = None) -> NDArray[Any]:
    """The values of a file that stores their parts apart."""
    if imaginary is None:
        return real
    values = real.astype(np.complex64 if real.dtype == np.float32 else np.complex128)
    values.imag = imaginary  # multiplying by 1j would turn an infinite part into NaN
    return values


class Unreadable(ValueError):
    """A fault in a file whose cause is known."""


class Damaged(Unreadable):
    """A file that contradicts itself."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"{fault}, so it is damaged or truncated. Save or copy it again")
