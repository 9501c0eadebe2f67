"""How far one result lies from another, on the host."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

HostWords: TypeAlias = Sequence[NDArray[Any]]
"""Arrays whose sum is a result. A native result has a single array."""

PIECE = 1 << 16  # values at a time, so that comparing takes next to no memory


class Deviation(NamedTuple):
    """The largest distance between a result and the right one. An Inf or NaN that is not matched deviates by Inf."""

    largest: float
    place: int  # in the flattened array
    size: float  # the largest finite right value, or NaN if none is finite
    lacks_right_value: bool  # whether some right value is NaN where the result is not


@np.errstate(over="ignore", invalid="ignore")
def deviation(found: HostWords, right: HostWords) -> Deviation:
    largest, place, size, lacks = 0.0, 0, math.nan, False
    found, right = ([x.reshape(-1) for x in words] for words in (found, right))
    for start in range(0, right[0].size, PIECE):
        x, y = ([_in_float64(word[start : start + PIECE]) for word in words] for words in (found, right))
        distance = abs(np.asarray(sum(a - b for a, b in itertools.zip_longest(x, y, fillvalue=0))))
        is_finite, is_matched = np.isfinite(y[0]), (x[0] == y[0]) | (np.isnan(x[0]) & np.isnan(y[0]))
        distance = np.where(~is_finite & is_matched, 0, np.where(np.isnan(distance), np.inf, distance))
        if distance.max() > largest:
            largest, place = float(distance.max()), start + int(distance.argmax())
        size = float(np.fmax.reduce(abs(y[0][is_finite]), initial=size))
        lacks |= bool((np.isnan(y[0]) & ~is_matched).any())
    return Deviation(largest, place, size, lacks)


def _in_float64(x: NDArray[Any]) -> NDArray[Any]:
    return x.astype(np.complex128 if np.iscomplexobj(x) else np.float64, copy=False)


def size_of(x: HostWords) -> float:
    """The largest finite magnitude in `x`, or NaN if no value is finite."""
    return deviation(x[:1], x[:1]).size


def relative(distance: float, scale: float) -> float:
    """`distance / scale`. Without a positive scale it is Inf, or 0 for no distance."""
    return distance / scale if scale > 0 else math.inf if distance else 0.0


def worst_error(found: Sequence[HostWords], right: Sequence[HostWords], scales: Sequence[float]) -> float:
    return max(relative(deviation(x, y).largest, scale) for x, y, scale in zip(found, right, scales, strict=True))
