"""`tune`."""

import contextlib
import math
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any, get_args

import jax

from ..._errors import PlanError, ToleranceError, check_choice
from ..._jaxpr.program import Program
from ..._options import BackendName, BoundName, Options, SchemeName, tightest_tol
from ..._support.progress import shown_progress, silent
from ..emulate.plan import Plan, PlannedSite, differences, plannable
from ..emulate.residuals import trace_with_terms
from ..emulate.sites import Site, Sites, list_sites
from .bench import CostName, Metric, ProgramBench
from .metric import relative_error
from .search import Candidate, Search

# A limb configuration gains as few as 2 bits on the one before, and a residue gains 4.
_BITS_PER_STEP = {"limbs": 2}
_DEFAULT_BITS_PER_STEP = 4
_LOOSEST_BITS = 2
# When compiling takes a plan past `tol`, the next one to be compiled has at most this part of its error.
_RETREAT = 0.8


def tune(
    fn: Callable[..., Any],
    /,
    *args: Any,
    tol: float,
    metric: Metric | None = None,
    samples: Sequence[tuple[Any, ...]] = (),
    bound: BoundName = "entrywise",
    scheme: SchemeName | None = None,
    cost: CostName = "time",
    tolerances: Sequence[float] | None = None,
    backend: BackendName | None = None,
    progress: bool = True,
) -> Plan:
    """Find the cheapest setting of each site that keeps the output of `fn(*args)` within `tol`.

    The output's error is measured on the samples, and is not proven for other input. Each site's tolerance is.

    Args:
        fn: As for `emulate`, and not yet emulated. It is run many times; updates to NNX models are dropped.
        tol: The limit on the relative Frobenius error against a wider reference run, or on `metric`.
        metric: `metric(output, reference)` returns one number, the smaller the better.
        samples: Tuples of arguments, beside `args` or in their place. The worst error counts, and the costs add up.
        bound: As for `matmul`, for each site. "normwise" has no proof to run or to compile.
        scheme: "limbs" or "residues" holds every site to that scheme. Otherwise the native product is a candidate.
        cost: "time" as measured on this device, or "operations", a count that gives the same plan on every run.
        tolerances: The settings to choose from. Each is compiled once for each shape, so fewer are quicker.
        backend: As for `matmul`.
        progress: Whether to show progress on standard error.

    Raises:
        ToleranceError: No setting reaches `tol`.
    """
    options = Options(bound=bound, scheme=scheme, backend=backend)
    check_choice("cost", cost, get_args(CostName))
    tol = _checked_limit(tol)
    if metric is not None and not callable(metric):
        raise TypeError(f"metric must be a function of the output and the reference, not {metric!r}.")
    programs = _trace_samples(fn, args, samples)
    sites = _open_sites(programs)
    levels = _levels(sites, scheme, tolerances)
    allows_native = scheme not in ("limbs", "residues")

    with shown_progress(is_in_background=False) if progress else contextlib.nullcontext(silent) as report:
        report("Running the reference", 0)
        bench = ProgramBench(programs, sites, options, metric or relative_error, cost)
        search = Search(bench, tol, levels, allows_native, _predecessors(list_sites(programs[0].jaxpr), sites), report)
        passed = search.run()
        if not passed:
            raise _unreachable(tol, min(trial.error for trial in search.trials.values()))
        report("Compiling the plan", 0)
        settings, error, seconds = _first_that_holds(bench, passed, tol)
        native = (None,) * len(sites)
        native_error, native_seconds = (error, seconds) if settings == native else bench.compiled(native)
        if allows_native and cost == "time" and native_error <= tol and native_seconds <= seconds:
            settings, error, seconds = native, native_error, native_seconds
    if progress:
        print(f"Tuned {len(sites)} sites in {len(search.trials)} runs", file=sys.stderr)

    chosen = bench.site_options(settings).values()
    return Plan(
        sites=tuple(PlannedSite.of(site, x.tol if x else None) for site, x in zip(sites, chosen, strict=True)),
        tol=tol,
        error=error,
        speedup=native_seconds / seconds,
        operations=bench.operations[settings],
        scheme=scheme,
        bound=bound,
        cost=cost,
        runs=len(search.trials),
        device=_device(programs[0]),
    )


def _checked_limit(tol: Any) -> float:
    """A metric has its own unit, so this may be 1 or more."""
    message = f"tol must be a positive number, such as 1e-4, not {tol!r}."
    if isinstance(tol, bool) or not (isinstance(tol, numbers.Real) or getattr(tol, "shape", None) == ()):
        raise TypeError(message)
    if not 0 < float(tol) < math.inf:
        raise ValueError(message)
    return float(tol)


def _trace_samples(fn: Callable[..., Any], args: tuple[Any, ...], samples: Sequence[Any]) -> list[Program]:
    samples = list(samples)
    if not all(isinstance(sample, tuple) for sample in samples):
        raise TypeError("Each sample must be a tuple of the function's arguments, as in samples=[(x1,), (x2,)].")
    programs = [
        trace_with_terms(fn, sample, {}).placed() for sample in ([args, *samples] if args or not samples else samples)
    ]
    for program in programs:
        program.check_concrete("tune")
    return programs


def _open_sites(programs: Sequence[Program]) -> list[Site]:
    first, *others = (plannable(list_sites(program.jaxpr)) for program in programs)
    if not first:
        raise ValueError(
            "The function has no float32 or float64 product to tune, and factorizations are not tuned. "
            "Pass it before emulate is applied; mixpert.sites(fn, *args) lists its products."
        )
    for number, sites in enumerate(others, 2):
        if lines := differences([PlannedSite.of(site, None) for site in first], sites):
            raise PlanError(f"One plan cannot fit both sample 1 and sample {number}:{lines}\nTune them apart.")
    return first


def _levels(sites: Sequence[Site], scheme: SchemeName | None, tolerances: Sequence[float] | None) -> list[float]:
    """From tight to loose."""
    tightest = min(tightest_tol(site.dtype) for site in sites)
    if tolerances is not None:
        if not (levels := sorted({max(Options(tol=x).tol or tightest, tightest) for x in tolerances})):
            raise ValueError("tolerances is empty. Give at least one, or leave it out.")
        return levels
    step = _BITS_PER_STEP.get(scheme or "", _DEFAULT_BITS_PER_STEP)
    return sorted({tightest, *(2.0**-bits for bits in (_LOOSEST_BITS, *range(step, -int(math.log2(tightest)), step)))})


def _predecessors(listing: Sites, sites: Sequence[Site]) -> list[set[int]]:
    parents = {site.name: site.depends_on for site in listing}
    positions = {site.name: index for index, site in enumerate(sites)}

    def ancestors(site: Site) -> set[int]:
        found, pending = set[str](), set(site.depends_on)
        while pending:
            found |= pending
            pending = {parent for name in pending for parent in parents[name]} - found
        return {positions[name] for name in found if name in positions}

    return list(map(ancestors, sites))


def _first_that_holds(bench: ProgramBench, passed: Sequence[Candidate], tol: float) -> tuple[Any, float, float]:
    """Compiling changes roundings and joins products, so a plan on the edge of `tol` can fall over it.

    The costliest plan comes last, and is the last resort.
    """
    ceiling, errors = math.inf, []
    for trial in passed:
        if trial.error < ceiling or trial is passed[-1]:
            error, seconds = bench.compiled(trial.settings)
            if error <= tol:
                return trial.settings, error, seconds
            ceiling = trial.error * _RETREAT
            errors.append(error)
    raise _unreachable(tol, min(errors))


def _unreachable(tol: float, best_error: float) -> ToleranceError:
    error = ToleranceError(
        f"No setting reaches tol={tol:.3g}: the best error reached is {best_error:.3g}. Raise tol, or run the function "
        "in a wider type, since the steps between its products round too."
    )
    error.best_error = best_error
    return error


def _device(program: Program) -> str:
    devices = [device for x in program.inputs for device in x.devices()] or jax.devices()
    return str(devices[0].device_kind)
