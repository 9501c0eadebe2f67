"""Plain values of any type as one word or two, with all the digits that those can hold."""

import functools
import itertools
from fractions import Fraction
from numbers import Number
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from .._arithmetic import words
from .._arithmetic.words import as_rounded
from .operands import as_given


class Converted(NamedTuple):
    words: tuple[Array, ...]
    is_exact: Any = True  # for each value


def converted(x: Array | NDArray[Any], dtype: np.dtype[Any], *, refuses: bool) -> Converted:
    """Unless it `refuses` them, values beyond the words' range become Inf."""
    is_floating = jnp.issubdtype(x.dtype, jnp.floating)
    if x.dtype != object and x.dtype.itemsize < dtype.itemsize + is_floating:
        return Converted((in_type(x, dtype) if isinstance(x, Array) else jnp.asarray(x.astype(dtype, copy=False)),))
    if isinstance(x, Array):
        with jax.enable_x64(x.dtype.itemsize == 8):
            return (_of_wider_floats if is_floating else _of_integers)(x, dtype)
    if is_floating or (x.dtype != object and np.finfo(np.longdouble).nmant >= 63):
        high, low = of_floats(x, dtype, refuses=refuses)
        with np.errstate(invalid="ignore"):
            is_exact = (x.astype(np.longdouble) - high == low) | (x.astype(np.longdouble) == high)
    else:
        high, low, is_exact = _of_objects(x, dtype, refuses=refuses)
    return Converted(tuple(map(jnp.asarray, (high, low) if low.any() else (high,))), is_exact)


def _is_small(x: Array | NDArray[Any], dtype: np.dtype[Any], binades: int) -> Any:
    """Where host values need more than one normal word, but lie within so many binades of the subnormal numbers."""
    if isinstance(x, Array) or x.dtype.kind != "f" or x.dtype.itemsize <= dtype.itemsize:
        return np.False_
    tiny = np.finfo(dtype).smallest_normal
    with np.errstate(over="ignore"):
        return (x != 0) & (abs(x) < np.ldexp(tiny, binades)) & ((abs(x) < tiny) | (x.astype(dtype) != x))


def factors_in_range(x: Any, dtype: np.dtype[Any]) -> list[Any]:
    """Their product is `x`. Values so small that a word would be subnormal come raised, and then powers of two."""
    given, info = as_given(x), np.finfo(dtype)
    is_typed_wider = hasattr(x, "dtype") and jax.dtypes.canonicalize_dtype(given.dtype) == np.float64 != dtype
    if is_typed_wider or not (is_small := _is_small(given, dtype, 2 * info.nmant + 2)).any():
        return [x if isinstance(given, np.ndarray) else given]
    exponent = np.where(is_small, np.frexp(given)[1] - info.minexp // 2, 0)
    powers = (np.maximum(part, info.minexp) for part in (exponent // 2, exponent - exponent // 2))
    raised = np.ldexp(given, -exponent)
    return [raised if hasattr(x, "dtype") else raised.tolist(), *(np.ldexp(dtype.type(1), power) for power in powers)]


def refuse_underflow(x: Any, dtype: np.dtype[Any]) -> None:
    """A product may raise such values to any size."""
    binades = np.finfo(dtype).nmant + 2
    if _is_small(as_given(x), dtype, binades).any():
        least = np.ldexp(np.finfo(dtype).smallest_normal, binades)
        raise ValueError(
            f"Two {dtype} words cannot hold the digits of values under {least:.0e}. "
            "Rescale the operand, set those values to zero, or use float64 words with x64 on."
        )


def _of_wider_floats(x: Array, dtype: np.dtype[Any]) -> Converted:
    high = x.astype(dtype)
    rest = jnp.where(lax.is_finite(high), lax.stop_gradient(x - in_type(high, x.dtype)), 0)
    low = rest.astype(dtype)
    return Converted((high, low), in_type(high, x.dtype) + in_type(low, x.dtype) == x)


def in_type(word: Array, dtype: np.dtype[Any]) -> Array:
    return jnp.asarray(word if word.dtype == dtype else as_rounded(word), dtype)


@functools.partial(jax.jit, static_argnums=1)
def _of_integers(x: Array, dtype: np.dtype[Any]) -> Converted:
    """From the integers' quarters, each of which a word holds. Only 64-bit ones can be too long for two words."""
    step = 2 * x.dtype.itemsize
    tops = [x >> shift << shift for shift in range(0, 4 * step, step)]
    quarters = [(lower - upper).astype(dtype) for lower, upper in itertools.pairwise(tops)] + [tops[-1].astype(dtype)]
    halves = words.normalized(quarters[3], quarters[2]), words.normalized(quarters[1], quarters[0])
    total = words.add(*halves)
    rest = words.add(words.add(halves[0], (-total[0], -total[1])), halves[1])
    return Converted(total, rest[0] == 0)


def _of_objects(x: NDArray[Any], dtype: np.dtype[Any], *, refuses: bool) -> tuple[Any, Any, Any]:
    """Of Python's numbers, or of integers."""

    def one(value: Any) -> tuple[float, float, bool]:
        if not refuses and not isinstance(value, Number):
            return np.nan, 0.0, False
        if value != value or abs(value) in (0, np.inf):
            return float(value), 0.0, True
        if not refuses and abs(fraction(value)) > float(np.finfo(dtype).max):
            return np.inf, 0.0, False
        high, low = map(float, of_fractions(np.asarray(fraction(value)), dtype))
        return high, low, Fraction(high) + Fraction(low) == fraction(value)

    found: tuple[Any, Any, Any] = np.vectorize(one, otypes=[dtype, dtype, bool])(x)
    return found


def of_fractions(fractions: NDArray[np.object_], word: np.dtype[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    nearest = np.vectorize(functools.partial(_nearest, word), otypes=[word])
    high = nearest(fractions)
    return high, nearest(fractions - as_fractions(high))


def of_floats(values: NDArray[Any], word: np.dtype[Any], *, refuses: bool = True) -> tuple[NDArray[Any], NDArray[Any]]:
    wide = values.astype(np.longdouble, casting="safe")
    with np.errstate(over="ignore", invalid="ignore"):
        high = wide.astype(word)
        if refuses and (np.isinf(high) & np.isfinite(wide)).any():
            raise _too_large(word)
        return high, np.where(np.isfinite(high), wide - high, 0).astype(word)


def fraction(x: Any) -> Fraction:
    """A fraction of Python's own integers. `Fraction` would keep NumPy's, which overflow."""
    ratio = x.as_integer_ratio() if isinstance(x, np.floating) else Fraction(x).as_integer_ratio()
    return Fraction(*map(int, ratio))


def as_fractions(values: NDArray[Any]) -> Any:
    return np.vectorize(Fraction, otypes=[object])(values.astype(np.float64))


def _nearest(word: np.dtype[Any], x: Fraction) -> float:
    info, exponent = np.finfo(word), abs(x.numerator).bit_length() - x.denominator.bit_length()
    exponent -= abs(x) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    if abs(rounded := round(x / step) * step) > float(info.max):
        raise _too_large(word)
    return float(rounded)


def _too_large(word: np.dtype[Any]) -> OverflowError:
    return OverflowError(f"A value is beyond the range of {word} words. Rescale it.")
