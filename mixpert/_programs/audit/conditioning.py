"""The error that rounding the arguments would cause, even if the function itself were exact."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..._arithmetic.floats import precision, unit_roundoff
from ..._support.progress import Progress
from ..._widen.interpreter import is_floating
from .deviation import PIECE, worst_error
from .reference import Reference
from .subject import Subject

_TRIALS = 6  # Their worst is then within a factor of about 2 of the worst case, for a few arguments


def _moved(given: Any, random: np.random.Generator, size: float) -> tuple[NDArray[Any], ...]:
    """The words of `given * (1 + d)`, with each d uniform within `size` unit roundoffs."""
    x = np.array(given, np.complex128 if np.iscomplexobj(given) else np.float64)
    parts = x.reshape(-1).view(np.float64)
    low = np.zeros(parts.size * (precision(given.dtype) == precision(np.float64)))
    for start in range(0, parts.size, PIECE):
        own = parts[start : start + PIECE]
        finite = np.where(np.isfinite(own), own, 0)
        change = finite * random.uniform(-size, size, own.size) * unit_roundoff(given.dtype)
        own += change
        if low.size:
            low[start : start + PIECE] = change - ((finite + change) - finite)
    return (x, low.view(x.dtype).reshape(x.shape)) if low.size else (x,)


def inherent_error(subject: Subject, reference: Reference, progress: Progress) -> float:
    is_moved = [is_floating(jax.typeof(x)) for x in subject.arguments]
    if not any(is_moved):
        return 0.0
    has_float64 = any(own and precision(x.dtype) > 24 for x, own in zip(subject.arguments, is_moved, strict=True))
    count = max(reference.count, 1 + has_float64)
    runner, held = subject.runner(count), subject.operands(count)[: -len(is_moved)]
    run = runner.compiled(lambda operands: runner(operands).outputs)

    random = np.random.default_rng(0)

    def results(trial: int) -> Any:
        """The first moves nothing."""
        progress("Moving the arguments by a rounding", trial / (_TRIALS + 1))
        pairs = zip(subject.arguments, is_moved, strict=True)
        return run([*held, *(_moved(x, random, min(trial, 1)) if own else x for x, own in pairs)])

    unmoved = results(0)
    return max(worst_error(results(trial + 1), unmoved, reference.scales) for trial in range(_TRIALS))
