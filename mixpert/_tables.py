"""Plain-text tables that fit the terminal."""

import io
import shutil
from collections.abc import Container, Iterable, Mapping, Sequence

_WIDTH_WITH_NO_TERMINAL = 120


def line_width() -> int:
    return shutil.get_terminal_size((_WIDTH_WITH_NO_TERMINAL, 0)).columns


def grid(header: Sequence[str], rows: Iterable[Sequence[str]], figures: Container[int] = ()) -> str:
    """The columns numbered in `figures` are set to the right. A cell that is too wide goes on in the next line."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(x, overflow="fold", justify="right" if i in figures else "left") for i, x in enumerate(header))
    laid_out = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        laid_out.add_row(*row)
    text = io.StringIO()
    plain = Console(file=text, width=line_width(), color_system=None, markup=False, emoji=False, force_jupyter=False)
    plain.print(laid_out)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


def table(records: Sequence[Mapping[str, str]]) -> str:
    """Columns that are empty in every record are left out."""
    header = [name for name in records[0] if any(record[name] for record in records)]
    return grid(header, ([record[name] for name in header] for record in records))
