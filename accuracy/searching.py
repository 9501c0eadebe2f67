"""The search for operands that break a bound. Hypothesis steers it toward the largest error over bound."""

import contextlib
import hashlib
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import hypothesis
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from jax.typing import DTypeLike

from .reference import Floats, Reference, is_violation
from .strategies import (
    Pair,
    Shape,
    Strategy,
    cancellation,
    exponent_spread,
    operands,
    opposed_magnitudes,
    range_ends,
    sparsity,
    subnormals,
    worst_digits,
)
from .subjects import Subject
from .violations import Violation, error_over_bound, shrink

SHAPES: tuple[Shape, ...] = ((32, 3, 7, 2), (8, 3, 256, 2))
"""The pool, as (batch, m, k, n). Each shape is compiled once, and one call checks a whole batch."""

STRATEGIES: tuple[Strategy, ...] = (
    worst_digits,
    sparsity,
    exponent_spread,
    operands,
    range_ends,
    cancellation,
    opposed_magnitudes,
    subnormals,
)

# Hypothesis spends about half of a round at random, and the rest climbing from the best that it found.
_MOST_DRAWS = 100
_FEWEST_DRAWS = 10


@dataclass
class Finding:
    """What the search learned of one subject at one shape.

    Attributes:
        examples: The distinct operand pairs checked.
        on_int8: Those that INT8 served whole.
        on_usual_way: Those that the angle bound proved, and `usual_ratio` is their largest error over bound.
        worst_ratio: The largest error over bound. Above 1 it is a violation.
        int8_ratio: The same, among calls that INT8 served whole, and `int8_bound` is the bound of that call.
        entrywise, normwise: The largest errors in each unit, away from the ends of the range.
    """

    subject: str
    dtype: str
    shape: Shape
    examples: int = 0
    on_int8: int = 0
    worst_ratio: float = 0.0
    int8_ratio: float = 0.0
    int8_bound: float = 0.0
    entrywise: float = 0.0
    normwise: float = 0.0
    violation: Violation | None = None
    on_usual_way: int = 0
    usual_ratio: float = 0.0


def search(
    subject: Subject,
    dtype: DTypeLike = np.float32,
    *,
    examples: int = 2000,
    seconds: float = math.inf,
    shapes: Sequence[Shape] = SHAPES,
    strategies: Sequence[Strategy] = STRATEGIES,
    seed: int = 0,
) -> list[Finding]:
    """Attack `subject` with at least `examples` distinct operand pairs, or for about `seconds` if that ends sooner.

    The shapes are (m, k, n) or (batch, m, k, n), and share the work evenly. Each gets a `Finding`.
    """
    share = -(-examples // len(shapes)), seconds / len(shapes)
    return [search_together([subject], dtype, shape, *share, strategies=strategies, seed=seed)[0] for shape in shapes]


def search_together(
    subjects: Sequence[Subject],
    dtype: DTypeLike,
    shape: Shape,
    examples: int,
    seconds: float = math.inf,
    *,
    strategies: Sequence[Strategy] = STRATEGIES,
    seed: int = 0,
    advance: Callable[[int], object] = lambda examples: None,
) -> list[Finding]:
    """Several subjects on the same examples, whose exact products are the costly part.

    The strategies take turns. Left to itself, Hypothesis would climb in one of them and neglect the others.
    """
    if len(shape) not in (3, 4) or min(shape) < 1:
        raise ValueError(f"A shape is (m, k, n) or (batch, m, k, n) with no empty axis, not {shape}.")
    shape = (1, *shape)[-4:]
    findings = [Finding(subject.name, np.dtype(dtype).name, shape) for subject in subjects]
    attack = _Attack(list(zip(subjects, findings, strict=True)), examples, time.monotonic() + seconds, advance)
    draws = min(max(examples // shape[0] // len(strategies), _FEWEST_DRAWS), _MOST_DRAWS)
    seeds, before = itertools.count(seed << 32), -1
    with contextlib.suppress(_Finished):
        while len(attack.seen) > before:  # a small strategy can run dry
            before = len(attack.seen)
            for strategy in strategies:
                attack.round(strategy(shape, dtype), draws, next(seeds))
    return findings


class _Found(Exception):
    pass


class _Finished(BaseException):
    """Not an Exception, which Hypothesis would try to shrink."""


@dataclass
class _Attack:
    standing: list[tuple[Subject, Finding]]
    examples: int
    deadline: float
    advance: Callable[[int], object]
    seen: set[bytes] = field(default_factory=set)
    broken: tuple[Subject, Finding] | None = None

    def round(self, strategy: st.SearchStrategy[Pair], draws: int, seed: int) -> None:
        """It ends at the first violation, which Hypothesis then simplifies with that subject alone."""

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=draws,
            database=None,
            deadline=None,
            derandomize=False,
            phases=(Phase.generate, Phase.target, Phase.shrink),
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )
        @hypothesis.given(strategy)
        def attempt(pair: Pair) -> None:
            if self.broken is None:
                self._explore(pair)
            if self.broken is not None and is_violation(error_over_bound(self.broken[0], *pair)):
                raise _Found(*pair)

        try:
            attempt()
        except _Found as found:
            assert self.broken is not None
            subject, finding = self.broken
            finding.violation = shrink(subject, *found.args)
            self.standing = [other for other in self.standing if other[1] is not finding]
            self.broken = None

    def _explore(self, pair: Pair) -> None:
        if not self.standing or len(self.seen) >= self.examples or time.monotonic() > self.deadline:
            raise _Finished
        is_new = np.array([self._is_new(a, b) for a, b in zip(*pair, strict=True)])
        if not is_new.any():
            return
        reference = Reference(*pair, sample=False)
        for index, (subject, finding) in enumerate(self.standing):
            ratio = _examine(subject, pair, reference, finding, is_new)
            if is_violation(ratio):
                self.broken = subject, finding
                return
            hypothesis.target(ratio, label=str(index))
        self.advance(len(self.seen))

    def _is_new(self, a: Floats, b: Floats) -> bool:
        count = len(self.seen)
        self.seen.add(hashlib.blake2b(a.tobytes() + b.tobytes(), digest_size=8).digest())
        return len(self.seen) > count


def _examine(subject: Subject, pair: Pair, reference: Reference, finding: Finding, is_new: Floats) -> float:
    answer, comparison, ratio = subject.examine(*pair, reference)
    finding.examples += int(is_new.sum())
    finding.on_int8 += int((answer.on_int8 & is_new).sum())
    finding.worst_ratio = max(finding.worst_ratio, ratio)
    if answer.on_int8.all() and ratio > finding.int8_ratio:
        finding.int8_ratio, finding.int8_bound = ratio, answer.bound
    if answer.by_angle_bound:
        finding.on_usual_way += int(is_new.sum())
        finding.usual_ratio = max(finding.usual_ratio, ratio)
    finding.entrywise = max(finding.entrywise, comparison.unexcused("entrywise"))
    finding.normwise = max(finding.normwise, comparison.unexcused("normwise"))
    return ratio
