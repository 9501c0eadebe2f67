"""Text files, plain or gzipped."""

import contextlib
import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from .stored import Unreadable

BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"


@contextlib.contextmanager
def opened_as_text(path: Path, errors: str = "replace") -> Iterator[TextIO]:
    """Open a file as UTF-8, or as UTF-16 after its byte order mark. Other encodings spoil only text, not numbers."""
    import webencodings

    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rb") as file:
        _, encoding = webencodings.decode(file.peek(3), "utf-8")
        yield io.TextIOWrapper(file, encoding.name, errors)


def numbered_lines(path: Path, longest: int) -> Iterator[tuple[int, str]]:
    with opened_as_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(longest), ""), start=1):
            if len(line) == longest:
                raise Unreadable(f"line {number} has over {longest:,} characters. Save the matrix as .npy")
            if "\0" in line:
                raise Unreadable(
                    f"line {number} has zero bytes: it is damaged or in another encoding. Save it as UTF-8"
                )
            yield number, line.removeprefix(BYTE_ORDER_MARK).removesuffix("\n")
