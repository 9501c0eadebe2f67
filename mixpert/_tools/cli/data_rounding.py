"""How far the rounding of decimal data to words may move an answer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...wide._number import MultiWord

_TRIALS, _MARGIN = 3, 4  # a random disturbance can happen to cancel


def effect_of_rounding(
    deviation: Callable[..., Any], operands: Sequence[Any], magnified: float = 1, *, of_all: bool = False
) -> Any:
    """Estimate how far the rounding of the operands moves the answer, from a few random disturbances of them.

    `deviation` takes disturbed operands, and gives how far they move each part of the answer. Values that were read
    exactly stay as they are, unless the effect `of_all` is wanted.
    """
    if not isinstance(operands[0], MultiWord):
        return 0.0
    errors = [reading_error(x) + of_all * np.abs(x.words[0]) * 2.0 ** (1 - 53 * len(x.words)) for x in operands]
    if not any(x.any() for x in errors):
        return 0.0
    rng = np.random.default_rng(0)
    deviations = [
        deviation(*(_disturbed(x, magnified * error, rng) for x, error in zip(operands, errors, strict=True)))
        for _ in range(_TRIALS)
    ]
    return _MARGIN * np.max(deviations, 0) / magnified


def reading_error(x: MultiWord) -> NDArray[Any]:
    """Return the size of each value's error from being read into words.

    A value that needs no last word was read exactly, unless that word underflowed.
    """
    first, *_, last = map(np.asarray, x.words)
    return np.asarray(abs(last) * 2.0**-52 + math.ulp(0) * ((first != 0) & (abs(first) < 2.0**-860)))


def _disturbed(x: MultiWord, sizes: NDArray[Any], rng: np.random.Generator) -> MultiWord:
    *others, last = x.words
    moves = sizes * rng.uniform(-1, 1, x.shape) * (1 + 1j if x.dtype.kind == "c" else 1)
    return MultiWord(*others, np.asarray(last) + moves)
