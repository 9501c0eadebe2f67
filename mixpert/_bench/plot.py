"""Speed against error, one panel per comparison."""

from collections.abc import Sequence
from typing import BinaryIO

from matplotlib.figure import Figure

from .methods import BASELINE, CEILING
from .timing import Comparison

_COLUMNS = 2


def save_plot(comparisons: Sequence[Comparison], machine: str, file: BinaryIO, file_format: str) -> None:
    columns = min(_COLUMNS, len(comparisons))
    rows = -(-len(comparisons) // columns)
    figure = Figure(figsize=(6.5 * columns, 4.5 * rows), layout="constrained")
    figure.suptitle(f"{machine}\nmixpert is in blue, and its peers in grey. Up and to the left is better.")
    for index, comparison in enumerate(comparisons):
        axes = figure.add_subplot(rows, columns, index + 1)
        points = sorted((x for x in comparison.timings if x.error), key=lambda x: x.speedup)
        for rank, timing in enumerate(points):
            colour = "tab:blue" if timing.config else "tab:gray"
            axes.scatter(timing.error or 0, timing.speedup, color=colour)
            # Neighbours in speed take opposite sides, so that their labels do not collide.
            side = 1 if rank % 2 else -1
            position = (timing.error or 0, timing.speedup)
            axes.annotate(
                timing.method,
                position,
                (6 * side, 0),
                textcoords="offset points",
                color=colour,
                ha="left" if side > 0 else "right",
                va="center",
            )
        ceiling = next(x.speedup for x in comparison.timings if x.method == CEILING)
        axes.axhline(ceiling, color="black", linestyle=":", label="one bare INT8 product")
        axes.set(xscale="log", yscale="log", xlabel="largest error over |a| @ |b|", ylabel=f'speed over "{BASELINE}"')
        axes.set_title(comparison.title)
        axes.margins(0.2, 0.1)
        axes.legend(loc="lower right")
    figure.savefig(file, format=file_format)
