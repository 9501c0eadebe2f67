"""What a user's own two matrices need."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from .. import Explanation, explain, matmul
from .._engines.schemes import Config
from .._jax.operands import check_shapes
from .._options import Options
from .._proof.configs import check_config, choose_configs
from .._proof.overlap import PROOF_PRODUCTS
from .progress import Progress, in_threads, silent
from .reference import Errors, Floats, Reference, is_violation
from .subjects import call_text, keeping, native_subjects, problem_of, refuse_exact_way
from .survey import Judged, Survey

_LINES_EXPLAINED = 10


@dataclass(frozen=True)
class DynamicRange:
    """Of the finite, nonzero magnitudes. A line's span is `log2(largest / smallest)`: rows for a, columns for b."""

    shape: tuple[int, ...]
    smallest: float
    largest: float
    median_span: float
    widest_span: float
    zeros: int
    subnormal: int
    non_finite: int


@dataclass(frozen=True)
class ConfigResult:
    """Under `config=` with `tol`, on the careful way.

    Attributes:
        products: The INT8 products, without the careful way's two for its proof.
        total_products: With those two, as `Explanation.products` counts them.
        proven: The entrywise bound over all finite entries, or None if it is not under 1.
        provable_share: The fraction of entries that it proves within `tol`.
        errors: Those of INT8 alone, before any fallback.
    """

    config: Config
    products: int
    proven: float | None
    provable_share: float
    errors: Errors
    violated: bool
    total_products: int = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "total_products", self.products + PROOF_PRODUCTS)


@dataclass(frozen=True)
class LostLine:
    """A row or column that INT8 cannot serve.

    Its `overlap` is the least nonzero `|a| @ |b|` over `norm2(row) * norm2(column)`, met at the line `against`.
    """

    side: Literal["row", "column"]
    index: int
    cause: Literal["non-finite", "overlap"]
    span: float
    overlap: float | None = None
    against: int | None = None


@dataclass(frozen=True)
class Diagnosis:
    """`lost_rows` and `lost_columns` caused the fallback, and `lost_lines` explains the worst of them.

    `ladder` is what the careful way chooses from.
    """

    dtype: str
    tol: float
    seed: int
    device: str
    a: DynamicRange
    b: DynamicRange
    checked_entries: int
    entries: int
    configs: tuple[ConfigResult, ...]
    explanation: Explanation
    errors: Errors
    native_errors: dict[str, Errors]
    call: str
    alternatives: dict[str, str]
    lost_rows: tuple[int, ...]
    lost_columns: tuple[int, ...]
    lost_lines: tuple[LostLine, ...]
    violated: bool
    entry_errors: dict[str, Floats] = field(repr=False, metadata={"json": False})
    row_spans: Floats = field(repr=False, metadata={"json": False})  # of the checked rows
    ladder: tuple[Config, ...] = ()


def diagnose(
    a: ArrayLike,
    b: ArrayLike,
    tol: float | None = None,
    *,
    configs: Sequence[Config] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> Diagnosis:
    """Leading axes of `a` count as further rows, and a vector as one line."""
    a, b = matrices(np.asarray(a), np.asarray(b))
    with keeping(a.dtype):
        tolerance = Options(tol=tol).tolerance(a.dtype)
    for config in configs or ():
        check_config(config, problem_of(a.dtype, len(b)))
    refuse_exact_way(a.dtype, tol, configs or ())
    progress("exact reference", 0)
    reference = Reference(a, b, seed=seed)
    survey = Survey(a, b, tol, reference.rows, reference.columns)
    configs = sorted(survey.configs() if configs is None else configs, key=lambda x: (x.scheme, x.products))

    def automatic() -> Any:
        with keeping(a.dtype):
            product: Floats = np.asarray(matmul(a, b, tol=tol))
            explanation = explain(a, b, tol=tol)
        return product, explanation, survey.overlaps(product)

    jobs: list[Any] = [
        automatic,
        *(functools.partial(survey.run, [*x]) for _, x in itertools.groupby(configs, type)),
    ]
    (product, explanation, overlaps), *runs = in_threads(
        lambda job: job(), jobs, lambda done: progress("running each configuration", 0.1 + 0.8 * done)
    )
    progress("measuring the errors", 0.9)
    trials = [survey.trial(run, overlaps) for run in itertools.chain(*runs)]
    results = [_result(x, trial, reference, tolerance) for x, trial in zip(configs, trials, strict=True)]
    ours = reference.compare(product)
    natives = {x.name: reference.compare(x.answer(a[None], b[None]).results[0]) for x in native_subjects(a.dtype)}

    lost = _lost(explanation, trials)
    options = {} if tol is None else {"tol": tol}
    return Diagnosis(
        dtype=a.dtype.name,
        tol=tolerance,
        seed=seed,
        device=jax.devices()[0].device_kind,
        a=_dynamic_range(a, a.shape),
        b=_dynamic_range(b.T, b.shape),
        checked_entries=reference.checked_entries,
        entries=product.size,
        configs=tuple(results),
        explanation=explanation,
        errors=ours.errors(),
        native_errors={name: comparison.errors() for name, comparison in natives.items()},
        call='jax.config.update("jax_enable_x64", True)\n' * (jnp.finfo(a.dtype).bits == 64) + call_text(**options),
        alternatives=_alternatives(explanation, results, options),
        lost_rows=tuple(lost[0].tolist()),
        lost_columns=tuple(lost[1].tolist()),
        lost_lines=(*_explained("row", a, b.T, lost[0]), *_explained("column", b.T, a, lost[1])),
        violated=ours.violates(min(explanation.error_bound, tolerance)) or any(x.violated for x in results),
        entry_errors={name: x.relative_errors()[0] for name, x in ({call_text(**options): ours} | natives).items()},
        row_spans=_spans(a[reference.rows]),
        ladder=choose_configs(problem_of(a.dtype, len(b), len(a), b.shape[1]), Options(tol=tol))[1],
    )


def matrices(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    check_shapes(a, b)
    if b.ndim > 2:
        raise ValueError(f"A report takes one matrix on the right, not a batch of shape {b.shape}. Pick one of them.")
    if a.size == 0 or b.size == 0:
        raise ValueError(f"The product of shapes {a.shape} and {b.shape} has no terms, so there is nothing to report.")
    dtype = jnp.promote_types(a.dtype, b.dtype)
    if not jnp.issubdtype(dtype, jnp.inexact):
        raise TypeError(f"A report takes floating-point matrices, not {a.dtype} and {b.dtype}. Convert them.")
    return a.reshape(-1, len(b)).astype(dtype), b.reshape(len(b), -1).astype(dtype)


def _sizes(lines: Floats) -> Floats:
    """With Inf and NaN as zeros."""
    sizes = np.abs(lines.astype(np.complex128 if np.iscomplexobj(lines) else np.float64))
    return np.where(np.isfinite(sizes), sizes, 0)


def _spans(lines: Floats) -> Floats:
    sizes = _sizes(lines)
    with np.errstate(divide="ignore"):
        return np.maximum(np.log2(sizes.max(1)) - np.log2(sizes.min(1, where=sizes > 0, initial=np.inf)), 0)


def _dynamic_range(lines: Floats, shape: tuple[int, ...]) -> DynamicRange:
    sizes, spans = _sizes(lines), _spans(lines)
    return DynamicRange(
        shape=shape,
        smallest=float(sizes.min(where=sizes > 0, initial=sizes.max())),
        largest=float(sizes.max()),
        median_span=float(np.median(spans)),
        widest_span=float(spans.max()),
        zeros=int((lines == 0).sum()),
        subnormal=int(((sizes > 0) & (sizes < float(jnp.finfo(lines.dtype).smallest_normal))).sum()),
        non_finite=int((~np.isfinite(lines)).sum()),
    )


def _result(config: Config, trial: Judged, reference: Reference, tol: float) -> ConfigResult:
    comparison = reference.compare_checked(trial.result).ignoring_non_finite()
    within_tol = np.outer(~trial.lost_rows[reference.rows], ~trial.lost_columns[reference.columns])
    over_bounds = comparison.over_bound(tol)[0][within_tol].max(initial=0)
    if trial.bound < 1:
        over_bounds = max(over_bounds, comparison.over_bound(trial.bound).max())
    return ConfigResult(
        config=config,
        products=config.products * (4 if np.iscomplexobj(trial.result) else 1),
        proven=trial.bound if trial.bound < 1 else None,
        provable_share=_share(trial),
        errors=comparison.errors(),
        violated=is_violation(over_bounds),
    )


def _share(trial: Judged) -> float:
    return float((~trial.lost_rows).mean() * (~trial.lost_columns).mean())


def _lost(explanation: Explanation, trials: Sequence[Judged]) -> list[Floats]:
    """When the whole product falls back its record blames every row, so the best trial names the culprits."""
    if explanation.fallback and explanation.int8_share == 0 and trials and _share(best := max(trials, key=_share)) < 1:
        return [np.flatnonzero(best.lost_rows), np.flatnonzero(best.lost_columns)]
    rows = explanation.unproven_rows + explanation.non_finite_rows
    columns = explanation.unproven_columns + explanation.non_finite_columns
    return [np.array(sorted(index for _, index in lines), int) for lines in (rows, columns)]


def _explained(side: Literal["row", "column"], lines: Floats, others: Floats, lost: Floats) -> list[LostLine]:
    """The worst of the `lost` lines."""

    def normalized(lines: Floats) -> Floats:
        sizes = _sizes(lines)
        sizes /= sizes.max(1, keepdims=True, initial=np.finfo(float).tiny)
        return sizes / np.maximum(np.linalg.norm(sizes, axis=1, keepdims=True), 1)

    if not len(lost):
        return []
    overlaps = normalized(lines[lost]) @ normalized(others).T
    overlaps[overlaps == 0] = np.inf
    is_finite, spans, least = np.isfinite(lines[lost]).all(1), _spans(lines[lost]), overlaps.min(1)
    return [
        LostLine(side, int(lost[i]), "overlap", float(spans[i]), float(least[i]), int(overlaps[i].argmin()))
        if is_finite[i]
        else LostLine(side, int(lost[i]), "non-finite", float(spans[i]))
        for i in np.lexsort((least, is_finite))[:_LINES_EXPLAINED]
    ]


def cheapest_proving(results: Sequence[ConfigResult]) -> ConfigResult | None:
    """Of those that prove `tol` on every entry."""
    return min((x for x in results if x.provable_share == 1), key=lambda x: x.products, default=None)


def _alternatives(explanation: Explanation, results: Sequence[ConfigResult], options: dict[str, Any]) -> dict[str, str]:
    """Other calls worth trying, by what they give."""
    if explanation.way == "direct":
        return {}
    cheapest = cheapest_proving(results)
    if explanation.int8_share == 1:
        alternatives = {"To learn if other data falls back": call_text(**options, fallback="warn")}
        if cheapest and cheapest.total_products < explanation.products:
            alternatives["Fewer products on these matrices"] = call_text(tol=explanation.tol, config=cheapest.config)
        return alternatives
    if explanation.non_finite_rows or explanation.non_finite_columns:
        return {}  # only the fallback gets their entries right
    alternatives = {"All on INT8, with the weaker normwise promise": call_text(**options, bound="normwise")}
    if cheapest:
        alternatives["All on INT8, with more products"] = call_text(tol=explanation.tol, config=cheapest.config)
    elif bounds := [(result.proven, result.config) for result in results if result.proven is not None]:
        bound, config = min(bounds, key=lambda pair: pair[0])
        if (tol := 10.0 ** math.ceil(math.log10(2 * bound))) < 1:
            alternatives["All on INT8, at a larger tol"] = call_text(tol=tol, config=config)
    return alternatives
