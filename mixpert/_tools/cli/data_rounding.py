"""How far the rounding of decimal data to words may move an answer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...wide._number import MultiWord

_TRIALS, _MARGIN = 3, 4  # a random disturbance can happen to cancel


def effect_of_rounding(change: Callable[..., Any], operands: Sequence[Any], magnified: float = 1) -> float:
    """An estimate. `change` takes disturbed operands, and gives how far they move the answer."""
    if not (isinstance(operands[0], MultiWord) and any(reading_error(x).any() for x in operands)):
        return 0.0
    rng = np.random.default_rng(0)
    changes = [change(*(_disturbed(x, rng, magnified) for x in operands)) for _ in range(_TRIALS)]
    return _MARGIN * float(np.max(changes, initial=0)) / magnified


def reading_error(x: MultiWord) -> NDArray[Any]:
    """Of each value. One that needs no last word was read exactly, unless that word underflowed."""
    first, *_, last = map(np.asarray, x.words)
    return np.asarray(abs(last) * 2.0**-52 + math.ulp(0) * ((first != 0) & (abs(first) < 2.0**-860)))


def _disturbed(x: MultiWord, rng: np.random.Generator, magnified: float) -> MultiWord:
    """As by a magnified rounding."""
    *others, last = x.words
    moves = magnified * reading_error(x) * rng.uniform(-1, 1, x.shape)
    return MultiWord(*others, np.asarray(last) + moves * (1 + 1j if x.dtype.kind == "c" else 1))
