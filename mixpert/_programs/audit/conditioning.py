"""The error that rounding the arguments would cause, even if the function itself were exact."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

from ..._arithmetic.floats import precision, unit_roundoff
from ..._support.progress import Progress
from ..._widen.interpreter import is_floating
from .deviation import PIECE, deviation, worst_error
from .events import with_decisions
from .findings import weakest_of
from .reference import WideReference
from .subject import Audited

_TRIALS = 6  # Their worst is then within a factor of about 2 of the worst case, for a few arguments


Shifts: TypeAlias = Callable[[NDArray[Any]], Any]
"""For some values, by how many of their roundoffs each moves."""


def _moved(given: Any, shifts: Shifts) -> tuple[NDArray[Any], ...]:
    x = np.array(given, np.complex128 if np.iscomplexobj(given) else np.float64)
    parts = x.reshape(-1).view(np.float64)
    low = np.zeros(parts.size * (precision(given.dtype) == precision(np.float64)))
    for start in range(0, parts.size, PIECE):
        own = parts[start : start + PIECE]
        finite = np.where(np.isfinite(own), own, 0)
        change = finite * shifts(finite) * unit_roundoff(given.dtype)
        own += change
        if low.size:
            low[start : start + PIECE] = change - ((finite + change) - finite)
    return (x, low.view(x.dtype).reshape(x.shape)) if low.size else (x,)


def inherent_error(subject: Audited, reference: WideReference, progress: Progress) -> float:
    """Of the weakest output."""
    is_moved = [is_floating(jax.typeof(x)) for x in subject.arguments]
    if not any(is_moved):
        return 0.0
    has_float64 = any(own and precision(x.dtype) > 24 for x, own in zip(subject.arguments, is_moved, strict=True))
    count = max(reference.count, 1 + has_float64)
    runner, held = subject.runner(count), subject.operands(count)[: -len(is_moved)]
    run = runner.compiled(lambda operands: with_decisions(runner, operands))

    def results(shifts: Shifts) -> Any:
        pairs = zip(subject.arguments, is_moved, strict=True)
        return run([*held, *(_moved(x, shifts) if own else x for x, own in pairs)])

    def jumps(sign: int) -> bool:
        outputs, own = results(lambda x: sign * (x == np.rint(x)))
        return own != decisions or any(deviation(x, y).largest == np.inf for x, y in zip(outputs, unmoved, strict=True))

    progress("Moving the arguments by a rounding", 0)
    unmoved, decisions = results(lambda _: 0)
    # Whole numbers that the function compares, or that lie on the edge of its domain, are labels or exponents.
    keeps_whole = jumps(1) or jumps(-1)
    random, weakest, errors = np.random.default_rng(0), weakest_of(reference.outputs), []
    for trial in range(_TRIALS):
        progress("Moving the arguments by a rounding", trial / _TRIALS)
        outputs, _ = results(lambda x: random.uniform(-1, 1, x.size) * ~(keeps_whole & (x == np.rint(x))))
        errors.append(worst_error([outputs[weakest]], [unmoved[weakest]], [reference.scales[weakest]]))
    return max(errors)
