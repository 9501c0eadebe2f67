"""Plain values of any type as words, with all the digits that those can hold."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike
from numpy.typing import NDArray

from .._arithmetic.floats import joined, precision, real_parts, real_type, to_holder
from .._arithmetic.words import Words, as_rounded, bits_of, complex_of, normalized
from .._jax.operands import as_given
from .exact import exact_parts, nearest_words

WORD_TYPES = tuple(map(np.dtype, ("float32", "float64", "complex64", "complex128")))
MOST_WORDS = {np.dtype(np.float32): 2, np.dtype(np.float64): 4}


def word_type(dtype: DTypeLike) -> np.dtype[Any]:
    word = np.dtype(dtype)
    if word not in WORD_TYPES:
        raise TypeError(
            f"The words of a wide number are float32, float64, complex64 or complex128, not {word}. "
            "To convert values of any type, use mixpert.wide.asarray."
        )
    if precision(word) > 24 and not jax.enable_x64.value:
        raise TypeError(
            'Float64 words need jax.config.update("jax_enable_x64", True). Without it, '
            'wide.asarray(x, dtype="float32") keeps 14 digits of x in float32 words.'
        )
    return word


def checked_count(words: Any, dtype: np.dtype[Any]) -> int:
    real = np.finfo(dtype).dtype
    if not isinstance(words, int | np.integer) or not 2 <= words <= MOST_WORDS[real]:
        raise ValueError(
            f"A wide number has 2, 3 or 4 words of float64, or 2 of float32, not {words!r} of {real}. For 32, 48 or 64 "
            "digits use wide.asarray(x, words=2), 3 or 4, and for more a library such as python-flint."
        )
    return int(words)


class Converted(NamedTuple):
    words: Words
    excess: Any = 0  # for each value, a number with the sign of what the words leave of it


def converted(x: Array | NDArray[Any], real: np.dtype[Any], count: int, *, refuses: bool = True) -> Converted:
    """Convert to at most `count` words with parts of the type `real`.

    A host value past their range raises an error if `refuses`, and else becomes Inf.
    """
    if x.dtype.kind not in "OU" and _bits_in(x.dtype) <= precision(real):
        dtype = np.result_type(real, np.complex64) if jnp.iscomplexobj(x) else real
        return Converted((in_type(x, dtype) if isinstance(x, Array) else jnp.asarray(x.astype(dtype, copy=False)),))
    if isinstance(x, Array):
        with jax.enable_x64(x.dtype.itemsize >= 8 or jax.enable_x64.value):
            parts = [_of_wider(part, real, count) for part in real_parts(x)]
        *words, excess = parts[0] if len(parts) == 1 else complex_of(*parts)
        return Converted(tuple(words), excess)
    *found, excess = on_host(x, real, count, refuses=refuses)
    while len(found) > 1 and not found[-1].any():
        found.pop()
    return Converted(tuple(map(jnp.asarray, found)), excess)


def _bits_in(dtype: np.dtype[Any]) -> int:
    if dtype == np.longdouble or dtype == np.clongdouble:
        return int(np.finfo(dtype).nmant) + 1
    return precision(dtype) if jnp.issubdtype(dtype, jnp.inexact) else 8 * dtype.itemsize


def in_type(word: Array, dtype: np.dtype[Any]) -> Array:
    """Convert to the nearest values of `dtype`, subnormal ones included."""
    if word.dtype == dtype:
        return jnp.asarray(word, dtype)
    exponent_bits = {jnp.finfo(x).nexp for x in (word.dtype, dtype) if jnp.issubdtype(x, jnp.inexact)}
    return _across_ranges(word, dtype) if exponent_bits == {8, 11} else jnp.asarray(as_rounded(word), dtype)


@functools.partial(jax.jit, static_argnums=1)
def _across_ranges(x: Array, dtype: np.dtype[Any]) -> Array:
    return joined([_cast(part, real_type(dtype)) for part in real_parts(as_rounded(x))]).astype(dtype)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _cast(x: Array, dtype: np.dtype[Any]) -> Array:
    """Convert between float64 and float32 or bfloat16. Subnormals go by their bits, or a CPU would flush them."""
    if dtype == np.float64:
        bits, info = bits_of(to_holder(x)), np.finfo(np.float32)
        units = bits & int(np.iinfo(np.int32).max)
        small = units.astype(dtype) * float(info.smallest_subnormal)
        return jnp.where(units < 1 << info.nmant, jnp.where(bits < 0, -small, small), x.astype(dtype))
    narrow, integer = jnp.finfo(dtype), np.dtype(f"int{8 * dtype.itemsize}")
    units = jnp.rint(jnp.abs(x) * 2.0 ** (narrow.nmant - narrow.minexp))
    bits = units.astype(integer) | jnp.where(jnp.signbit(x), np.iinfo(integer).min, 0).astype(integer)
    return jnp.where(jnp.abs(x) < 2.0**narrow.minexp, lax.bitcast_convert_type(bits, dtype), x.astype(dtype))


@_cast.defjvp
def _(dtype: np.dtype[Any], primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    with jax.enable_x64(True):
        return _cast(primals[0], dtype), tangents[0].astype(dtype)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _of_wider(x: Array, dtype: np.dtype[Any], count: int) -> Words:
    """Split real values of a wider type into at most `count` words, followed by their `Converted.excess`."""
    pieces, length = [], precision(dtype)
    if jnp.issubdtype(x.dtype, jnp.integer):
        for shift in reversed(range(0, 8 * x.dtype.itemsize, length - 1)):
            pieces.append((top := x >> shift << shift).astype(dtype))
            x -= top
        pieces, rest = list(normalized(tuple(pieces), is_unique=True)), jnp.zeros_like(x, dtype)
    else:
        for _ in range(count):
            pieces.append(in_type(jnp.where(lax.is_finite(x) | (not pieces), x, 0), dtype))
            x = x - in_type(pieces[-1], x.dtype)
        rest = jnp.where(x == x, jnp.sign(x), 0).astype(dtype)
    return *pieces[:count], (*pieces[count:], rest)[0]


@np.errstate(over="ignore", invalid="ignore")
def on_host(x: NDArray[Any], real: np.dtype[Any], count: int, *, refuses: bool = True) -> list[NDArray[Any]]:
    """Convert a NumPy array to exactly `count` words, followed by their `Converted.excess`."""
    if x.dtype.kind in "OU" or _bits_in(x.dtype) > _bits_in(np.dtype(np.longdouble)):
        values = [exact_parts(value) for value in x.astype(object).flat]
        parts = [
            np.array([nearest_words((*own, 0.0)[part], count, real) for own in values], real).T.reshape(
                count + 1, *x.shape
            )
            for part in range(max(map(len, values), default=1))
        ]
    else:
        parts = [
            _of_floats(part.astype(np.longdouble), real, count) for part in (x.real, x.imag)[: 1 + np.iscomplexobj(x)]
        ]
    if refuses and any((np.isinf(part[0]) & (part[-1] != 0)).any() for part in parts):
        raise OverflowError(
            f"A value is beyond the range of {real} words, which ends at {np.finfo(real).max:.1e}. Rescale it."
        )
    joined = np.stack(parts, -1).view(np.result_type(real, np.complex64))[..., 0] if len(parts) == 2 else parts[0]
    return list(map(np.asarray, joined))


def _of_floats(rest: NDArray[Any], dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    words = [rest.astype(dtype)]
    overflow = np.where(np.isinf(words[0]) & np.isfinite(rest), -np.sign(rest), 0)
    rest = np.where(np.isfinite(words[0]), rest - words[0], 0)
    while len(words) < count:
        words.append(rest.astype(dtype))
        rest = np.asarray(rest - words[-1])
    return np.array([*words, np.sign(rest) + overflow], dtype)


def _is_small(x: Array | NDArray[Any], dtype: np.dtype[Any], binades: int) -> Any:
    """Mark the host values that need more than one normal word, but lie within `binades` of the subnormal numbers."""
    if isinstance(x, Array) or x.dtype.kind != "f" or x.dtype.itemsize <= dtype.itemsize:
        return np.False_
    tiny = np.finfo(dtype).smallest_normal
    with np.errstate(over="ignore"):
        return (x != 0) & (abs(x) < np.ldexp(tiny, binades)) & ((abs(x) < tiny) | (x.astype(dtype) != x))


def factors_in_range(x: Any, dtype: np.dtype[Any]) -> list[Any]:
    """Return factors whose product is `x`.

    Values so small that a word would be subnormal are scaled up, and followed by the powers of two that undo that.
    """
    given, info = as_given(x), np.finfo(dtype)
    is_typed_wider = hasattr(x, "dtype") and jax.dtypes.canonicalize_dtype(given.dtype) == np.float64 != dtype
    if is_typed_wider or not (is_small := _is_small(given, dtype, 2 * info.nmant + 2)).any():
        return [x if isinstance(given, np.ndarray) else given]
    exponent = np.where(is_small, np.frexp(given)[1] - info.minexp // 2, 0)
    powers = (np.maximum(part, info.minexp) for part in (exponent // 2, exponent - exponent // 2))
    raised = np.ldexp(given, -exponent)
    return [raised if hasattr(x, "dtype") else raised.tolist(), *(np.ldexp(dtype.type(1), power) for power in powers)]


def _size(value: Any) -> float:
    """Return the magnitude of the larger part, kept within the range of float64."""
    size: Any = max(max(part, -part) for part in exact_parts(value))
    return float(size and min(max(size, 1e-300), 1e300))


def refuse_underflow(x: Array | NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Refuse host values too small for two words to hold their digits, for a function that may magnify them."""
    binades = np.finfo(dtype).nmant + 2
    if isinstance(x, np.ndarray) and x.dtype.kind in "cO" and dtype == np.float32:
        x = np.vectorize(_size, otypes=[float])(x) if x.dtype == object else np.maximum(abs(x.real), abs(x.imag))
    if _is_small(x, dtype, binades).any():
        least = np.ldexp(np.finfo(dtype).smallest_normal, binades)
        raise ValueError(
            f"Two {dtype} words cannot hold the digits of values under {least:.0e}. "
            "Rescale the operand, set those values to zero, or use float64 words with x64 on."
        )
