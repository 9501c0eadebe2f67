"""Runs of a program on its samples, with the error of the output and the cost of each site."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from ..._jaxpr import jaxprs
from ..._jaxpr.jaxprs import Equation
from ..._jaxpr.program import Program
from ..._options import Options, tightest_tol
from ..._support.stopwatch import least_seconds
from ..._ways.explanation import Explanation
from ..emulate.outline import OutlineEntry
from ..emulate.products import avals, on_int8, sizes
from ..emulate.rewrite import Policy, evaluate
from ..emulate.sites import Site
from ..emulate.stepwise import Stepwise, run_dot
from .reference import accurate_product, reference_result
from .search import Candidate, Probe, Setting, Settings

CostName: TypeAlias = Literal["time", "operations"]
Metric: TypeAlias = Callable[[Any, Any], Any]

_FEWEST_TIMINGS = 3
_TIMING_SECONDS = 0.02
# A coarse setting can keep a loop from converging. A run fails once it has taken this many times the native steps.
_MOST_STEPS_PER_STEP = 10
_SPARE_STEPS = 100


def operations_of(eqn: Equation, explanation: Explanation | None) -> int:
    """INT8 multiply-adds. One in floats, native or in a fallback, counts as many as its type has bits."""
    dtype = avals(eqn)[2].dtype
    in_floats = jnp.finfo(dtype).bits * (4 if jnp.issubdtype(dtype, jnp.complexfloating) else 1)
    products = in_floats if explanation is None else explanation.products + (1 - explanation.int8_share) * in_floats
    return round(math.prod(sizes(eqn)) * products)


class _Sample(NamedTuple):
    program: Program
    reference: Any
    loop_steps: int


class _EndlessLoopError(Exception):
    pass


class _Native(Stepwise):
    def product(self, name: str, step: OutlineEntry, args: list[Any]) -> Sequence[Any]:
        return self.plain(step.eqn, args)


def _native_loop_steps(program: Program) -> int:
    runner = _Native()
    if any(eqn.primitive.name == "while" for eqn in jaxprs.all_equations(program.jaxpr)):
        runner.run(program.jaxpr, "", *program.inputs)
    return runner.loop_steps


class _Runner(Stepwise):
    """Computes each open site with `compute(name, eqn, operands)`."""

    def __init__(self, sample: _Sample, compute: Callable[..., Any], options: dict[str, Options | None]) -> None:
        super().__init__()
        self._sample, self._compute, self._options = sample, compute, options

    def product(self, name: str, step: OutlineEntry, args: list[Any]) -> Sequence[Any]:
        is_tuned = step.is_open and not step.is_factorization
        return [self._compute(name, step.eqn, args)] if is_tuned else self.plain(step.eqn, args)

    def traced_product(self, name: str, step: OutlineEntry, args: list[Any]) -> Sequence[Any]:
        options = self._options.get(name)
        return jaxprs.rebind(step.eqn, args) if options is None else [on_int8(step.eqn, args[0], args[1], options)]

    def count_loop_step(self) -> None:
        super().count_loop_step()
        if self.loop_steps > _MOST_STEPS_PER_STEP * self._sample.loop_steps + _SPARE_STEPS:
            raise _EndlessLoopError

    def outputs(self) -> list[Any] | None:
        """None if a loop did not end."""
        program = self._sample.program
        try:
            return self.run(program.jaxpr, "", *program.inputs)
        except _EndlessLoopError:
            return None


class ProgramBench:
    def __init__(
        self, programs: Sequence[Program], sites: Sequence[Site], options: Options, metric: Metric, cost: CostName
    ) -> None:
        self.operations: dict[Settings, int] = {}
        self._sites, self._options, self._metric, self._cost = sites, options, metric, cost
        self._samples = [
            _Sample(program, reference_result(program), _native_loop_steps(program)) for program in programs
        ]
        self._seconds: dict[Hashable, float] = {}

    def site_options(self, settings: Settings) -> dict[str, Options | None]:
        return {
            site.name: None
            if tol is None
            else dataclasses.replace(self._options, tol=max(tol, tightest_tol(site.dtype)))
            for site, tol in zip(self._sites, settings, strict=True)
        }

    def run(self, settings: Settings) -> Candidate:
        options = self.site_options(settings)
        spent: list[tuple[float, int]] = []

        def compute(name: str, eqn: Equation, args: list[Any]) -> Any:
            result, cost, operations = self._product(eqn, args, options[name])
            spent.append((cost, operations))
            return result

        errors = []
        for sample in self._samples:
            outputs = _Runner(sample, compute, options).outputs()
            errors.append(math.inf if outputs is None else self._error(outputs, sample))
        self.operations[settings] = sum(operations for _, operations in spent)
        return Candidate(settings, max(errors), math.fsum(cost for cost, _ in spent))

    def probe(self, setting: Setting) -> list[Probe]:
        options = self.site_options((setting,) * len(self._sites))
        costs, errors = collections.defaultdict[str, float](float), collections.defaultdict[str, float](float)

        def compute(name: str, eqn: Equation, args: list[Any]) -> Any:
            result, cost, _ = self._product(eqn, args, options[name])
            with jax.enable_x64(True):
                accurate = accurate_product(eqn, args)
                costs[name] += cost
                errors[name] += float(_squared_distance(result, accurate))
                return accurate.astype(result.dtype)

        for sample in self._samples:
            _Runner(sample, compute, {}).outputs()
        return [Probe(costs[site.name], errors[site.name]) for site in self._sites]

    def compiled(self, settings: Settings) -> tuple[float, float]:
        """The error and the seconds of the program as `jit` and `emulate` will run it."""
        policy = Policy(self._options, tuple(self.site_options(settings).items()), moves_factorizations=False)
        errors, seconds = [], 0.0
        by_text: dict[str, Callable[..., Any]] = {}
        for sample in self._samples:
            program = sample.program
            lowered = jax.jit(functools.partial(evaluate, program.jaxpr, policy)).lower(*program.inputs)
            if (text := lowered.as_text()) not in by_text:
                by_text[text] = lowered.compile()
            call = functools.partial(by_text[text], *program.inputs)
            errors.append(self._error(call(), sample))
            seconds += least_seconds(call, _TIMING_SECONDS, _FEWEST_TIMINGS)
        return max(errors), seconds

    def _error(self, outputs: list[Any], sample: _Sample) -> float:
        error = self._metric(sample.program.result(outputs), sample.reference)
        if np.ndim(error) != 0 or not jnp.issubdtype(np.asarray(error).dtype, jnp.number) or np.iscomplexobj(error):
            raise TypeError(f"metric must return one real number, the smaller the better, not {error!r}.")
        return math.inf if math.isnan(error) else float(error)

    def _product(self, eqn: Equation, args: list[Any], options: Options | None) -> tuple[Any, float, int]:
        """The result, its cost, and its operations."""
        explanations: list[Explanation] = []

        def noted_dot(*operands: Any) -> Any:
            result, explanation = run_dot(*operands)
            explanations.append(explanation())
            return result

        def multiply(dot: Callable[..., Any]) -> Any:
            return jaxprs.rebind(eqn, args)[0] if options is None else on_int8(eqn, args[0], args[1], options, dot)

        result = multiply(noted_dot)
        explanation = explanations[0] if explanations else None
        operations = operations_of(eqn, explanation)
        if self._cost == "operations":
            return result, operations, operations
        # Equal work is timed once, so that noise cannot make one of two like settings look cheaper.
        ran = explanation and (explanation.config, explanation.products, round(explanation.int8_share, 1))
        key = avals(eqn), str(eqn.params), ran
        if key not in self._seconds:
            call = functools.partial(multiply, lambda *operands: run_dot(*operands)[0])
            self._seconds[key] = least_seconds(call, _TIMING_SECONDS, _FEWEST_TIMINGS)
        return result, self._seconds[key], operations


@jax.jit
def _squared_distance(x: Any, y: Any) -> Any:
    """Over the entries where both are finite."""
    difference = jnp.abs(x.astype(y.dtype) - y)
    return jnp.square(jnp.where(jnp.isfinite(difference), difference, 0)).sum()
