"""The error that rounding the arguments would cause, even if the function itself were exact."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from ..._arithmetic.floats import precision, unit_roundoff
from ..._support.progress import Progress
from ..._widen.interpreter import is_floating
from .deviation import worst_error
from .reference import Reference
from .subject import Subject

_TRIALS = 6  # Their worst is then within a factor of about 2 of the worst case, for a few arguments


def _moved(given: Any, random: np.random.Generator | None) -> tuple[NDArray[Any], ...]:
    """The words of `given * (1 + d)`, with each d uniform within the unit roundoff. Without `random`, d is 0."""
    x = np.array(given, np.complex128 if np.iscomplexobj(given) else np.float64)
    parts = x.reshape(-1).view(np.float64)
    change = np.zeros_like(parts)
    if random:
        random.random(out=change)
        change -= 0.5
        change *= 2 * unit_roundoff(given.dtype)
        change *= np.where(np.isfinite(parts), parts, 0)
    if precision(given.dtype) < precision(np.float64):
        parts += change
        return (x,)
    high = parts + change
    low = np.where(np.isfinite(parts), change - (high - np.where(np.isfinite(parts), parts, 0)), 0)
    return tuple(word.view(x.dtype).reshape(x.shape) for word in (high, low))


def inherent_error(subject: Subject, reference: Reference, progress: Progress) -> float:
    is_moved = [is_floating(jax.typeof(x)) for x in subject.arguments]
    if not any(is_moved):
        return 0.0
    has_float64 = any(own and precision(x.dtype) > 24 for x, own in zip(subject.arguments, is_moved, strict=True))
    count = max(reference.count, 1 + has_float64)
    runner, held = subject.runner(count), subject.operands(count)[: -len(is_moved)]
    run = runner.compiled(lambda operands: runner(operands).outputs)

    def results(trial: int, random: np.random.Generator | None) -> Any:
        progress("Moving the arguments by a rounding", trial / (_TRIALS + 1))
        return run(
            [*held, *(_moved(x, random) if own else x for x, own in zip(subject.arguments, is_moved, strict=True))]
        )

    unmoved, random = results(0, None), np.random.default_rng(0)
    return max(worst_error(results(trial + 1, random), unmoved, reference.scales) for trial in range(_TRIALS))
