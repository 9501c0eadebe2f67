"""The checks that the solvers share."""

import numbers
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from .._input import Words, dense, float_type, holds, in_words
from .._products import roundoff
from .._settings import own_settings

# Rounding the exact answer costs one roundoff or two, and checking it costs another.
_LEAST_ROUNDOFFS = 4


def floats(*arrays: ArrayLike) -> tuple[list[Words], np.dtype[Any]]:
    """The operands in one type, and the answer's type. The first has 64 bits where the second would lose a digit."""
    given = list(map(dense, arrays))
    dtype = float_type(*given)
    working = dtype if all(holds(dtype, x) for x in given) else np.promote_types(dtype, np.float64)
    with own_settings(working):
        return [in_words(x, working) for x in given], dtype


def as_columns(b: Array) -> Array:
    return b if b.ndim == 2 else b[:, None]


def check_matrix(a: Array, *, square: bool) -> None:
    if a.ndim != 2 or a.size == 0:
        raise ValueError(f"Expected one matrix with at least one entry, not shape {a.shape}. Use jax.vmap for a stack.")
    if square and a.shape[0] != a.shape[1]:
        raise ValueError(f"Expected a square matrix, not shape {a.shape}. lstsq and svd take a rectangular one.")


def check_right_side(a: Array, b: Array) -> None:
    if b.ndim not in (1, 2) or len(b) != len(a):
        raise ValueError(f"b must be a vector or a matrix with the matrix's {len(a)} rows, not shape {b.shape}.")


def tolerance(tol: float | None, dtype: DTypeLike, default_roundoffs: float, words: int = 1) -> float:
    if tol is None:
        return default_roundoffs * roundoff(dtype) ** words
    if not isinstance(tol, numbers.Real):
        raise TypeError(f"tol decides what is compiled, so it must be a Python number, static under jit, not {tol!r}.")
    least = _LEAST_ROUNDOFFS * roundoff(dtype) ** words
    if not least <= float(tol) < 1:
        remedy = " For less, enable jax_enable_x64 and pass float64." * (jnp.finfo(dtype).bits == 32)
        remedy += " Leave tol out for the most accurate answer." * (tol < least)
        kind = f"{words} words of " * (words > 1) + str(jnp.dtype(dtype))
        raise ValueError(f"In {kind}, tol must be at least {least!r} and under 1, not {tol!r}.{remedy}")
    return float(tol)
