"""Which way a product takes, from its shapes, types and options."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._arithmetic.floats import precision
from .._engines import choice
from .._engines.backends.catalog import KERNEL_NAMES
from .._engines.backends.interface import Backend
from .._engines.backends.sharded import Placement
from .._engines.problem import Problem
from .._engines.schedule import fewest_residues, plan_bands
from .._engines.schemes import SCHEMES, Residues
from .._engines.schemes.residues import MODULI, MOST_IN_ONE_PASS
from .._options import Options, WordOptions
from .._proof.configs import check_config, choose_configs, normwise_error
from . import costs, direct
from .direct import DirectWay
from .exact import ExactWay, FinerScales, kept_bits
from .fallback.products import Fallback, choose_fallback
from .fallback.way import FallbackWay
from .packing import Packing
from .pieces import InPieces
from .platforms import is_wholly_ieee, require_ieee
from .usual import NormwiseWay, UsualWay
from .way import EmptyWay, Way


def choose_way(
    problem: Problem,
    options: Options,
    platform: str,
    packing: Packing | None = None,
    devices: int = 1,
    placement: Placement | None = None,
    device: Any = None,
) -> Way:
    check_platform(problem, platform)
    placement = placement if problem.pieces == 1 else None
    way = _way_in_one_piece(problem, options, platform, packing, devices, placement, device)
    if problem.is_empty:
        return EmptyWay(problem, way.backend)
    measures_lines = not isinstance(way, DirectWay | FallbackWay)
    return InPieces(problem, way.backend, way) if problem.pieces > 1 and measures_lines else way


def _way_in_one_piece(
    problem: Problem,
    options: Options,
    platform: str,
    packing: Packing | None,
    devices: int,
    placement: Placement | None,
    device: Any,
) -> Way:
    tol, long = options.tolerance(problem.result_type), is_long(problem, options)
    names_int8 = options.scheme in SCHEMES or options.config is not None or options.backend in KERNEL_NAMES
    may_be_direct, is_fastest = not names_int8 and not problem.is_empty, options.scheme == "fastest"

    def backend_for(name: str | None, *, is_direct: bool, is_placed: bool = True) -> Backend:
        """No GPU kernel serves the direct way."""
        name = name or ("xla" if is_direct and platform != "cpu" else None)
        return choice.resolve(name, platform, devices, placement if is_placed else None, is_long=long, device=device)

    if takes_exact_way(problem, options):
        is_direct = may_be_direct and direct.suits_digits(problem)
        return _exact_way(problem, options, backend_for(options.backend, is_direct=is_direct), is_direct)

    # Where sums of floats have no known bound, the exact way stands in for each of them.
    trusts_floats = is_wholly_ieee(platform)
    if trusts_floats:
        fallback = choose_fallback(problem, tol)
    else:
        exact = _unrounded_way(problem, backend_for("xla", is_direct=False), is_direct=False)
        fallback = Fallback("exact", problem.operand_type, problem.with_rounding(0.0), exact)

    def fallback_beats(seconds: Callable[[Problem, choice.Rates], float]) -> bool:
        rates = choice.rates(platform, devices, is_long=long, device=device) if is_fastest and trusts_floats else None
        return rates is not None and costs.fallback_seconds(fallback, problem, rates) <= seconds(problem, rates)

    # A normwise entry must have the bits that it has in a larger product, unless only speed counts.
    sums_floats = may_be_direct and (options.needs_proof or is_fastest) and direct.suits_floats(problem, tol)
    if sums_floats and not fallback_beats(costs.direct_seconds):
        backend = backend_for(options.backend, is_direct=True)
        return (
            direct.direct_way(problem, backend) if trusts_floats else _unrounded_way(problem, backend, is_direct=True)
        )

    is_direct = may_be_direct and trusts_floats and not options.needs_proof and direct.suits_integers(problem)
    # A packing of the compiled engine serves `xla` too, so it need not be asked for where it cannot run.
    packed_for = None if packing is None or packing.backend == "cpu" or is_direct else packing.backend
    backend = backend_for(options.backend or packed_for, is_direct=is_direct, is_placed=packing is None)
    config, ladder = choose_configs(problem, options)
    if config is None or fallback_beats(functools.partial(costs.int8_seconds, config)):
        return FallbackWay(problem, backend, fallback)

    uses_packing = packing is not None and packing.fits(problem)
    if packing is not None and uses_packing:
        # A packing with no proof was checked for its own type, but a narrower result adds a rounding.
        uses_packing = (
            options.needs_proof or options.config is not None or normwise_error(packing.config, problem) <= tol
        )
        config = packing.config if uses_packing else config
    if options.needs_proof:
        return UsualWay(problem, backend, config, uses_packing, ladder, fallback)
    return NormwiseWay(problem, backend, config, uses_packing, is_direct)


def takes_exact_way(problem: Problem, options: Options) -> bool:
    has_many_residues = isinstance(options.config, Residues) and options.config.count > MOST_IN_ONE_PASS
    return options.tol == 0 or problem.words > 1 or has_many_residues


def is_long(problem: Problem, options: Options) -> bool:
    return problem.working_real_type.itemsize == 8 or takes_exact_way(problem, options)


def check_platform(problem: Problem, platform: str) -> None:
    """Single words of up to 32 bits need only integers, and float operations that have nothing to round."""
    if problem.words > 1 or problem.working_real_type.itemsize == 8:
        require_ieee(platform, problem.working_real_type)


def check_options(problem: Problem, options: Options) -> None:
    check_config(config := options.config, problem)
    may_need_bands = options.needs_proof and (options.tol == 0 or problem.words > 1)
    if may_need_bands and config is not None and config.products < (fewest := fewest_residues(problem)):
        raise ValueError(
            f"{config} cannot hold the exact product of {problem.operand_type} values at K={problem.inner}. "
            f"Use from {fewest} to {len(MODULI)} residues, or leave config= out."
        )


def _unrounded_way(problem: Problem, backend: Backend, *, is_direct: bool) -> ExactWay:
    return _exact_way(problem, Options(tol=0), backend, is_direct)


def _exact_way(problem: Problem, options: Options, backend: Backend, is_direct: bool) -> ExactWay:
    check_options(problem, options)
    rounding = None
    if options.tol != 0 and not (is_direct and options.needs_proof):
        rounding = _rounding(problem, replace(options, scheme="residues"))
        if rounding is None:  # `config` cannot keep a normwise tol by rounding the lines
            check_options(problem, replace(options, bound="entrywise"))
    bands = plan_bands(problem, options.config, rounding and rounding.in_one_band, is_direct=is_direct)
    kept = kept_bits(problem) if problem.words > 1 and options.tol != 0 else None
    is_internal = isinstance(options, WordOptions) and options.is_internal
    return ExactWay(problem, backend, bands, rounding, options.needs_proof, kept, is_internal)


def _rounding(problem: Problem, options: Options) -> FinerScales | None:
    """The INT8 moduli run out after two words. Past that, it is the rounding for two, made finer by so many bits."""
    finer = 0
    if problem.words > 2 and options.config is None:
        tol, bits = options.tolerance(problem.result_type), precision(problem.result_type)
        finer = min(max(math.ceil(-math.log2(tol / 16)) - 2 * bits, 0), (problem.words - 2) * bits)
        problem, options = replace(problem, words=2), replace(options, tol=math.ldexp(tol, finer))
    config, _ = choose_configs(problem, options)
    return None if config is None else FinerScales(config, finer)
