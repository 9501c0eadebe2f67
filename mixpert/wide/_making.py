"""The functions that make wide arrays. Each takes `words`, by default 2, and a word's `dtype`, by default 64-bit."""

import math
import operator
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .._arithmetic.floats import precision, real_type
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words, padded
from .._jax.operands import as_given
from .._widen.tracing import is_widening, traced_words
from .._words import constants, functions
from .._words.conversion import checked_count, converted, in_type, on_host, word_type
from .._words.exact import Complex, exact_parts
from ._number import MultiWord, of_words, rearranged
from ._operands import WEAK, as_plain, as_traced, has_precision, has_words, is_constant, is_traced, joined_words

_LONGEST_RANGE = 10**7  # each value takes some microseconds
_MOST_SLACK = Fraction(1, 1000)  # `arange` counts a value as `stop` only within this share of a step

pi, e = (of_words(on_host(np.asarray(x), *WEAK)[: WEAK.words], is_weak=True) for x in (constants.pi(), constants.e()))


@standard_rules()
def asarray(
    obj: Any,
    /,
    *,
    words: int | None = None,
    dtype: DTypeLike | None = None,
    device: Any = None,
    copy: bool | None = None,
) -> MultiWord:
    """The nearest wide array to floats, integers, `Fraction`s, `Decimal`s, mpmath's numbers or strings like "1/3".

    A float stands for its exact binary value, so write "0.1" for a tenth. Wide input keeps its own `words` and `dtype`
    unless others are named.
    """
    if is_widening():
        return cast(MultiWord, _in_widen(obj, words, dtype))
    is_listed = isinstance(obj, list | tuple)
    leaves = jax.tree.leaves(obj, lambda x: isinstance(x, MultiWord)) if is_listed else [obj]
    wide = [x for x in leaves if has_precision(x)]
    asked = word_type(dtype or max((real_type(x.dtype) for x in wide), key=precision, default=np.float64))
    real = real_type(asked)
    most = max((len(x.words) for x in wide), default=2) if real == np.float64 else 2
    count = checked_count(most if words is None else words, real)
    if is_listed and any(isinstance(x, MultiWord | Array) for x in leaves):
        own = _row(obj, real, count).words
    else:
        own = _words_of(obj, real, count)
    if dtype is not None and asked.kind == "f" and jnp.iscomplexobj(own[0]):
        raise TypeError(f"Complex values need complex words, not {asked}. Name a complex dtype, or take the real part.")
    made = of_words(padded([in_type(x, np.result_type(asked, x.dtype)) for x in own], count))
    return made if device is None else jax.device_put(made, device)


def _in_widen(obj: Any, words: int | None, dtype: DTypeLike | None) -> Any:
    """Do `asarray` inside `widen`, where a plain array stands for the result. A float is its exact binary value."""
    if isinstance(obj, list | tuple) and any(isinstance(x, MultiWord | Array) for x in jax.tree.leaves(obj, has_words)):
        own = jnp.stack([_in_widen(x, None, None) for x in obj])
    elif isinstance(obj, MultiWord) or is_traced(obj):
        own = as_traced(obj)
    else:
        count = max(traced_words.value, 2)
        with traced_words(0), jax.enable_x64(True), jax.ensure_compile_time_eval():
            made = asarray(obj, words=count)
        own = joined_words(made.words[: traced_words.value], 0)
    if dtype is not None and np.dtype(dtype).kind == "c":
        own = own.astype(complex)
    return joined_words([own], 0 if words is None else checked_count(words, np.dtype(np.float64)))


def _row(x: Any, real: np.dtype[Any], count: int) -> MultiWord:
    if isinstance(x, list | tuple):
        return rearranged(lambda *rows: jnp.stack(rows), *(_row(own, real, count) for own in x))
    return of_words(padded(_words_of(x, real, count), count))


def _words_of(x: Any, real: np.dtype[Any], count: int) -> Words:
    if is_constant(x):
        x = as_plain(x)
    if isinstance(x, MultiWord):
        pieces = tuple(piece for word in x._words for piece in converted(word, real, count).words)
        return pieces if len(pieces) <= count else functions.rounded(count, pieces[: 2 * count])
    if not hasattr(x, "dtype") and hasattr(x, "tolist"):  # such as mpmath's matrices
        x = x.tolist()
    is_numeric = hasattr(x, "dtype") and not (isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "OU")
    if is_numeric or (isinstance(x, list | tuple) and set(map(type, jax.tree.leaves(x))) == {float}):
        return converted(as_given(x), real, count).words
    return converted(np.asarray(x, object), real, count).words


def _of_plain(plain: Any, words: int, dtype: DTypeLike | None, **options: Any) -> MultiWord:
    if is_widening():
        return asarray(plain(dtype=float, **options), words=words, dtype=dtype)
    first = plain(dtype=word_type(dtype or np.float64), **options)
    return of_words(padded([first], checked_count(words, first.dtype)))


def zeros(
    shape: int | Sequence[int], *, words: int = 2, dtype: DTypeLike | None = None, device: Any = None
) -> MultiWord:
    return _of_plain(jnp.zeros, words, dtype, shape=shape, device=device)


def ones(
    shape: int | Sequence[int], *, words: int = 2, dtype: DTypeLike | None = None, device: Any = None
) -> MultiWord:
    return _of_plain(jnp.ones, words, dtype, shape=shape, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    words: int = 2,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> MultiWord:
    return _of_plain(jnp.eye, words, dtype, N=n_rows, M=n_cols, k=k, device=device)


def zeros_like(x: Any, /, *, dtype: DTypeLike | None = None, device: Any = None) -> MultiWord:
    return rearranged(jnp.zeros_like, asarray(x, dtype=dtype, device=device))


def ones_like(x: Any, /, *, dtype: DTypeLike | None = None, device: Any = None) -> MultiWord:
    return full_like(x, 1, dtype=dtype, device=device)


def full_like(x: Any, /, fill_value: Any, *, dtype: DTypeLike | None = None, device: Any = None) -> MultiWord:
    like = zeros_like(x, dtype=dtype, device=device)
    return rearranged(lambda zeros, fill: jnp.where(True, fill, zeros), like, fill_value)


def full(
    shape: int | Sequence[int],
    fill_value: Any,
    *,
    words: int | None = None,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> MultiWord:
    fill = asarray(fill_value, words=words, dtype=dtype)
    return rearranged(lambda word: jnp.full(shape, word, device=device), fill)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> MultiWord:
    return asarray(x if isinstance(x, MultiWord) else jnp.from_dlpack(x, copy=copy), device=device)


empty, empty_like = zeros, zeros_like


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    *,
    words: int | None = None,
    dtype: DTypeLike | None = None,
    device: Any = None,
) -> MultiWord:
    """Return the nearest words to each `start + k * step` before `stop`. One within rounding of `stop` is left out."""
    given = (0, start, step) if stop is None else (start, stop, step)
    if any(map(is_traced, _leaves(given))):
        raise TypeError(
            "arange's ends and step set its shape, so they cannot be traced. Make it outside jit, or use linspace."
        )
    parts = [_parts(x) for x in given]
    if any(len(own) > 1 for own in parts) or parts[2] == [0]:
        raise ValueError("arange needs real values and a step that is not zero. For complex ones, use linspace.")
    [first], [last], [stride] = parts
    slack = min(4 * max(map(_roundoff, given)) * (abs(first) + abs(last)) / abs(stride), _MOST_SLACK)
    values = _progression([first], [stride], max(math.ceil((last - first) / stride - slack), 0))
    return asarray(values, device=device, **_precision_of(given, words, dtype))


def _leaves(values: Sequence[Any]) -> list[Any]:
    with traced_words(0):
        return jax.tree.leaves(values)


def _roundoff(x: Any) -> Fraction:
    words = x.words if isinstance(x, MultiWord) else [np.asarray(x)]
    is_rounded = jnp.issubdtype(words[0].dtype, jnp.floating)
    return Fraction(1, 2 ** (len(words) * precision(words[0].dtype))) if is_rounded else Fraction(0)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int,
    *,
    words: int | None = None,
    dtype: DTypeLike | None = None,
    device: Any = None,
    endpoint: bool = True,
) -> MultiWord:
    """Return the nearest words to `num` evenly spaced values.

    If an end is traced or an array, each is within a few roundings.
    """
    if operator.index(num) < 0:
        raise ValueError(f"linspace cannot make {num} values. Ask for none or more.")
    ends, own = (start, stop), _precision_of((start, stop), words, dtype)
    if any(isinstance(x, list | tuple) for x in ends) or any(is_traced(x) or np.ndim(x) for x in _leaves(ends)):
        first, last = (asarray(x, **own) for x in ends)
        spread = (-1, *[1] * max(first.ndim, last.ndim))
        own["dtype"] = real_type(first.dtype)
        falling, rising = (linspace(a, 1 - a, num, endpoint=endpoint, **own).reshape(spread) for a in (1, 0))
        return asarray(falling * first + rising * last, device=device)
    firsts, lasts = ([*parts, Fraction(0)][: max(len(_parts(x)) for x in ends)] for parts in map(_parts, ends))
    strides = [(b - a) / max(num - endpoint, 1) for a, b in zip(firsts, lasts, strict=True)]
    return asarray(_progression(firsts, strides, num), device=device, **own)


def _precision_of(given: Sequence[Any], words: int | None, dtype: DTypeLike | None) -> dict[str, Any]:
    wide = [x for x in given if has_precision(x)]
    if dtype is None and wide and all(precision(x.dtype) <= 24 for x in wide):
        dtype = np.result_type(*(x.dtype for x in wide))
    return {"words": max((len(x.words) for x in wide), default=2) if words is None else words, "dtype": dtype}


def _parts(x: Any) -> list[Fraction]:
    """Return a finite scalar's exact real part, and its imaginary part if it is complex."""
    words = (
        [np.asarray(word) for word in x.words]
        if isinstance(x, MultiWord)
        else [np.asarray(x) if isinstance(x, Array) else x]
    )
    parts = list(zip(*map(exact_parts, words), strict=True))
    if not all(isinstance(value, Fraction) or value == 0 for part in parts for value in part):
        raise ValueError("A range needs finite ends and steps, not Inf or NaN.")
    return [sum(map(Fraction, part), Fraction(0)) for part in parts]


def _progression(firsts: Sequence[Fraction], strides: Sequence[Fraction], count: int) -> Any:
    if count > _LONGEST_RANGE:
        raise ValueError(
            f"A range holds up to {_LONGEST_RANGE:,} values, not {count:,}. "
            "For more, use start + step * wide.asarray(jnp.arange(n))."
        )
    parts = [[first + index * stride for index in range(count)] for first, stride in zip(firsts, strides, strict=True)]
    return np.array(parts[0] if len(parts) == 1 else list(map(Complex, *parts)), object)
