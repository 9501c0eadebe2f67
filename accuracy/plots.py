"""A report's three plots: error against products, error against spread, and a heat map of the error."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .bounds import BoundMap
from .diagnosis import Diagnosis
from .tables import label, number, short_name

_SCHEME_COLOURS = {"Limbs": "#0072b2", "Residues": "#d55e00"}
_OURS, _NATIVE = "#009e73", "#666666"


class Plot(NamedTuple):
    caption: str
    figure: Figure


def _new(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(8.5, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=x_label, ylabel=y_label, yscale="log")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.25)
    return figure, axes


def _shown(errors: Iterable[float | None]) -> Any:
    """A logarithmic axis has no place for an exact result or an infinite error."""
    values = np.array(list(errors), float)
    return np.where(np.isfinite(values) & (values > 0), values, np.nan)


def _against_products(
    y_label: str, names: Sequence[str], products: Sequence[Any], series: dict[str, Sequence[float | None]]
) -> tuple[Figure, Axes]:
    figure, axes = _new("INT8 products", y_label)
    for scheme, colour in _SCHEME_COLOURS.items():
        own = [name.startswith(scheme) for name in names]
        for (what, errors), style in zip(series.items(), ("_--", "o-", ".:"), strict=False) if any(own) else ():
            axes.plot(np.array(products)[own], _shown(errors)[own], style, color=colour, label=f"{scheme}, {what}")
    return figure, axes


def _finished(caption: str, figure: Figure) -> Plot:
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return Plot(caption, figure)


def map_plots(found: BoundMap) -> list[Plot]:
    fixed = [row for row in found.rows if row.kind == "fixed"]
    series: dict[str, Sequence[float | None]] = {
        "bound": [row.bound for row in fixed],
        "worst found": [row.search.normwise for row in fixed],
    }
    by_products, _ = _against_products("normwise error", [x.name for x in fixed], [x.products for x in fixed], series)

    by_spread, axes = _new(
        "e, where column k of a is scaled by up to $2^{\\pm e}$ and row k of b by the inverse", "entrywise error"
    )
    best = {row.name.split("(")[0]: row for row in fixed}
    others = [(_OURS if row.kind == "automatic" else _NATIVE, row) for row in found.rows if row.kind != "fixed"]
    for colour, row in (*((_SCHEME_COLOURS[scheme], row) for scheme, row in best.items()), *others):
        errors = row.grades.errors_by_spread
        axes.plot(list(errors), _shown(errors.values()), "o-", color=colour, label=label(row))

    heat = Figure(figsize=(8.5, 1 + 0.28 * len(found.rows)), layout="constrained")
    axes = heat.subplots()
    typical = np.array([list(row.grades.typical.values()) for row in found.rows])
    norm = _norm([typical])
    heat.colorbar(axes.imshow(typical, norm=norm, aspect="auto"), label="relative Frobenius error")
    axes.set_xticks(range(typical.shape[1]), [f"phi {phi:g}" for phi in found.rows[0].grades.typical])
    axes.set_yticks(range(len(typical)), [label(row) for row in found.rows])
    for (y, x), error in np.ndenumerate(typical):
        colour = "black" if error > np.sqrt(norm.vmin * norm.vmax) else "white"  # type: ignore[operator]
        axes.text(x, y, number(error), ha="center", va="center", fontsize="small", color=colour)
    return [
        _finished(
            "Error against products: each configuration's bound, and the worst that the search found.", by_products
        ),
        _finished("Error against spread, for features in different units.", by_spread),
        Plot("Heat map of the typical error on (rand - 0.5) * exp(phi * randn).", heat),
    ]


def diagnosis_plots(found: Diagnosis) -> list[Plot]:
    results = found.configs
    series: dict[str, Sequence[float | None]] = {
        "proven": [x.proven for x in results],
        "measured": [x.errors.entrywise for x in results],
    }
    names, products = [str(x.config) for x in results], [x.total_products for x in results]
    by_products, axes = _against_products("entrywise error", names, products, series)
    axes.axhline(found.tol, color="black", linewidth=1, label="tol")
    axes.plot(
        found.explanation.products, _shown([found.errors.entrywise]), "*", ms=12, color=_OURS, label="mixpert.matmul"
    )

    by_spread, axes = _new("span of the row of a, in bits", "largest entrywise error in the row")
    axes.axhline(found.tol, color="black", linewidth=1, label="tol")
    heat = Figure(figsize=(8.5, 4.2), layout="constrained")
    panels = heat.subplots(1, len(found.entry_errors), sharey=True, squeeze=False)[0]
    norm, colours = _norm(list(found.entry_errors.values())), colormaps["viridis"].with_extremes(bad="#eeeeee")
    kind = "" if found.checked_entries == found.entries else "sampled "
    for index, ((name, errors), panel) in enumerate(zip(found.entry_errors.items(), panels, strict=True)):
        colour = _NATIVE if index else _OURS
        axes.plot(found.row_spans, _shown(errors.max(1)), ".", alpha=0.6, color=colour, label=short_name(name))
        image = panel.imshow(_shown(errors), norm=norm, cmap=colours, aspect="auto", interpolation="nearest")
        panel.set(title=short_name(name), xlabel=f"{kind}column", ylabel="" if index else f"{kind}row")
    heat.colorbar(image, ax=list(panels), label="error over |a| @ |b|")
    return [
        _finished(
            "Error against products, with those of the proof. Exact results and missing bounds are left out.",
            by_products,
        ),
        _finished("Error against spread, a point for each checked row that is not exact.", by_spread),
        Plot("Heat map of each checked entry's error. Exact entries are grey.", heat),
    ]


def _norm(arrays: Sequence[Any]) -> LogNorm:
    """The smallest errors are luck, and would stretch the scale."""
    errors = _shown(np.concatenate([x.ravel() for x in arrays]))
    errors = errors[~np.isnan(errors)]
    return LogNorm(np.quantile(errors, 0.02) / 2, errors.max()) if len(errors) else LogNorm(1e-18, 1)
