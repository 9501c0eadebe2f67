"""The right results. They come from the function in more and more words, until two such runs agree."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

from ..._arithmetic.floats import precision, unit_roundoff
from ..._support.progress import Progress
from ..._widen.interpreter import Step, is_floating
from .deviation import HostWords, deviation, relative, size_of
from .findings import Output, weakest_of
from .range_limits import are_out_of_range
from .steps import Position, noting
from .subject import Audited

MOST_WORDS = 4
_AGREEMENT = 1e-4  # two references must agree to this share of the native error
_NOISE = 2.0**20  # a result that shrinks with the roundoff counts as zero up to this many roundoffs
# Two references can agree by losing the same digits. So a program up to this size always runs in the most words too.
_SMALL_WORK, _SMALL_STEPS = 1 << 22, 2000

Doubt: TypeAlias = Literal["no floats", "unsettled", "unsettled on the way", "endless", "not finite", "out of range"]


@dataclass(frozen=True)
class WideReference:
    count: int  # the fewest words whose run agrees with the reference
    most: int  # the words in which the reference ran
    results: list[HostWords]  # the right results, cut to `count` words
    outputs: list[Output]
    scales: list[float]  # the divisors that turn each output's deviation into an error in the weakest one's type
    doubt: Doubt | None = None  # why no digits can be claimed

    @property
    def weakest(self) -> Output:
        return self.outputs[weakest_of(self.outputs)]


class _Run(NamedTuple):
    count: int  # type: ignore[assignment]
    results: list[HostWords]
    totals: NDArray[Any]
    has_ended: bool


def _run(subject: Audited, count: int, is_small: bool) -> _Run:
    """Run the function in `count` words. In a small program, each line also totals the magnitudes of its sums.

    The totals show how the run went on the way. Muller's recurrence needs that: it ends at the same wrong limit in any
    precision, but goes astray later in more words.
    """
    runner = subject.runner(count)
    lines = {line: index for index, line in enumerate(sorted({x.line for x in subject.steps(MOST_WORDS)}))}

    def is_totalled(x: Position) -> bool:
        return (
            is_small
            and not x.is_in_while
            and x.eqn.primitive.name in ("add", "sub")
            and is_floating(x.eqn.outvars[0].aval)
        )

    def size(step: Step, found: Sequence[Any]) -> Array:
        return jnp.abs(step.interpreter.as_words(found[0], step.results[0])[0]).sum()

    def run(operands: Sequence[Any]) -> Any:
        totals = jax.new_ref(jnp.zeros(len(lines) + 1))

        def record(positions: list[Position], sizes: Array) -> None:
            totals[...] = totals[...].at[np.array([lines.get(x.line, -1) for x in positions])].add(sizes)

        return runner(operands, noting(is_totalled, size, record)), totals[...]

    outcome, totals = runner.compiled(run)(subject.operands(count))
    return _Run(count, outcome.outputs, totals, outcome.while_turns < runner.most_turns)


@np.errstate(invalid="ignore", divide="ignore")
def _agree_on_the_way(low: _Run, high: _Run) -> bool:
    """Whether each line's total is alike in the two runs, or else differs by a factor of `_NOISE` or more.

    The second case is a total of mere rounding errors, as in Kahan's sum, which shrinks by a whole word.
    """
    ratios = abs(np.log(low.totals / high.totals))
    return not ((ratios > _AGREEMENT) & (ratios < math.log(_NOISE))).any()


def _judged(native: NDArray[Any], low: _Run, high: _Run, index: int) -> Literal["settled", "zero", "unsettled"]:
    """Whether two runs agree on an output, show that it is zero but for rounding, or leave it unsettled."""
    own, between = (deviation(x, high.results[index]) for x in ([native], low.results[index]))
    least = unit_roundoff(native.dtype) * own.size
    if not between.largest or between.largest <= _AGREEMENT * min(max(own.largest, least), own.size):
        return "settled" if own.size else "zero"
    bits = precision(np.float64)
    noise = np.fmax(
        size_of(low.results[index]) * 2.0 ** (low.count * bits), size_of([native]) / unit_roundoff(native.dtype)
    )
    is_noise = high.count == MOST_WORDS and own.size <= _NOISE * noise * 2.0 ** (-MOST_WORDS * bits)
    return "zero" if is_noise and math.isfinite(between.largest) else "unsettled"


def find_reference(subject: Audited, progress: Progress) -> WideReference:
    first = min(subject.fewest_words, MOST_WORDS - 1)
    if not subject.floating:
        return WideReference(MOST_WORDS // 2, MOST_WORDS // 2, [], [], [], "no floats")
    steps = subject.steps(first)
    is_small = len(steps) <= _SMALL_STEPS and steps.work(subject.while_turns) <= _SMALL_WORK

    @functools.lru_cache(maxsize=3)
    def run(count: int) -> _Run:
        progress(f"Running the reference in {count} word{'s' * (count > 1)}", (count - 1) / MOST_WORDS)
        return _run(subject, count, is_small)

    pairs = [(first, first + 1)] * (not is_small) + [(count, MOST_WORDS) for count in range(first, MOST_WORDS)]
    doubt: Doubt | None = None
    for fewer, more in dict.fromkeys(pairs):
        low = run(fewer)
        high = run(more) if low.has_ended else low
        if not high.has_ended:
            doubt, verdicts = "endless", ["unsettled"] * len(subject.results)
            break
        verdicts = [_judged(x, low, high, index) for index, x in enumerate(subject.results)]
        doubt = "unsettled" if "unsettled" in verdicts else None
        if not doubt and not _agree_on_the_way(low, high):
            doubt, verdicts = "unsettled on the way", ["unsettled"] * len(verdicts)
        if not doubt and (more == MOST_WORDS or "settled" in verdicts):  # or else both may have lost everything
            break
    if not doubt and (is_small or subject.has_float64 or "settled" not in verdicts):
        progress("Looking for values beyond float64's range", 0)
        verdicts = ["unsettled" if x else own for x, own in zip(are_out_of_range(subject), verdicts, strict=True)]
        doubt = "out of range" if "unsettled" in verdicts else None

    pairs_of_results = zip(high.results, verdicts, strict=True)
    right = [_zeros_for(x) if verdict == "zero" else x for x, verdict in pairs_of_results]
    largest = float(
        np.fmax.reduce([0, *(size_of(x) for x, own in zip(right, verdicts, strict=True) if own == "settled")])
    )
    outputs = [_output(*each, largest) for each in zip(subject.results, right, verdicts, strict=True)]
    errors = [x.error for x in outputs]
    if not doubt and (any(map(math.isnan, errors)) or all(math.isnan(size_of(x)) for x in right)):
        doubt = "not finite"
    # Where all should be zero, what follows is measured against the native error.
    scales = [size_of(x) or largest or size_of([native]) for x, native in zip(right, subject.results, strict=True)]
    unit = unit_roundoff(outputs[weakest_of(outputs)].dtype)
    scales = [scale * (unit_roundoff(x.dtype) / unit) for scale, x in zip(scales, outputs, strict=True)]
    return WideReference(low.count, high.count, [x[: low.count] for x in right], outputs, scales, doubt)


def _zeros_for(x: HostWords) -> HostWords:
    return [np.where(np.isfinite(x[0]), 0, x[0])]


def _output(native: NDArray[Any], right: HostWords, verdict: str, largest: float) -> Output:
    """Compare one native result with the right one. `largest` is the largest right value of all the outputs."""
    found = deviation([native], right)
    error = relative(found.largest, largest if verdict == "zero" else found.size)
    is_known = verdict != "unsettled" and not found.lacks_right_value
    kind: Any = complex if np.iscomplexobj(native) else float
    value, right_value = kind(native.flat[found.place]), kind(sum(x.flat[found.place] for x in right[::-1]))
    if not np.isfinite(right[0].flat[found.place]):
        right_value = kind(right[0].flat[found.place])
    index = tuple(map(int, np.unravel_index(found.place, native.shape)))
    if not is_known:
        error = right_value = math.nan
    return Output(native.dtype.name, error, index, value, right_value, verdict == "zero")
