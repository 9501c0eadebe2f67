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

_TRIALS = 6  # for a few arguments, the worst of this many is within a factor of about 2 of the worst case


Perturbation: TypeAlias = Callable[[NDArray[Any]], Any]
"""A function that takes real values and returns the relative change of each, in roundoffs."""


def _perturbed(given: Any, perturbation: Perturbation) -> tuple[NDArray[Any], ...]:
    """`given` with each finite real or imaginary part perturbed, as float64 words: two for float64, and else one."""
    x = np.array(given, np.complex128 if np.iscomplexobj(given) else np.float64)
    parts = x.reshape(-1).view(np.float64)
    low = np.zeros(parts.size * (precision(given.dtype) == precision(np.float64)))
    for start in range(0, parts.size, PIECE):
        own = parts[start : start + PIECE]
        finite = np.where(np.isfinite(own), own, 0)
        change = finite * perturbation(finite) * unit_roundoff(given.dtype)
        own += change
        if low.size:
            low[start : start + PIECE] = change - ((finite + change) - finite)
    return (x, low.view(x.dtype).reshape(x.shape)) if low.size else (x,)


def inherent_error(subject: Audited, reference: WideReference, progress: Progress) -> float:
    """The largest error of the weakest output over a few random perturbations of the arguments by a rounding error."""
    is_perturbed = [is_floating(jax.typeof(x)) for x in subject.arguments]
    if not any(is_perturbed):
        return 0.0
    has_float64 = any(own and precision(x.dtype) > 24 for x, own in zip(subject.arguments, is_perturbed, strict=True))
    count = max(reference.count, 1 + has_float64)
    runner, held = subject.runner(count), subject.operands(count)[: -len(is_perturbed)]
    run = runner.compiled(lambda operands: with_decisions(runner, operands))

    def results(perturbation: Perturbation) -> Any:
        pairs = zip(subject.arguments, is_perturbed, strict=True)
        return run([*held, *(_perturbed(x, perturbation) if own else x for x, own in pairs)])

    def jumps(sign: int) -> bool:
        """Whether perturbing the whole numbers by `sign` roundoffs changes a decision, or where Inf or NaN appears."""
        outputs, own = results(lambda x: sign * (x == np.rint(x)))
        return own != decisions or any(deviation(x, y).largest == np.inf for x, y in zip(outputs, base, strict=True))

    progress("Moving the arguments by a rounding", 0)
    base, decisions = results(lambda _: 0)
    # Whole numbers that the function compares, or that lie on the edge of its domain, are labels or exponents.
    keeps_whole = jumps(1) or jumps(-1)
    random, weakest, errors = np.random.default_rng(0), weakest_of(reference.outputs), []
    for trial in range(_TRIALS):
        progress("Moving the arguments by a rounding", trial / _TRIALS)
        outputs, _ = results(lambda x: random.uniform(-1, 1, x.size) * ~(keeps_whole & (x == np.rint(x))))
        errors.append(worst_error([outputs[weakest]], [base[weakest]], [reference.scales[weakest]]))
    return max(errors)
