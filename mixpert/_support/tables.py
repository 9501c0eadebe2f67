"""Plain-text tables."""

import io
import shutil
from collections.abc import Container, Iterable, Mapping, Sequence

_WIDTH_WITH_NO_TERMINAL = 120
_ANY_WIDTH = 10_000


def line_width() -> int:
    return shutil.get_terminal_size((_WIDTH_WITH_NO_TERMINAL, 0)).columns


def grid(
    header: Sequence[str], rows: Iterable[Sequence[str]], figures: Container[int] = (), width: int = _ANY_WIDTH
) -> str:
    """The columns numbered in `figures` are set to the right. To fit `width`, cells go on in further lines."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(x, overflow="fold", justify="right" if i in figures else "left") for i, x in enumerate(header))
    laid_out = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        laid_out.add_row(*row)
    text = io.StringIO()
    plain = Console(file=text, width=width, color_system=None, markup=False, emoji=False, force_jupyter=False)
    plain.print(laid_out)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def table(records: Sequence[Mapping[str, str]]) -> str:
    """Columns that are empty in every record are left out, and the rest fit the terminal."""
    header = [name for name in records[0] if any(record[name] for record in records)]
    return grid(header, ([record[name] for name in header] for record in records), width=line_width())
