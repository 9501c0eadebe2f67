"""Speed against error, one panel per comparison."""

from collections.abc import Sequence
from typing import BinaryIO

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from .methods import BASELINE, CEILING
from .timing import CaseTimings

_COLUMNS = 2


def save_plot(comparisons: Sequence[CaseTimings], machine: str, file: BinaryIO, file_format: str) -> None:
    columns = min(_COLUMNS, len(comparisons))
    rows = -(-len(comparisons) // columns)
    figure = Figure(figsize=(7.5 * columns, 4.5 * rows), layout="constrained")
    figure.suptitle(f"{machine}\nmixpert is in blue, and its peers in grey. Up and to the left is better.")
    for index, comparison in enumerate(comparisons):
        axes = figure.add_subplot(rows, columns, index + 1)
        points = sorted((x for x in comparison.timings if x.error), key=lambda x: x.speedup)
        for rank, timing in enumerate(points):
            colour = "tab:blue" if timing.config else "tab:gray"
            position = (timing.error or 0, timing.speedup)
            axes.scatter(*position, color=colour)
            # Points can all but coincide, so the labels stand in a column beside the plot, in the order of speed.
            line = {"arrowstyle": "-", "color": colour, "alpha": 0.3, "relpos": (0, 0.5)}
            place = (1.03, (rank + 0.5) / (len(points) + 1))
            axes.annotate(
                timing.method, position, place, textcoords="axes fraction", arrowprops=line, color=colour, va="center"
            )
        ceiling = next(x.speedup for x in comparison.timings if x.method == CEILING)
        axes.axhline(ceiling, color="black", linestyle=":", label="one bare INT8 product")
        axes.set(xscale="log", yscale="log", xlabel="largest error over |a| @ |b|", ylabel=f'speed over "{BASELINE}"')
        axes.set_title(comparison.title)
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.yaxis.set_major_formatter("{x:g}")
        axes.margins(0.05, 0.1)
        axes.legend(loc="upper left", bbox_to_anchor=(0, 0.9))
    figure.savefig(file, format=file_format)
