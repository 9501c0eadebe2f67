"""Records as plain-text tables that fit the terminal."""

import io
import shutil
from collections.abc import Mapping, Sequence

_WIDTH_WITH_NO_TERMINAL = 120


def table(rows: Sequence[Mapping[str, str]]) -> str:
    """Columns that are empty in every row are left out. A cell that is too wide goes on in the next line."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    grid = Table(*(Column(header, overflow="fold") for header in headers), box=None, pad_edge=False)
    for row in rows:
        grid.add_row(*(Text(row[header]) for header in headers))
    text, width = io.StringIO(), shutil.get_terminal_size((_WIDTH_WITH_NO_TERMINAL, 0)).columns
    Console(file=text, width=width, color_system=None, force_jupyter=False).print(grid)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
