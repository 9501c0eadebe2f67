"""The checks that the searches share."""

import numbers

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._input import dense, rounded


def vectors(name: str, x: ArrayLike, features: int | None = None) -> Array:
    """One vector per row."""
    given = dense(x)
    own = jax.dtypes.canonicalize_dtype(given.dtype)
    # Integers that JAX would wrap around become floats.
    wraps = own != given.dtype and own.kind in "iu" and not np.array_equal(given, given.astype(own))
    x = rounded(given, np.float32 if wraps else own, stacklevel=3)
    if jnp.iscomplexobj(x):
        raise TypeError(f"{name} must be real. Put the real and imaginary parts side by side.")
    if x.ndim != 2 or x.size == 0:
        raise ValueError(f"{name} must have the shape (samples, features), with at least one of each, not {x.shape}.")
    if features not in (None, x.shape[1]):
        raise ValueError(f"{name} has {x.shape[1]} features, but {features} were expected.")
    if not isinstance(x, jax.core.Tracer) and not jnp.isfinite(x).all():
        raise ValueError(f"{name} holds Inf or NaN. Drop or impute those samples.")
    return x


def count(name: str, value: object, samples: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a Python integer, static under jit, not {value!r}.")
    if int(value) < 1:
        raise ValueError(f"{name} must be at least 1, not {value}.")
    if samples is not None and int(value) > samples:
        raise ValueError(f"Expected {name} <= n_samples, but {name} = {value} and n_samples = {samples}.")
    return int(value)
