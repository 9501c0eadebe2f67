"""How long work says where it is."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], object]
"""Takes what is being done, and the fraction finished."""


def silent(activity: str, fraction: float) -> None:
    pass


@contextlib.contextmanager
def shown_progress() -> Iterator[Progress]:
    """On standard error: a bar on a terminal, and in a log a line for each new activity."""
    from rich import progress
    from rich.console import Console

    console, seen = Console(stderr=True), set()
    columns = (
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    # No thread redraws the bar, since it would disturb the timings.
    bar = progress.Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_interactive or console.is_jupyter),
    )
    task = bar.add_task("", total=1)

    def show(activity: str, fraction: float) -> None:
        # The task never finishes, since that would stop its clock between two stages.
        bar.update(task, description=activity, completed=min(fraction, 0.999), refresh=True)
        if bar.disable and activity not in seen:
            seen.add(activity)
            print(activity, file=sys.stderr, flush=True)

    with contextlib.nullcontext() if bar.disable else bar:
        yield show
