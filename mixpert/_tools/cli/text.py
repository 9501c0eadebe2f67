"""Text files, plain or gzipped."""

import contextlib
import gzip
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .stored import Unreadable


@contextlib.contextmanager
def opened(path: Path, errors: str = "replace") -> Iterator[TextIO]:
    """As UTF-8, 16 or 32. Numbers are ASCII, so in any other encoding only words are spoilt."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        yield io.TextIOWrapper(file, json.detect_encoding(file.peek(4)), errors)


def numbered_lines(path: Path, longest: int) -> Iterator[tuple[int, str]]:
    with opened(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(longest), ""), start=1):
            if len(line) == longest:
                raise Unreadable(f"line {number} has over {longest:,} characters. Save the matrix as .npy")
            yield number, line.removesuffix("\n")
