"""The errors of the values and vectors that `eig`, `eigh` and `svd` write."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...apps.linalg import Result
from ...wide._number import MultiWord
from .computing import MOST_WORDS, Computed
from .sure_digits import Bounded

_LEAST_GAP = 4  # values within this many error bounds of each other may be one repeated value
_REPEATED = "some values are equal within the error, so their vectors are just one basis of the space that they span."


def spectral_answer(
    a: Any,
    result: Result,
    values: Any,
    bases: Mapping[str, tuple[Any, int]],
    of_data: float = 0,
    units: Any = 1,
    observed: Any = 0,
) -> Computed:
    """Return the values and the bases of vectors, each with its error.

    Each of the `bases` comes with the axis along which its vectors lie, and its entries have these `units`.
    The error `of_data` is from the rounding of decimal text, where the result's own bound has no room for that.
    No vector's error is taken to be under the one that was `observed` for it.
    """
    error = float(result.error) + of_data
    meaning = "a proven bound over the largest magnitude" + ", with an estimate for rounding the data" * bool(of_data)
    if not isinstance(values, MultiWord):
        return Computed(
            result, {"values": Bounded(values)} | {name: Bounded(x) for name, (x, _) in bases.items()}, error, meaning
        )
    # No bound has room for the underflow of the data's words.
    sizes = np.abs(values.words[0])
    largest = float(sizes.max(initial=0))
    error += largest and max(a.shape) * math.ulp(0) / largest
    gaps = np.abs((values - values[:, None]).words[0]) / (largest or 1)
    arrays = {"values": Bounded.of(values, error, largest)}
    for name, (basis, axis) in bases.items():
        # A thin basis leaves out vectors, whose values are zero.
        own = np.vstack([gaps, sizes / (largest or 1)]) if basis.shape[axis] > len(sizes) else gaps
        errors = _vector_errors(own, error, len(values.words), observed, bool(result.converged))
        arrays[name] = Bounded.of(basis, np.expand_dims(errors * math.sqrt(basis.shape[axis]), axis), units)
    are_repeated = (gaps <= _LEAST_GAP * error).sum() > len(gaps)
    return Computed(result, arrays, error, meaning, cautions=dict.fromkeys(bases, _REPEATED) if are_repeated else {})


def _vector_errors(gaps: NDArray[Any], error: float, words: int, observed: Any, is_converged: bool) -> NDArray[Any]:
    """Return each vector's error: `error` over the gap to the nearest other value. Its gaps are a column of `gaps`.

    Any basis serves a repeated value, but more words might still part it, and until then no digit is sure.
    """
    are_near = gaps <= _LEAST_GAP * error
    errors = error / gaps.min(0, where=~are_near, initial=1)
    return np.asarray(
        np.where(
            are_near.sum(0) > 1, 1.0 if words < MOST_WORDS or not is_converged else errors, np.maximum(errors, observed)
        )
    )
