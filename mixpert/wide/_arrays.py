"""The functions that move, order and reduce the values of an array."""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array
from numpy.lib.array_utils import normalize_axis_index

from .._options import Options
from . import _ordering as ordering
from . import _reductions as reductions
from ._making import asarray
from ._number import MultiWord, of_words, product, rearranged
from ._reductions import Axes


def _wide(x: Any, dtype: Any = None) -> MultiWord:
    """A weak one keeps its words."""
    return x if isinstance(x, MultiWord) and dtype is None else asarray(x, dtype=dtype)


def matmul(x1: Any, x2: Any, /) -> MultiWord:
    return product(jnp.matmul, Options(), x1, x2)


def where(condition: Any, x1: Any, x2: Any, /) -> MultiWord:
    return rearranged(functools.partial(jnp.where, condition), x1, x2)


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> MultiWord:
    return rearranged(lambda *words: jnp.concatenate(words, axis), *arrays)


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> MultiWord:
    return rearranged(lambda *words: jnp.stack(words, axis), *arrays)


def reshape(x: Any, /, shape: Sequence[int], *, copy: bool | None = None) -> MultiWord:
    return rearranged(lambda word: jnp.reshape(word, shape), x)


def tril(x: Any, /, *, k: int = 0) -> MultiWord:
    return rearranged(functools.partial(jnp.tril, k=k), x)


def triu(x: Any, /, *, k: int = 0) -> MultiWord:
    return rearranged(functools.partial(jnp.triu, k=k), x)


def sum(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> MultiWord:
    """The words nearest to the exact sum, however much cancels."""
    return _wide(x, dtype).sum(axis, keepdims=keepdims)


def prod(x: Any, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> MultiWord:
    return _wide(x, dtype).prod(axis, keepdims=keepdims)


def mean(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> MultiWord:
    return _wide(x).mean(axis, keepdims=keepdims)


def max(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> MultiWord:
    return _wide(x).max(axis, keepdims=keepdims)


def min(x: Any, /, *, axis: Axes = None, keepdims: bool = False) -> MultiWord:
    return _wide(x).min(axis, keepdims=keepdims)


def argmax(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return jnp.asarray(ordering.place_of_largest(_wide(x).words, axis, keepdims))


def argmin(x: Any, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    return argmax(-_wide(x), axis=axis, keepdims=keepdims)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> MultiWord:
    own = _wide(x, dtype)
    if axis is None and own.ndim != 1:
        raise ValueError(f"cumulative_sum needs an axis, unless x has just one. It has the shape {own.shape}.")
    axis = normalize_axis_index(axis or 0, own.ndim)
    widths = [(int(include_initial and index == axis), 0) for index in range(own.ndim)]
    return rearranged(lambda word: jnp.pad(word, widths), of_words(reductions.running_sums(own.words, axis)))


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """Equal values always keep their order, and NaN counts as the largest."""
    own = _wide(x)
    return jnp.asarray(ordering.sorting_order(own.words, normalize_axis_index(axis, own.ndim), descending))


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> MultiWord:
    own = _wide(x)
    return of_words(ordering.in_order(own.words, argsort(own, axis=axis, descending=descending), axis))
