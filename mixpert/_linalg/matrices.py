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
    """`numerator / denominator`, but 0 wherever the numerator is 0, so that 0 / 0 is 0."""
    return jnp.where(numerator == 0, 0, numerator / denominator)


def chosen(condition: Array, x: Tree, y: Tree) -> Tree:
    """`x` if the condition holds and else `y`, for two pytrees of one structure."""
    return each(lambda x, y: jnp.where(condition, x, y), x, y)


@jax.custom_batching.custom_vmap
def _any_in_batch(condition: Array) -> Array:
    """`condition` itself, or under `vmap` whether it holds for any member of the batch."""
    return condition


@_any_in_batch.def_vmap
def _(_size: int, _is_mapped: Any, conditions: Array) -> tuple[Array, bool]:
    return _any_in_batch(conditions.any()), False


def only_if(condition: Array, change: Callable[[], Tree], otherwise: Tree) -> Tree:
    """`change()` if the condition holds, and else `otherwise`. Even `vmap` skips it, unless some member needs it."""
    found: Tree = lax.cond(_any_in_batch(condition), lambda: chosen(condition, change(), otherwise), lambda: otherwise)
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
    """`a / 2**shift` with its largest entry in [1, 2), and that `shift`. A matrix with Inf or NaN gives zeros."""
    shift = top_exponents(a.exponents, None)[0, 0]
    return each(lambda word: jnp.where(a.is_finite, word, 0), a.scaled(-shift)), shift


def rounded_to(step: Array | float, x: Array) -> Array:
    return jnp.round(x / step) * step


def on_grid(x: WordArray, axis: int | None = None) -> WordArray:
    """`x` rounded to a fixed-point grid well under its precision, for a norm of 1 or for each line along `axis`.

    This keeps exact products cheap, since their cost depends on the lowest digit in a line.
    """
    step = 2.0 ** -(WORD_BITS * x.count + max(x.shape).bit_length() + 3)
    return each(functools.partial(rounded_to, step if axis is None else step / line_scales(x.first, axis)), x)


def identity_minus(x: WordArray) -> Array:
    """`I - x`, to one word. Near 1 the first subtraction is exact, and the sum that follows cancels nothing."""
    return functools.reduce(operator.sub, x.words, jnp.eye(len(x), dtype=x.dtype))


def defect(products: Products, x: WordArray) -> Array:
    """The defect of orthogonality `I - x^H x`, to one word."""
    return identity_minus(products.exact(adjoint(x), x))


def largest_column(x: Array) -> Array:
    """The largest 2-norm of a column."""
    norm: Array = jnp.linalg.norm(x, axis=0).max()
    return norm


def random_column(order: int, dtype: np.dtype[Any]) -> Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal((order, 1)), dtype)


def positions(*shape: int) -> Array:
    """A different UINT32 for each entry."""
    return jnp.arange(1, math.prod(shape) + 1, dtype=np.uint32).reshape(shape)


def pseudorandom(bits: Array) -> Array:
    """Values from -1 to 1, by a hash of each UINT32. `jax.random` would take longer to compile."""
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits *= np.uint32(factor)
        bits ^= bits >> 15
    return bits.astype(np.float64) / 2**31 - 1


def hermitian_part(a: WordArray) -> tuple[WordArray, Array]:
    """The Hermitian part of a matrix, and its skew part to one word."""
    mirrored = adjoint(a)
    return each(lambda word: word / 2, a + mirrored), (a - mirrored).first / 2
