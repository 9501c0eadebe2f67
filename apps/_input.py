"""A caller's array as JAX's, with no digit lost."""

import numbers
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from numpy.typing import NDArray

import mixpert
from mixpert._arithmetic.floats import real_type
from mixpert._arithmetic.words import Words
from mixpert._jax.operands import fits
from mixpert._words.conversion import converted, in_type

Given: TypeAlias = Array | NDArray[Any]

_LAST_EXACT_INTEGER = 2**53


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


def holds(dtype: DTypeLike, x: Given) -> bool:
    """Whether every value of `x` is one of `dtype`. Under `jit` only its type can tell."""
    is_long_integer = x.dtype.kind in "iu" and x.dtype.itemsize == 8
    if np.can_cast(x.dtype, dtype) and not is_long_integer:
        return True
    return not isinstance(x, jax.core.Tracer) and fits(np.asarray(x), np.dtype(dtype))


def in_words(x: Given, dtype: DTypeLike, count: int = 2) -> Words:
    """One word if that holds it, and else up to `count`. `dtype` must hold `x`, or else have 64 bits and be enabled."""
    if holds(dtype, x):
        return (in_holding_type(x, dtype),)
    return tuple(word.astype(dtype) for word in converted(x, real_type(dtype), count, refuses=False).words)


def in_holding_type(x: Given, dtype: DTypeLike) -> Array:
    """In a type that holds its values, subnormal ones included."""
    return in_type(x, np.dtype(dtype)) if isinstance(x, Array) else jnp.asarray(np.asarray(x, dtype))
