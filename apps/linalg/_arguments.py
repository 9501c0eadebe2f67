"""The checks that the solvers share."""

import numbers
from typing import Any

import jax.numpy as jnp

from mixpert._linalg.method import Method

# Rounding the exact answer costs one roundoff or two, and checking it costs another.
_LEAST_ROUNDOFFS = 4


def check_matrix(a: Any, *, square: bool) -> None:
    if a.ndim != 2 or a.size == 0:
        raise ValueError(f"Expected one matrix with at least one entry, not shape {a.shape}. Use jax.vmap for a stack.")
    if square and a.shape[0] != a.shape[1]:
        raise ValueError(f"Expected a square matrix, not shape {a.shape}. lstsq and svd take a rectangular one.")


def check_right_side(a: Any, b: Any) -> None:
    if b.ndim not in (1, 2) or len(b) != len(a):
        raise ValueError(f"b must be a vector or a matrix with the matrix's {len(a)} rows, not shape {b.shape}.")


def _static(name: str, value: Any) -> float:
    """`value` as a float. Anything but a Python number, such as a tracer, is refused."""
    if not isinstance(value, numbers.Real):
        raise TypeError(
            f"{name} decides what is compiled, so it must be a Python number, static under jit, not {value!r}."
        )
    return float(value)


def tolerance(tol: float | None, method: Method) -> float | None:
    """`tol` as a float, once it is checked to be within reach of the method's precision. None stays None."""
    if tol is None:
        return None
    if not (least := _LEAST_ROUNDOFFS * method.eps) <= _static("tol", tol) < 1:
        remedy = " For less, enable jax_enable_x64 and pass float64." * (jnp.finfo(method.dtype).bits == 32)
        remedy += " Leave tol out for the most accurate answer." * (tol < least)
        kind = f"{method.words} words of " * (method.words > 1) + str(method.dtype)
        raise ValueError(f"In {kind}, tol must be at least {least!r} and under 1, not {tol!r}.{remedy}")
    return float(tol)


def checked_rcond(rcond: float) -> float:
    if not 0 <= _static("rcond", rcond) < 1:
        raise ValueError(
            f"rcond is a share of the largest singular value, from 0 to under 1, such as 1e-12, not {rcond!r}."
        )
    return float(rcond)
