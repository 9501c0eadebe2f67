"""A caller's array as JAX's, with no digit lost."""

import functools
import numbers
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.typing import NDArray

import mixpert

from ._scaling import ZERO, exponents, shifted

Given: TypeAlias = Array | NDArray[Any]

_LAST_EXACT_INTEGER = 2**53


class Words(NamedTuple):
    """`high + low`. Only long integers and NumPy's longdouble need a second word."""

    high: Array
    low: Array | None = None

    def moved(self, move: Callable[[Array], Array]) -> "Words":
        return Words(move(self.high), None if self.low is None else move(self.low))


def dense(x: Any) -> Given:
    """What is not yet JAX's stays NumPy's, whose 64-bit values JAX would narrow silently with x64 off."""
    if hasattr(x, "todense"):
        raise TypeError(
            f"A {type(x).__name__} is sparse, and this takes dense arrays. Pass x.todense() or x.toarray()."
        )
    if isinstance(x, mixpert.MultiWord):
        raise TypeError("This takes plain arrays, not wide numbers. Round them with x.astype(x.dtype).")
    leaves = jax.tree.leaves(x)
    if any(isinstance(leaf, np.ma.MaskedArray) for leaf in leaves):
        raise TypeError("A masked array's mask would be ignored. Drop the masked rows, or pass x.filled(value).")
    if isinstance(x, Array) or hasattr(x, "__jax_array__") or any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return jnp.asarray(x)
    given = np.asarray(x)
    if isinstance(x, list | tuple) and given.dtype.kind in "fO" and any(map(_is_long_integer, leaves)):
        return np.asarray(x, object)  # NumPy would round it beside a float
    return jnp.asarray(x) if given.dtype.kind in "OSUMm" else given  # JAX converts or refuses what is no NumPy number


def _is_long_integer(x: Any) -> bool:
    return isinstance(x, numbers.Integral) and abs(int(x)) > _LAST_EXACT_INTEGER


def float_type(*arrays: Given) -> np.dtype[Any]:
    """That of a result: JAX's own for these operands, and at least 32 bits."""
    nearest = (np.zeros((), complex if x.dtype.kind == "c" else float) if _is_beyond_jax(x) else x for x in arrays)
    return np.dtype(jnp.promote_types(jnp.result_type(*nearest, float), jnp.float32))


def _is_beyond_jax(x: Given) -> bool:
    return x.dtype.char in "OgG"


def _is_long(x: Given) -> bool:
    return x.dtype.kind in "iu" and x.dtype.itemsize == 8


def holds(dtype: DTypeLike, x: Given) -> bool:
    """Whether every value of `x` is one of `dtype`. Under `jit` only its type can tell."""
    if np.can_cast(x.dtype, dtype) and not _is_long(x):
        return True
    if isinstance(x, jax.core.Tracer):
        return False
    high, low = _split(np.asarray(x))
    with np.errstate(over="ignore", under="ignore"):
        return not np.any(low) and np.array_equal(high, high.astype(dtype), equal_nan=True)


def _split(x: Given) -> tuple[Any, Any]:
    """The nearest 64-bit floats, and what they leave out."""
    if _is_long(x):
        high, upper = x.astype(np.float64), x >> 32 << 32
        return high, (upper.astype(np.float64) - high) + (x - upper).astype(np.float64)
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        high = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        if x.dtype == object:
            return high, np.vectorize(_rounding_error, otypes=[float])(x)
        return high, np.where(np.isfinite(np.asarray(high)), x - high, 0).astype(high.dtype) if _is_beyond_jax(x) else 0


def _rounding_error(x: Any) -> float:
    return float(int(x) - Fraction(float(x))) if _is_long_integer(x) else 0.0


def in_words(x: Given, dtype: DTypeLike) -> Words:
    """`dtype` must hold `x`, or else have 64 bits and be enabled."""
    if holds(dtype, x) or not (_is_long(x) or _is_beyond_jax(x)):
        return Words(widened(x, dtype))
    high, low = _split(x)
    return Words(widened(high, dtype), widened(low, dtype))


def widened(x: Given, dtype: DTypeLike) -> Array:
    """In a type that holds its values, subnormal ones included."""
    if not isinstance(x, Array):
        return jnp.asarray(np.asarray(x, dtype))
    return x if x.dtype == dtype and not x.weak_type else _widened(x, np.dtype(dtype))


@functools.partial(jax.jit, static_argnums=1)
def _widened(x: Array, dtype: np.dtype[Any]) -> Array:
    # Without the barrier, XLA on a GPU drops a caller's narrowing cast together with this one.
    x = lax.optimization_barrier(x)
    if x.dtype == jnp.bfloat16:
        x = x.astype(jnp.float32)
    if x.dtype not in (jnp.float32, jnp.complex64) or jnp.finfo(dtype).bits == 32:
        return x.astype(dtype)

    def part(x: Array) -> Array:
        """XLA's conversion would flush a subnormal number."""
        info, sizes = jnp.finfo(x.dtype), exponents(x)
        lift = jnp.where((sizes < info.minexp) & (sizes != ZERO), info.nmant, 0)
        return shifted(shifted(x, lift).astype(jnp.float64), -lift)

    return (lax.complex(part(x.real), part(x.imag)) if jnp.iscomplexobj(x) else part(x)).astype(dtype)
