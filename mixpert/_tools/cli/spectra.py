"""The errors of the values and vectors that `eigh` and `svd` write."""

import bisect
import itertools
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from ...apps.linalg import Result
from ...wide._number import MultiWord
from .computing import MOST_WORDS, Answer
from .sure_digits import Bounded

_APART = 4  # times the bound. Values that are no further apart may be one repeated value
_REPEATED = "some values are equal within the error, so their vectors are just one basis of the space that they span."


def spectral_answer(a: Any, result: Result, values: Any, bases: Mapping[str, tuple[Any, int]]) -> Answer:
    """Each of the `bases` comes with the axis along which its vectors lie."""
    error, meaning = float(result.error), "a proven bound over the largest magnitude"
    if not isinstance(values, MultiWord):
        return Answer(
            result, {"values": Bounded(values)} | {name: Bounded(x) for name, (x, _) in bases.items()}, error, meaning
        )
    # The bound has room for the rounding of decimal text, but not for its words' underflow.
    largest = float(np.abs(values.words[0]).max(initial=0))
    error += largest and max(a.shape) * math.ulp(0) / largest
    shares = list(values.to_fractions() / Fraction(largest or 1))
    arrays = {"values": Bounded.of(values, error, largest)}
    for name, (basis, axis) in bases.items():
        # A thin basis leaves out vectors, whose values are zero.
        errors = _vector_errors(shares, [Fraction(0)] * (basis.shape[axis] > len(shares)), error, len(values.words))
        arrays[name] = Bounded.of(basis, np.expand_dims(errors * math.sqrt(basis.shape[axis]), axis))
    ordered = sorted(shares)
    are_repeated = any(y - x <= _APART * error for x, y in itertools.pairwise(ordered))
    return Answer(result, arrays, error, meaning, cautions=dict.fromkeys(bases, _REPEATED) if are_repeated else {})


def _vector_errors(values: list[Fraction], others: list[Fraction], error: float, words: int) -> Any:
    """A vector turns by its residual over the gap to the nearest other value.

    Any basis serves a repeated value, but more words might still part it, and until then nothing is sure.
    """
    ordered, near, errors = sorted(values + others), Fraction(_APART * error), []
    for value in values:
        first, stop = bisect.bisect_left(ordered, value - near), bisect.bisect_right(ordered, value + near)
        gap = min((abs(value - ordered[i]) for i in (first - 1, stop) if 0 <= i < len(ordered)), default=1)
        errors.append(1.0 if stop - first > 1 and words < MOST_WORDS else error / float(min(gap, 1)))
    return np.array(errors)
