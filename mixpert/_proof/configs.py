"""Which configurations a call compiles. This follows from its shapes, types and options, never from a device.

An error is that before the final rounding, unless its function says otherwise.
"""

import functools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from .._engines.operand import SIDES
from .._engines.problem import Problem
from .._engines.schemes import SCHEMES, Config, scheme_of
from .._engines.schemes.common import Rounding
from .._options import Options

# The angle bound of two normal lines, over `inner` times their mean magnitudes.
_ORDINARY_OVERLAP = 2 / 3


def worst_errors(configs: Sequence[Config], inner: int) -> list[float]:
    """On any input, the errors over `norm2(row) * norm2(column)`. `inner` counts a line's real values."""
    scheme, inner = scheme_of(configs[0]), max(inner, 1)
    steps = (scheme.widest_step(configs, inner, side) for side in SIDES)
    a, b = (Rounding(step, step / 2, 1.0, np.inf, math.sqrt(inner)) for step in steps)
    return list(map(float, np.ravel(scheme.error(configs, a, b))))


def _ordinary_errors(configs: Sequence[Config], inner: int) -> list[float]:
    """What the angle bound can be expected to prove."""
    scheme, inner = scheme_of(configs[0]), max(inner, 1)
    steps = (scheme.ordinary_step(configs, inner, side) for side in SIDES)
    a, b = (Rounding(step, step / 2, math.sqrt(math.pi / 2 * inner), inner, math.sqrt(inner)) for step in steps)
    return list(map(float, np.ravel(scheme.error(configs, a, b)) / (_ORDINARY_OVERLAP * inner)))


def normwise_error(config: Config, problem: Problem) -> float:
    """The most that the rounded result of `config` can be off, over `norm2(row) * norm2(column)`."""
    return float(problem.with_rounding(worst_errors([config], problem.real_inner)[0]))


def check_config(config: Config | None, problem: Problem) -> None:
    if config is not None and config.products < (useful := _useful_configs(config.scheme, problem))[0].products:
        raise ValueError(
            f"{config} cannot hold a sum of K={problem.inner} terms. "
            f"Use from {useful[0].products} to {useful[-1].products} {config.scheme}."
        )


def _useful_configs(scheme: str, problem: Problem) -> Sequence[Config]:
    return SCHEMES[scheme].useful_configs(problem.real_inner, is_complex=problem.parts == 2)


def within(limit: float, configs: Sequence[Config], errors: Iterable[float]) -> list[Config]:
    return [config for config, error in zip(configs, errors, strict=True) if error <= limit]


def _first_adequate(useful: Sequence[Config], problem: Problem, tol: float, *, needs_proof: bool) -> int:
    """The index of the first that meets `tol`: on ordinary input if a proof will follow, and else on any."""
    errors = (_ordinary_errors if needs_proof else worst_errors)(useful, problem.real_inner)
    return useful.index(within(tol, useful, map(problem.with_rounding, errors))[0])


@functools.lru_cache(maxsize=1024)
def choose_configs(problem: Problem, options: Options) -> tuple[Config | None, tuple[Config, ...]]:
    """The usual way's configuration, or None if the product falls back; and the careful way's, cheapest first."""
    tol = options.tolerance(problem.result_type)
    if (config := options.config) is not None:
        check_config(config, problem)
        if options.needs_proof:
            return config, (config,)
        return config if normwise_error(config, problem) <= (options.tol or math.inf) else None, ()

    choices = []
    for name in [options.scheme] if options.scheme in SCHEMES else SCHEMES:
        useful = _useful_configs(name, problem)
        index = _first_adequate(useful, problem, tol, needs_proof=options.needs_proof)
        choices.append((useful[index], tuple(SCHEMES[name].ladder(useful, index))))
    if options.needs_proof:
        # A scheme that shares its code has the longer ladder. It also allows for heavy tails, so it wins a tie.
        choices.sort(key=lambda choice: not scheme_of(choice[0]).shares_code)
    return min((usual for usual, _ in choices), key=lambda x: x.products), choices[0][1] if options.needs_proof else ()


def configs_near(problem: Problem, tol: float) -> list[Config]:
    """Each scheme's few configurations around the one that ordinary input needs, and the whole default ladder."""
    configs, (_, ladder) = [], choose_configs(problem, Options(tol=tol))
    for name in SCHEMES:
        useful = _useful_configs(name, problem)
        usual = _first_adequate(useful, problem, tol, needs_proof=True)
        configs += [x for index, x in enumerate(useful) if -3 <= index - usual <= 1 or x in ladder]
    return configs
