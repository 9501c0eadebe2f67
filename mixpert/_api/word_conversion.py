"""Plain values of any type as one word or two, with all the digits that those can hold."""

import functools
import itertools
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from .._arithmetic import words
from .._arithmetic.words import as_rounded
from .operands import holds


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
    if is_floating:
        high, low = of_floats(x, dtype, refuses=refuses)
        with np.errstate(invalid="ignore"):
            is_exact = (x.astype(np.longdouble) - high == low) | (x == high)
    else:
        high, low, is_exact = _of_objects(x, dtype, refuses=refuses)
    return Converted(tuple(map(jnp.asarray, (high, low) if low.any() else (high,))), is_exact)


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
    with np.errstate(over="ignore"):
        if x.dtype != object and np.all(holds(floats := x.astype(dtype), x)):
            return floats, np.zeros_like(floats), True

    def one(value: Any) -> tuple[float, float, bool]:
        if isinstance(value, float | np.floating) and (value == 0 or not np.isfinite(value)):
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
