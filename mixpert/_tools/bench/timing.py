"""Run the methods on one case, in turns, so that a change in the machine's speed touches all alike."""

import functools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._jax.lowering import own_settings
from ..._support.stopwatch import calls_to_fill, in_turns
from ..._ways.explanation import Explanation
from ...accuracy.reference import Reference
from ...wide._number import MultiWord
from .cases import SHAPES, BenchCase
from .methods import BASELINE, CEILING, BenchMethod
from .programs import CompiledMethod, UnavailableError, lower

_SAMPLED_LINES = 32
_SHORTEST_TURN = 0.02  # seconds; a quicker product is repeated within its turn


@dataclass(frozen=True)
class Timing:
    method: str
    backend: str | None  # None for a peer
    seconds: float  # the median turn
    spread: float  # the slowest turn less the quickest, over the median
    speedup: float  # over the baseline
    int8_products: float  # the time, in bare INT8 products
    error: float | None  # the largest over `|a| @ |b|`, on a sample of entries
    temporary_bytes: int
    compile_seconds: float
    config: str | None
    int8_share: float | None


@dataclass(frozen=True)
class CaseTimings:
    shape: str
    dimensions: tuple[int, int, int, int]
    dtype: str
    input: str
    array_bytes: int  # of a, b and c
    timings: list[Timing]
    unavailable: dict[str, str]

    @property
    def title(self) -> str:
        batch, rows, inner, columns = self.dimensions
        count = f"{batch} of " if batch > 1 else ""
        return f"{self.shape}: {count}{rows} x {inner} by {inner} x {columns}, {self.input} {self.dtype}"


class Entrant(NamedTuple):
    """A program that has run on one input, and is ready to be timed."""

    program: CompiledMethod
    call: Callable[[], tuple[Array, Array | None]]
    calls: int  # in a turn
    error: float | None
    explanation: Explanation | None


def compare(
    case: BenchCase, inputs: Sequence[str], methods: Mapping[str, BenchMethod], turns: int, seed: int
) -> Iterator[CaseTimings]:
    """One comparison per input. `methods` holds the baseline and the ceiling."""
    programs: dict[str, CompiledMethod] = {}
    unavailable: dict[str, str] = {}
    for name, method in methods.items():
        try:
            programs[name] = lower(method, *case.floats)()
        except UnavailableError as error:
            if name in (BASELINE, CEILING):
                raise
            unavailable[name] = str(error)
    for kind in inputs:
        with own_settings():
            a, b = map(jnp.asarray, case.operands(kind, seed))
            entrants = {name: warm_up(program, a, b) for name, program in programs.items()}
            timings = take_turns(entrants, turns)
        dimensions = batch, rows, _, columns = SHAPES[case.shape](case.size)
        array_bytes = a.nbytes + b.nbytes + batch * rows * columns * a.itemsize
        yield CaseTimings(case.shape, dimensions, case.dtype, kind, array_bytes, timings, unavailable)


def warm_up(program: CompiledMethod, a: Array, b: Array) -> Entrant:
    operands = program.method.operands(a, b)
    call = functools.partial(program.run, *operands)
    calls = calls_to_fill(call, _SHORTEST_TURN)
    result, record = call()
    error = _sampled_error(result, *(operands if isinstance(result, MultiWord) else (a, b)))
    return Entrant(program, call, calls, error, program.explain(record))


def take_turns(entrants: Mapping[str, Entrant], turns: int) -> list[Timing]:
    calls, repeats = [x.call for x in entrants.values()], [x.calls for x in entrants.values()]
    times = dict(zip(entrants, in_turns(calls, repeats, turns), strict=True))
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    return [
        Timing(
            method=name,
            backend=None if explanation is None else explanation.backend,
            seconds=medians[name],
            spread=(max(times[name]) - min(times[name])) / medians[name],
            speedup=medians[BASELINE] / medians[name],
            int8_products=medians[name] / medians[CEILING],
            error=error,
            temporary_bytes=program.run.memory_analysis().temp_size_in_bytes,
            compile_seconds=program.compile_seconds,
            config=None if explanation is None else _route(explanation),
            int8_share=None if explanation is None else explanation.int8_share,
        )
        for name, (program, _, _, error, explanation) in entrants.items()
    ]


def _route(explanation: Explanation) -> str:
    return "direct" if explanation.way == "direct" else str(explanation.config or explanation.fallback)


def _sampled_error(result: Any, lhs: Any, rhs: Any) -> float | None:
    """Against the exact product of some lines, in the first matrix of a batch."""
    if not jnp.issubdtype(result.dtype, jnp.inexact):
        return None
    c, a, b = (x[0] if x.ndim == 3 else x for x in (result, lhs, rhs))
    rows, columns = (slice(None, None, max(1, size // _SAMPLED_LINES)) for size in c.shape)
    return Reference(a[rows], b[:, columns], sample=False).compare(c[rows, columns]).errors().entrywise
