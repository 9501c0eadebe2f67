"""A caller's array as JAX's, with no digit lost unseen."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.typing import NDArray

import mixpert


def dense(x: Any) -> Array | NDArray[Any]:
    """What is not yet JAX's stays NumPy's, whose 64-bit values JAX would narrow silently with x64 off."""
    if hasattr(x, "todense"):
        raise TypeError(
            f"A {type(x).__name__} is sparse, and this takes dense arrays. Pass x.todense() or x.toarray()."
        )
    if isinstance(x, mixpert.DoubleWord):
        raise TypeError("This takes plain arrays, not a DoubleWord. Pass x.high + x.low to round it to one word.")
    leaves = jax.tree.leaves(x)
    if any(isinstance(leaf, np.ma.MaskedArray) for leaf in leaves):
        raise TypeError("A masked array's mask would be ignored. Drop the masked rows, or pass x.filled(value).")
    if isinstance(x, Array) or hasattr(x, "__jax_array__") or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return jnp.asarray(x)
    given = np.asarray(x)
    return jnp.asarray(x) if given.dtype.kind in "OSUMm" else given  # JAX converts or refuses what is no NumPy number


def widened(x: Array, dtype: DTypeLike) -> Array:
    # Without the barrier, XLA on a GPU drops a caller's narrowing cast together with this one.
    return jnp.asarray(x if x.dtype == dtype else lax.optimization_barrier(x)).astype(dtype)


def rounded(x: Array | NDArray[Any], dtype: DTypeLike, stacklevel: int) -> Array:
    """`x` in `dtype`. `stacklevel` counts from the caller."""
    if isinstance(x, jax.core.Tracer) or x.dtype == dtype or (isinstance(x, Array) and np.can_cast(x.dtype, dtype)):
        return widened(jnp.asarray(x), dtype)
    given = np.asarray(x)
    with np.errstate(over="ignore", invalid="ignore"):
        kept = given.astype(dtype)
        loses_digits = not np.array_equal(given, kept, equal_nan=True)
    if loses_digits:
        remedy = (
            "Convert every operand to float64" if jax.enable_x64.value else "Enable jax_enable_x64 and pass float64"
        )
        warnings.warn(
            f"The {given.dtype} input was rounded to {kept.dtype}, and the result is for the rounded values. "
            f"{remedy} to keep its digits, or convert it yourself.",
            RuntimeWarning,
            stacklevel=stacklevel + 1,
        )
    return x.astype(dtype) if isinstance(x, Array) else jnp.asarray(kept)
