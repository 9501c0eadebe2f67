"""What the reader of each format gives back."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Stored(NamedTuple):
    """An array of which only the header has been read."""

    shape: tuple[int, ...]
    itemsize: int
    load: Callable[[], Any]


class Unreadable(ValueError):
    """A fault in a file whose cause is known."""


class Damaged(Unreadable):
    """A file that contradicts itself."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"{fault}, so it is damaged or truncated. Save or copy it again")
