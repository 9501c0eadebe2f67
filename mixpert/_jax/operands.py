"""How every entry point takes its operands in. No digit of the caller's is lost here.

With x64 off, JAX would round NumPy's and Python's values to 32 bits. A value that this would change stays in a 64-bit
array instead. The result still has the type that JAX would give.
"""

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

_PYTHON_NUMBERS = {int, float, complex}  # whose type gives way to an array's
_FIRST_LOOK = 64  # values, which most often settle that an array needs the wider type


def taken_in(*operands: Any) -> list[Array]:
    given = list(map(as_given, operands))
    if all(isinstance(x, Array) for x in given):
        return [x for x in given if isinstance(x, Array)]
    with jax.numpy_dtype_promotion("standard"):
        result = jnp.result_type(*(jax.dtypes.canonicalize_dtype(_widest_type(x)) for x in given))
    return [
        x if isinstance(x, Array) else _on_device(x, result, type(y) in _PYTHON_NUMBERS)
        for x, y in zip(given, operands, strict=True)
    ]


def as_given(x: Any) -> Array | NDArray[Any]:
    """JAX's array, or else a plain NumPy array of the same values."""
    if hasattr(x, "todense"):
        raise TypeError(f"mixpert multiplies dense arrays, not a {type(x).__name__}. Pass x.todense() or x.toarray().")
    is_listed = isinstance(x, list | tuple)
    kinds = set(map(type, jax.tree.leaves(x))) if is_listed else set()
    is_traced = any(issubclass(kind, jax.core.Tracer) for kind in kinds)
    if is_traced or isinstance(x, Array | np.ma.MaskedArray) or hasattr(type(x), "__jax_array__"):
        return jnp.asarray(x)
    given = np.asarray(x)
    if given.dtype.kind in "SUMm":
        return jnp.asarray(x)  # for JAX's own refusal
    # NumPy rounds Python's long integers where they stand beside floats.
    may_be_rounded = is_listed and given.dtype.kind in "fc" and bool((abs(given) >= 2.0**53).any())
    given = np.asarray(x, object) if may_be_rounded else given
    if kinds & _PYTHON_NUMBERS and any(hasattr(kind, "dtype") for kind in kinds):
        with contextlib.suppress(OverflowError, TypeError):
            if fits(given, (own := jnp.asarray(x)).dtype):
                return own
    return given


def _holds(narrow: NDArray[Any], given: NDArray[Any]) -> Any:
    """Where the values are the same. NumPy would compare a 64-bit integer and a float by rounding the integer."""
    if given.dtype.kind in "iu" and given.dtype.itemsize == 8 and (abs(given.astype(float)) >= 2.0**53).any():
        given = given.astype(object)
    narrow = narrow.astype(object) if given.dtype == object else narrow
    return (narrow == given) | ((narrow != narrow) & (given != given))


def _on_device(given: NDArray[Any], result: np.dtype[Any], is_scalar: bool) -> Array:
    """In the first type that holds it. Integers try the result's, in which a product costs least."""
    widest = _widest_type(given)
    types = [jax.dtypes.canonicalize_dtype(widest), widest]
    is_integer = jnp.issubdtype(widest, jnp.integer)
    for dtype in [result] * (is_integer and jnp.issubdtype(result, jnp.floating) and not is_scalar) + types:
        if dtype == given.dtype or all(fits(x, dtype) for x in (given.flat[:_FIRST_LOOK], given)):
            kept = given.astype(dtype, copy=False)
            with jax.enable_x64(dtype.itemsize > types[0].itemsize or jax.enable_x64.value):
                return jnp.asarray(kept.item() if is_scalar else kept)
    raise ValueError(
        f"No JAX array can hold these values exactly, not even one of {widest}. Round them first, as by "
        f"np.asarray(x, np.{widest}), or keep more digits with mixpert.wide.asarray."
    )


@np.errstate(all="ignore")
def fits(given: NDArray[Any], dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` holds every value."""
    return bool(np.all(_holds(given.astype(dtype), given)))


def _widest_type(given: Array | NDArray[Any]) -> np.dtype[Any]:
    """Of JAX's types, the one for such values with x64 on."""
    if given.dtype != object:
        widest: Any = {"f": np.float64, "c": np.complex128}.get(given.dtype.kind)
        has_too_many_bits = widest is not None and given.dtype.itemsize > np.dtype(widest).itemsize
        return np.dtype(widest) if has_too_many_bits else np.dtype(given.dtype.type)
    objects = np.ravel(given)
    if strays := {type(x).__name__ for x in objects if not hasattr(x, "conjugate")}:
        raise TypeError(f"mixpert multiplies arrays of numbers, not of {min(strays)}. Pass a NumPy or JAX array.")
    return np.dtype(np.complex128 if any(map(np.iscomplexobj, objects)) else np.float64)


def check_shapes(lhs: Array, rhs: Array) -> None:
    if lhs.ndim == 0 or rhs.ndim == 0:
        raise ValueError(
            f"matmul needs at least one axis on each side, not {lhs.shape} and {rhs.shape}. Use * instead."
        )
    inner = rhs.shape[-min(rhs.ndim, 2)]
    if lhs.shape[-1] != inner:
        raise _ShapeError(
            f"Shapes {lhs.shape} and {rhs.shape} do not match: a has {lhs.shape[-1]} columns and b has {inner} rows. "
            "Transpose or swap an operand so that they agree."
        )


class _ShapeError(TypeError, ValueError):
    """JAX raises the first of these for mismatched shapes, and NumPy the second."""
