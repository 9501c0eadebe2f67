"""The checks that the searches share."""

import numbers
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mixpert._arithmetic.settings import unchecked
from mixpert._arithmetic.words import padded, two_sum

from .._input import Given, dense, float_type, holds, in_holding_type, in_words


def vectors(name: str, x: ArrayLike, features: int | None = None) -> Given:
    """One vector per row."""
    given = dense(x)
    if given.dtype.kind == "c":
        raise TypeError(f"{name} must be real. Put the real and imaginary parts side by side.")
    if given.ndim != 2 or given.size == 0:
        raise ValueError(
            f"{name} must have the shape (samples, features), with at least one of each, not {given.shape}."
        )
    if features not in (None, given.shape[1]):
        raise ValueError(f"{name} has {given.shape[1]} features, but {features} were expected.")
    if not isinstance(given, jax.core.Tracer) and not _is_finite(given):
        raise ValueError(f"{name} holds Inf or NaN. Drop or impute those samples.")
    return given


def _is_finite(x: Given) -> bool:
    if not isinstance(x, Array):
        return bool(np.isfinite(x.astype(float) if x.dtype == object else x).all())
    with jax.ensure_compile_time_eval():
        return bool(jnp.isfinite(x).all())


class Coordinates(NamedTuple):
    arrays: list[Array]  # each in a type that float64 holds, less `origin`
    origin: Array | None
    dtype: np.dtype[Any]  # of the results


def coordinates(*given: Given) -> Coordinates:
    """Values that float64 cannot hold, such as times in nanoseconds, are taken from the first point."""
    dtype = float_type(*given)
    with unchecked(np.float64):
        if all(holds(np.float64, x) for x in given):
            own = (
                x if isinstance(x, Array) else in_holding_type(x, dtype if holds(dtype, x) else np.float64)
                for x in given
            )
            return Coordinates(list(own), None, dtype)
        words = [padded(in_words(x, np.float64), 2) for x in given]
        is_long = jnp.stack([(low != 0).any(0) for _, low in words]).any(0)
        origin = jax.lax.stop_gradient(jnp.where(is_long, words[0][0][0], 0))
        return Coordinates([_moved(high, low, origin) for high, low in words], origin, dtype)


def _moved(high: Array, low: Array, origin: Array) -> Array:
    high, lost = two_sum(*jax.lax.optimization_barrier((high, -origin)))  # or XLA would cancel a constant
    moved, lost = two_sum(high, lost + low)
    if not isinstance(lost, jax.core.Tracer) and lost.any():
        raise ValueError(
            "The search is in float64, which holds neither these values nor their differences from the first point. "
            "Use coarser units, or accept the rounding with x.astype(numpy.float64)."
        )
    return jnp.where(lost == 0, moved, jnp.nan)


def count(name: str, value: object, samples: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer, static under jit, not {value!r}.")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}.")
    if samples is not None and int(value) > samples:
        raise ValueError(f"Expected {name} <= n_samples, but {name} = {value} and n_samples = {samples}.")
    return int(value)
