"""Everything about a product that is settled when it is compiled. The tolerance itself is not: it is an argument."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._backends.catalog import KERNEL_NAMES
from .._backends.interface import Backend
from .._backends.sharded import Placement
from .._engines import choice
from .._engines.int8.schedule import Bands, fewest_residues, plan_bands
from .._engines.problem import Problem
from .._options import Options
from .._schemes import SCHEMES, Config, Residues
from .._schemes.residues import MODULI, MOST_IN_ONE_PASS
from . import costs, direct
from .configs import check_config, choose_configs, normwise_error
from .fallback import Fallback, choose_fallback
from .packing import Packing


class Careful(NamedTuple):
    ladder: tuple[Config, ...]  # empty if the whole product is known to fall back
    fallback: Fallback


@dataclass(frozen=True)
class Setup:
    """A way that is None is not compiled."""

    problem: Problem
    backend: Backend
    needs_proof: bool
    usual: Config | None
    careful: Careful | None
    uses_packing: bool = False
    is_direct: bool = False
    bands: Bands | None = None  # for the exact way, on which `usual` says how lines may be rounded

    @property
    def sums_floats(self) -> bool:
        """Whether it is direct and entrywise. A normwise direct product sums the integers of `usual`."""
        return self.is_direct and self.usual is None and self.bands is None


def set_up(
    problem: Problem,
    options: Options,
    platform: str,
    packing: Packing | None = None,
    devices: int = 1,
    placement: Placement | None = None,
) -> Setup:
    tol = options.tolerance(problem.result_type)
    names_int8 = options.scheme in SCHEMES or options.config is not None or options.backend in KERNEL_NAMES
    may_be_direct, is_fastest = not names_int8 and not problem.is_empty, options.scheme == "fastest"

    def backend_for(name: str | None, *, is_direct: bool, is_placed: bool = True) -> Backend:
        """No GPU kernel serves the direct way."""
        name = name or ("xla" if is_direct and platform != "cpu" else None)
        known = placement if is_placed and problem.pieces == 1 else None
        return choice.resolve(name, platform, devices, known, is_long=is_long(problem, options))

    if takes_exact_way(problem, options):
        is_direct = may_be_direct and direct.suits_digits(problem)
        return _set_up_exactly(problem, options, backend_for(options.backend, is_direct=is_direct), is_direct)

    fallback = choose_fallback(problem, tol)
    # A normwise entry must have the bits that it has in a larger product, unless only speed counts.
    sums_floats = may_be_direct and (options.needs_proof or is_fastest) and direct.suits_floats(problem, tol)

    def fallback_beats(seconds: Callable[[Problem, choice.Rates], float]) -> bool:
        rates = choice.rates(platform, devices, is_long=is_long(problem, options)) if is_fastest else None
        return rates is not None and costs.fallback_seconds(fallback, problem, rates) <= seconds(problem, rates)

    if sums_floats and not fallback_beats(costs.direct_seconds):
        return Setup(problem, backend_for(options.backend, is_direct=True), True, None, None, is_direct=True)

    is_direct = may_be_direct and not options.needs_proof and direct.suits_integers(problem)
    # A packing of the compiled engine serves `xla` too, so it need not be asked for where it cannot run.
    packed_for = None if packing is None or packing.backend == "cpu" or is_direct else packing.backend
    backend = backend_for(options.backend or packed_for, is_direct=is_direct, is_placed=packing is None)
    usual, ladder = choose_configs(problem, options)
    if usual is None or fallback_beats(functools.partial(costs.int8_seconds, usual)):
        return Setup(problem, backend, options.needs_proof, None, Careful((), fallback))

    careful = Careful(ladder, fallback) if options.needs_proof else None
    if packing is None or not packing.fits(problem):
        return Setup(problem, backend, options.needs_proof, usual, careful, is_direct=is_direct)
    # A packing with no proof was checked for its own type, but a narrower result adds a rounding.
    serves = options.needs_proof or options.config is not None or normwise_error(packing.config, problem) <= tol
    return Setup(problem, backend, options.needs_proof, packing.config if serves else usual, careful, serves, is_direct)


def takes_exact_way(problem: Problem, options: Options) -> bool:
    has_many_residues = isinstance(options.config, Residues) and options.config.count > MOST_IN_ONE_PASS
    return options.tol == 0 or problem.words == 2 or has_many_residues


def is_long(problem: Problem, options: Options) -> bool:
    return problem.working_real_type.itemsize == 8 or takes_exact_way(problem, options)


def check_options(problem: Problem, options: Options) -> None:
    check_config(config := options.config, problem)
    may_need_bands = options.needs_proof and (options.tol == 0 or problem.words == 2)
    if may_need_bands and config is not None and config.products < (fewest := fewest_residues(problem)):
        raise ValueError(
            f"{config} cannot hold the exact product of {problem.operand_type} values at K={problem.inner}. "
            f"Use from {fewest} to {len(MODULI)} residues, or leave config= out."
        )


def _set_up_exactly(problem: Problem, options: Options, backend: Backend, is_direct: bool) -> Setup:
    check_options(problem, options)
    config, usual = options.config, None
    if options.tol != 0 and not (is_direct and options.needs_proof):
        usual = choose_configs(problem, replace(options, scheme="residues"))[0]
        if usual is None:  # `config` cannot keep a normwise tol by rounding the lines
            check_options(problem, replace(options, bound="entrywise"))
    bands = plan_bands(problem, config, usual, is_direct=is_direct)
    return Setup(problem, backend, options.needs_proof, usual, None, is_direct=is_direct, bands=bands)
