"""How long work says where it is."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TypeAlias

Progress: TypeAlias = Callable[[str, float], object]
"""Takes what is being done, and the fraction finished."""


def silent(activity: str, fraction: float) -> None:
    pass


@contextlib.contextmanager
def shown_progress(*, is_in_background: bool = True) -> Iterator[Progress]:
    """On standard error: a bar on a terminal, and in a log a line for each new activity.

    In the background, a thread redraws the bar and keeps other output above it. That would disturb a caller's timings.
    """
    from rich import progress
    from rich.console import Console
    from rich.table import Column

    console, seen = Console(stderr=True), set()
    bar = progress.Progress(
        progress.BarColumn(20),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
        console=console,
        expand=True,
        transient=True,
        auto_refresh=is_in_background,
        redirect_stdout=False,
        redirect_stderr=is_in_background,
        disable=not (console.is_interactive or console.is_jupyter),
    )
    task = bar.add_task("", total=1)

    def show(activity: str, fraction: float) -> None:
        # The task never finishes, since that would stop its clock between two stages.
        bar.update(task, description=activity, completed=min(fraction, 0.999), refresh=not is_in_background)
        if bar.disable and activity not in seen:
            seen.add(activity)
            print(f"{activity} ({fraction:.0%})" if fraction else activity, file=sys.stderr, flush=True)

    with contextlib.nullcontext() if bar.disable else bar:
        yield show


@contextlib.contextmanager
def shown_if_long(seconds: float = 3.0) -> Iterator[Progress]:
    """Nothing shows unless the work takes that long."""
    latest, show, lock = ("", 0.0), silent, threading.Lock()

    def report(activity: str, fraction: float) -> None:
        nonlocal latest
        with lock:
            latest = activity, fraction
            show(*latest)

    def begin() -> None:
        nonlocal show
        show = stack.enter_context(shown_progress())  # type: ignore[assignment]
        report(*latest)

    with contextlib.ExitStack() as stack:
        timer = threading.Timer(seconds, begin)
        timer.start()
        try:
            yield report
        finally:
            timer.cancel()
            timer.join()
