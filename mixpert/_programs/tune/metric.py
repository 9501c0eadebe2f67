"""The default measure of an output's error."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._arithmetic.floats import unit_roundoff


def is_floating(x: Any) -> bool:
    return hasattr(x, "dtype") and bool(jnp.issubdtype(x.dtype, jnp.inexact))


def relative_error(output: Any, reference: Any) -> float:
    """Frobenius, over all the floating-point arrays together. An Inf or NaN must be matched, and is then left out."""
    pairs = [pair for pair in zip(*map(jax.tree.leaves, (output, reference)), strict=True) if is_floating(pair[1])]
    actual, expected = (
        np.concatenate([np.zeros(0), *(np.ravel(_host(pair[side])) for pair in pairs)]) for side in (0, 1)
    )
    is_finite = np.isfinite(expected)
    if not is_finite.any():
        raise ValueError(
            "The function's output has no finite floating-point value to compare. "
            "Return one, check the sample for Inf and NaN, or pass metric=."
        )
    if not np.array_equal(actual[~is_finite], expected[~is_finite], equal_nan=True):
        return np.inf
    scale = np.abs(expected[is_finite]).max()
    if scale == 0:
        return np.inf if actual[is_finite].any() else 0.0
    with np.errstate(over="ignore", invalid="ignore"):
        difference, size = (
            np.linalg.norm(x / scale) for x in (actual[is_finite] - expected[is_finite], expected[is_finite])
        )
    # The reference is itself rounded to float64, so it cannot vouch for less.
    return max(float(difference / size), unit_roundoff(np.float64))


def _host(x: Any) -> Any:
    return np.asarray(x, np.complex128 if jnp.iscomplexobj(x) else np.float64)
