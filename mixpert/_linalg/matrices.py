"""Small steps on matrices that the methods share."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.scaling import line_scales, top_exponents
from .._words.array import Tree, WordArray, adjoint, each
from .products import Products

WORD_BITS = 53
U = 2.0**-WORD_BITS


def ratio(numerator: Array, denominator: Array) -> Array:
    """With 0 / 0 as 0."""
    return jnp.where(numerator == 0, 0, numerator / denominator)


def chosen(condition: Array, x: Tree, y: Tree) -> Tree:
    """`x` if the condition holds and else `y`, for two pytrees of one structure."""
    return each(lambda x, y: jnp.where(condition, x, y), x, y)


@jax.custom_batching.custom_vmap
def _in_any_case(condition: Array) -> Array:
    return condition


@_in_any_case.def_vmap
def _(_size: int, _is_mapped: Any, conditions: Array) -> tuple[Array, bool]:
    return _in_any_case(conditions.any()), False


def only_if(condition: Array, change: Callable[[], Tree], otherwise: Tree) -> Tree:
    """A branch that `vmap` also skips, unless some case needs it."""
    found: Tree = lax.cond(_in_any_case(condition), lambda: chosen(condition, change(), otherwise), lambda: otherwise)
    return found


def identity_like(a: WordArray, rows: int, columns: int | None = None) -> WordArray:
    return WordArray.of(jnp.eye(rows, columns, dtype=a.dtype), a.count)


def as_columns(b: Tree) -> Tree:
    return each(lambda x: x if x.ndim == 2 else x[:, None], b)


def equilibrating_shifts(a: WordArray) -> tuple[Array, Array]:
    """The exponents that bring the largest entry of each row, and then of each column, into [1, 2)."""
    rows = -top_exponents(a.exponents, 1)
    return rows, -top_exponents(a.exponents + rows, 0)


def diagonal_shifts(a: WordArray) -> Array:
    """A column of the exponents that, on both the rows and the columns, bring the diagonal into [1, 4)."""
    return -(top_exponents(a.diagonal().exponents[:, None], 1) >> 1)


def in_range(a: WordArray) -> tuple[WordArray, Array]:
    """Over the power of two that brings its largest entry into [1, 2), and that exponent. Inf and NaN give zeros."""
    shift = top_exponents(a.exponents, None)[0, 0]
    return each(lambda word: jnp.where(a.is_finite, word, 0), a.scaled(-shift)), shift


def rounded_to(step: Array | float, x: Array) -> Array:
    return jnp.round(x / step) * step


def on_grid(x: WordArray, axis: int | None = None) -> WordArray:
    """Without digits far under the precision of a matrix of norm 1, or else of each line along `axis`.

    An exact product pays for a line's last digit.
    """
    step = 2.0 ** -(WORD_BITS * x.count + max(x.shape).bit_length() + 3)
    return each(functools.partial(rounded_to, step if axis is None else step / line_scales(x.first, axis)), x)


def short_of_identity(x: WordArray) -> Array:
    """`I - x`, to one word. Near 1 the first subtraction is exact, and the sum that follows cancels nothing."""
    return functools.reduce(operator.sub, x.words, jnp.eye(len(x), dtype=x.dtype))


def defect(products: Products, x: WordArray) -> Array:
    """`I - x^H x`, to one word."""
    return short_of_identity(products.exact(adjoint(x), x))


def largest_column(x: Array) -> Array:
    norm: Array = jnp.linalg.norm(x, axis=0).max()
    return norm


def random_column(order: int, dtype: np.dtype[Any]) -> Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal((order, 1)), dtype)


def positions(*shape: int) -> Array:
    """A different UINT32 for each entry."""
    return jnp.arange(1, math.prod(shape) + 1, dtype=np.uint32).reshape(shape)


def scattered(bits: Array) -> Array:
    """Values from -1 to 1, by a hash of each UINT32. `jax.random` takes longer to compile."""
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits *= np.uint32(factor)
        bits ^= bits >> 15
    return bits.astype(np.float64) / 2**31 - 1


def hermitian_part(a: WordArray) -> tuple[WordArray, Array]:
    """The Hermitian part of a matrix, and its skew part to one word."""
    mirrored = adjoint(a)
    return each(lambda word: word / 2, a + mirrored), (a - mirrored).first / 2
