"""What to call in the function's place. Each remedy is run, and its digits are measured."""

import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..._errors import UnreachedWarning
from ..._support.progress import Progress
from ..emulate.api import emulate
from .blame import Blame
from .deviation import size_of, worst_error
from .findings import Remedy, digits_in, digits_of
from .reference import MOST_WORDS, WideReference
from .subject import Audited

_LEAST_GAIN = 0.5  # digits
_ALLOWED_LOSS = 1.0  # digits by which a remedy may fall short of those of the output's type


def tried_remedies(
    subject: Audited,
    reference: WideReference,
    attainable: float,
    blame: Callable[[], Blame],
    progress: Progress,
) -> Iterator[Remedy]:
    """Run and yield the remedies, from the cheapest up to the first that restores enough digits."""
    weakest = reference.weakest
    enough = digits_in(weakest.dtype) - _ALLOWED_LOSS
    needed = max(weakest.digits + _LEAST_GAIN, min(enough, attainable), 1)
    if weakest.digits < enough and digits_of(blame().error_with_exact_products()) >= needed:
        for tol, call in ((None, "mixpert.emulate(f)"), (0, "mixpert.emulate(f, tol=0)")):
            progress(f"Trying {call}", 0)
            yield (remedy := Remedy(call, _digits_emulated(subject, reference, tol)))
            if remedy.digits >= needed:
                return

    @functools.cache
    def widened(count: int) -> Any:
        runner = subject.runner(count, reads_constants=True)
        return runner.compiled(lambda operands: runner(operands).outputs)(subject.operands(count))

    for count in range(reference.count, MOST_WORDS):
        call = f"mixpert.widen(f, words={count})"
        progress(f"Trying {call}", 0)
        right = widened(max(count + 1, reference.most))
        shift = worst_error(right, reference.results, reference.scales)
        every = zip(right, reference.outputs, reference.scales, strict=True)
        scales = [scale if output.is_zero else size_of(x) for x, output, scale in every]
        yield (remedy := Remedy(call, digits_of(worst_error(widened(count), right, scales)), shift))
        if remedy.digits >= enough:
            return


def _digits_emulated(subject: Audited, reference: WideReference, tol: float | None) -> float:
    with warnings.catch_warnings(action="ignore", category=UnreachedWarning):
        found = subject.run_natively(functools.partial(emulate, tol=tol))
    results = [[np.asarray(found[index])] for index in subject.floating]
    return digits_of(worst_error(results, reference.results, reference.scales))
