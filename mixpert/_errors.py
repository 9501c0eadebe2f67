"""What the library raises and warns, and the checks that more than one argument needs."""

import numbers
import sys
import warnings
from collections.abc import Sequence

_BETWEEN_CALLER_AND_LIBRARY = "mixpert", "jax", "contextlib"


class FallbackError(RuntimeError):
    """INT8 did not serve a whole product, and the call had `fallback="raise"`."""


class FallbackWarning(RuntimeWarning):
    """INT8 did not serve a whole product, and the call had `fallback="warn"`."""


class UnreachedError(ValueError):
    """A function has products that `emulate` cannot reach, and the call had `strict=True`."""


class UnreachedWarning(RuntimeWarning):
    """`emulate` could move no product of a function, or had to leave most of the known work native."""


class ConstantWarning(RuntimeWarning):
    """A function under `widen` has a long constant, which keeps only the digits of a float."""


class PlanError(ValueError):
    """A plan is damaged, comes from a newer mixpert, or does not fit the function."""


class ToleranceError(ValueError):
    """No setting that `tune` tried meets its `tol`. The least error that one reached is `best_error`."""

    best_error: float


def warn_caller(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn at the innermost line that is not in mixpert or JAX. A compiled program's callback may have none."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _BETWEEN_CALLER_AND_LIBRARY:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def checked_integer(name: str, value: object, lowest: int, highest: int) -> int:
    message = f"{name} must be an integer from {lowest} to {highest}, not {value!r}."
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(message)
    if not lowest <= int(value) <= highest:
        raise ValueError(message)
    return int(value)


def check_choice(name: str, value: object, choices: Sequence[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise ValueError(f"{name}={value!r} is not known. Use one of {', '.join(map(repr, choices))}.")
