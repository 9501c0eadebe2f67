"""What one product did and why, in words and figures."""

import math
import warnings
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from jax import Array

from ._arithmetic.levels import value_at
from ._engines.cpu.backend import CpuBackend
from ._engines.cpu.engine import CpuEngine
from ._engines.int8.schedule import Bands
from ._engines.interface import Fitted
from ._engines.product import compiles_spanned, engine_for
from ._errors import FallbackError, FallbackWarning
from ._options import BoundName, FallbackName, Options
from ._pipeline.configs import normwise_error
from ._pipeline.direct import direct_error
from ._pipeline.outcome import NO_RUNG, USUAL_RUNG, Outcome
from ._pipeline.overlap import PROOF_PRODUCTS
from ._pipeline.setup import Setup
from ._schemes import Config, Residues, scheme_of

Line: TypeAlias = tuple[int, int]
"""A flat batch index, and the index of a row or column."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation:
    """Attributes:
    config: What ran on INT8, or None. On the direct way, the one whose bits a normwise result has.
    way: "usual", "careful" or "exact" on INT8, or "direct" without it. None if it is empty or known to fall back.
    products: All INT8 products, with the careful way's two for its proof. A complex product counts as four real ones.
    int8_share: The fraction of entries that INT8 served. On the direct way it is 0, though nothing falls back.
    error_bound: Proven for every entry, in the unit that `bound` names.
    bound: "entrywise", relative to `|a| @ |b|`, or "normwise", relative to `norm2(row) * norm2(column)`.
    tol: The tolerance in force, or None under `config=` alone.
    backend: The back end. On "cpu", the first four fields are what INT8 units would have run for the same bits.
    kernel: That of the compiled CPU engine, such as "avx2" or "vnni", or None if the engine did not multiply.
    fallback: "native", "float64", "trees" or "compensated", or None if nothing fell back.
    reason: Why, and what to try if INT8 did not serve.
    unproven_rows, unproven_columns: The lines that fell back for want of a proof.
    non_finite_rows, non_finite_columns: The lines that fell back because they hold Inf or NaN.
    """

    config: Config | None
    way: Literal["usual", "careful", "exact", "direct"] | None = None
    products: int
    int8_share: float
    error_bound: float
    bound: BoundName
    tol: float | None
    backend: str
    kernel: str | None = None
    fallback: str | None
    reason: str
    unproven_rows: tuple[Line, ...]
    unproven_columns: tuple[Line, ...]
    non_finite_rows: tuple[Line, ...]
    non_finite_columns: tuple[Line, ...]

    def __repr__(self) -> str:
        fields = {
            "config": self.config or "none",
            "way": self.way or "none",
            "products": self.products,
            "int8_share": percentage(self.int8_share),
            "error_bound": describe_bound(self),
            "backend": describe_backend(self),
            "reason": self.reason,
        }
        return "\n".join(f"{name:<12} {value}" for name, value in fields.items())


def describe_backend(explanation: Explanation) -> str:
    return explanation.backend + (f" ({explanation.kernel} kernel)" if explanation.kernel else "")


def describe_bound(explanation: Explanation) -> str:
    unit = "|a| @ |b|" if explanation.bound == "entrywise" else "norm2(row) * norm2(column)"
    if explanation.tol == 0:
        return "correctly rounded (tol 0)"
    return f"{explanation.error_bound:.3g} of {unit}" + (f" (tol {explanation.tol:.3g})" if explanation.tol else "")


def percentage(share: float) -> str:
    """Rounded down, so that only the whole reads as 100%."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


def _kernel(setup: Setup, outcome: Outcome, config: Config | None) -> str | None:
    if not isinstance(setup.backend, CpuBackend):
        return None
    if setup.bands is not None and not setup.problem.is_empty:
        return (
            setup.backend.kernel if compiles_spanned(setup.problem, outcome.rung, is_direct=setup.is_direct) else None
        )
    if config is None:
        return None
    is_shared = setup.careful is not None and outcome.rung >= 0 and scheme_of(config).shares_code
    size = Fitted(setup.careful.ladder if setup.careful and is_shared else [config], is_direct=setup.is_direct)
    return setup.backend.kernel if isinstance(engine_for(setup.backend, setup.problem, size), CpuEngine) else None


def _lines(mask: Array) -> tuple[Line, ...]:
    return tuple((batch, line) for batch, line in np.argwhere(np.asarray(mask)).tolist())


def summarize(setup: Setup, options: Options, outcome: Outcome) -> Explanation:
    problem, (ladder, fallback) = setup.problem, setup.careful or ((), None)
    outcome = Outcome(*map(np.asarray, outcome))  # type: ignore[arg-type]
    if setup.bands is not None and not problem.is_empty:
        return _summarize_exact(setup, setup.bands, options, outcome)
    rung = int(outcome.rung)
    config = None if rung == NO_RUNG else setup.usual if rung == USUAL_RUNG else ladder[rung]
    served = int(((~outcome.rows).sum(1) * (~outcome.columns).sum(1)).sum())
    share = 1.0 if problem.is_empty else 0.0 if setup.is_direct else served / problem.entries

    bounds = [fallback.error] if fallback and share < 1 else []
    if config is not None:
        proven = problem.with_rounding(value_at(int(outcome.error)))
        bounds.append(proven if setup.needs_proof else normwise_error(config, problem))
    elif setup.is_direct:
        bounds.append(direct_error(problem))
    int8_products = config.products * problem.parts**2 if config and not setup.is_direct else 0
    return Explanation(
        config=config,
        way="direct" if setup.is_direct else "careful" if outcome.is_careful else "usual" if config else None,
        products=PROOF_PRODUCTS * (rung >= 0) + int8_products,
        int8_share=share,
        error_bound=max(bounds, default=0.0),
        bound="entrywise" if setup.needs_proof else "normwise",
        tol=None if options.config and options.tol is None else options.tolerance(problem.result_type),
        backend=setup.backend.name,
        kernel=_kernel(setup, outcome, config),
        fallback=fallback.name if fallback and share < 1 else None,
        reason=_reason(setup, options, outcome, config, share),
        unproven_rows=_lines(outcome.unproven_rows & ~outcome.non_finite_rows),
        unproven_columns=_lines(outcome.unproven_columns & ~outcome.non_finite_columns),
        non_finite_rows=_lines(outcome.non_finite_rows),
        non_finite_columns=_lines(outcome.non_finite_columns),
    )


def _summarize_exact(setup: Setup, bands: Bands, options: Options, outcome: Outcome) -> Explanation:
    problem, products, is_rounded = setup.problem, int(outcome.rung), not outcome.is_careful
    config = Residues(min(products, bands.counts[-1])) if bands.counts else setup.usual
    pairs = products // config.products if config and bands.counts else products
    bound = problem.with_rounding(value_at(int(outcome.error)))
    if setup.usual is not None and not setup.needs_proof:
        bound = normwise_error(setup.usual, problem)

    if not is_rounded:
        reason = "The product was found exactly, and rounded once."
        reason = "The angle bound could not prove tol. " * (setup.usual is not None) + reason
    elif setup.needs_proof:
        reason = "The lines were rounded, and the angle bound proves tol on every entry."
    else:
        reason = f"The lines were rounded as for {setup.usual}, whose normwise bound holds for any finite input."
    if setup.is_direct:
        reason += " Packing cannot pay at this shape, so INT8 was not used. To run it on INT8, name a scheme."
    elif pairs > 1:
        reason += f" The lines span so many bits that INT8 takes {pairs} pairs of bands, each in {config}."
    return Explanation(
        config=config,
        way="direct" if setup.is_direct else "usual" if is_rounded else "exact",
        products=0 if setup.is_direct else products * problem.parts**2,
        int8_share=float(not setup.is_direct),
        error_bound=bound,
        bound="entrywise" if setup.needs_proof else "normwise",
        tol=None if options.config and options.tol is None else options.tolerance(problem.result_type),
        backend=setup.backend.name,
        kernel=_kernel(setup, outcome, config),
        fallback=None,
        reason=reason,
        unproven_rows=(),
        unproven_columns=(),
        non_finite_rows=(),
        non_finite_columns=(),
    )


def _reason(setup: Setup, options: Options, outcome: Outcome, config: Config | None, share: float) -> str:
    if setup.problem.is_empty:
        return "The product has no terms."
    if setup.is_direct:
        terms = f"the integers of {config} were multiplied whole" if config else "float64 products were summed in trees"
        return f"Packing cannot pay at this shape, so {terms}. To run it on INT8, name a scheme."
    if setup.careful is None:
        return f"{config} ran with no check of the data. Its normwise bound holds for any finite input."
    ladder, fallback = setup.careful.ladder, f"the {setup.careful.fallback.name} product"
    if not ladder and options.config is not None:
        bound = normwise_error(options.config, setup.problem)
        return f"{options.config} is only within {bound:.3g} normwise, so {fallback} ran. Leave config= out."
    if not ladder:
        return f"On this device {fallback} should be quicker at this shape. Leave scheme= out to run on INT8."
    if not outcome.is_careful:
        return f"{config} is proven on every entry by the angle bound."

    opening = "The prepared packing could not serve, so the floats were used. " if setup.uses_packing else ""
    if share == 1:
        return f"{opening}{config} is proven on every entry by a product of magnitudes."

    causes = []
    if non_finite := _counted(outcome.non_finite_rows, outcome.non_finite_columns):
        causes.append(f"Inf or NaN is in {non_finite}.")
    unproven = _counted(
        outcome.unproven_rows & ~outcome.non_finite_rows, outcome.unproven_columns & ~outcome.non_finite_columns
    )
    mostly_non_finite = 2 * (~outcome.non_finite_rows).mean() * (~outcome.non_finite_columns).mean() < 1
    if unproven and not mostly_non_finite:
        tol = options.tolerance(setup.problem.result_type)
        where = "most entries" if share == 0 else unproven
        remedy = "leave config= out" if options.config else "leave scheme= out" if options.scheme == "limbs" else ""
        causes.append(
            f"{config or ladder[-1]} cannot prove tol={tol:.3g} for {where}: "
            "|a| @ |b| is too small there beside the norms of the row and the column. "
            f'Try a larger tol or bound="normwise"{", or " + remedy if remedy else ""}.'
        )
    lost = percentage(1 - share) if share < 0.999 else "Under 0.1%"
    return f"{opening}{lost} of the entries took {fallback}. {' '.join(causes)}"


def _counted(rows: Array, columns: Array) -> str:
    counts = {"row": int(rows.sum()), "column": int(columns.sum())}
    return " and ".join(f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count)


def complain(explanation: Explanation, fallback: FallbackName) -> None:
    if explanation.fallback is None or fallback == "allow":
        return
    message = f"mixpert fell back from INT8. {explanation.reason}"
    if fallback == "raise":
        raise FallbackError(message)
    warnings.warn(message, FallbackWarning, stacklevel=2)
