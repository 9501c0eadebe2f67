"""What the reader of each format is asked, and what it gives back: arrays or faults."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

DECIMAL_BYTES = 128  # counted against the memory limit for each value that keeps its decimal digits


class FileRequest(NamedTuple):
    path: Path
    name: str | None
    memory_limit: int
    keeps_digits: bool = False  # then text gives objects with its decimal values, and not the nearest floats
    has_header: bool | None = None  # None unless the user has said
    has_index: bool | None = None


class UnreadArray(NamedTuple):
    """An array of which only the header has been read."""

    shape: tuple[int, ...]
    itemsize: int
    load: Callable[[], Any]
    note: str = ""  # tells the user what is skipped


class Unreadable(ValueError):
    """A fault in a file whose cause is known."""


class Damaged(Unreadable):
    """A file that contradicts itself."""

    def __init__(self, fault: str) -> None:
        super().__init__(f"{fault}, so it is damaged or truncated. Save or copy it again")
