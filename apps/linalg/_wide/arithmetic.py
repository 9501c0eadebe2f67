"""Steps on wide matrices that the methods share. All work on float64 words."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

import mixpert
from mixpert import MultiWord

from ..._products import Products
from ..._scaling import exponents, shifted

WORD_BITS = 53
U = 2.0**-WORD_BITS


def each_word(move: Callable[[Array], Array], x: MultiWord) -> MultiWord:
    return MultiWord(*map(move, x.words))


def first(x: MultiWord) -> Array:
    """The value to one word, unless the words overlap."""
    return x.words[0]


def from_words(count: int, *words: Array) -> MultiWord:
    return MultiWord(*words, *[jnp.zeros_like(words[0])] * (count - len(words)))


def adjoint(x: MultiWord) -> MultiWord:
    return each_word(lambda word: word.conj().T, x)


def diagonal(x: MultiWord) -> MultiWord:
    return each_word(jnp.diagonal, x)


def scaled(x: MultiWord, shift: Array) -> MultiWord:
    """`x * 2**shift`. A word that would be subnormal becomes zero."""
    return each_word(lambda word: shifted(word, shift), x)


def sizes(x: MultiWord) -> Array:
    """The exponent of each value."""
    return exponents(first(x))


def is_finite(*arrays: MultiWord) -> Array:
    return jnp.stack([jnp.isfinite(word).all() for x in arrays for word in x.words]).all()


def exact_product(products: Products, a: MultiWord | Array, b: MultiWord | Array) -> MultiWord:
    """The nearest words to each entry. One operand is wide."""
    options: dict[str, Any] = {"scheme": products.scheme, "backend": products.backend}
    return cast(MultiWord, mixpert.matmul(a, b, tol=0, **options))


def rounded_to(step: float, x: Array) -> Array:
    return jnp.round(x / step) * step


def on_grid(x: MultiWord) -> MultiWord:
    """Without digits far under the precision of a matrix of norm 1, since an exact product pays for a line's last."""
    step = 2.0 ** -(WORD_BITS * len(x.words) + max(x.shape).bit_length() + 3)
    return each_word(functools.partial(rounded_to, step), x)


def defect(products: Products, x: MultiWord) -> Array:
    """`I - x^H x`, to one word."""
    high, *others = exact_product(products, adjoint(x), x).words
    # Near 1 the first subtraction is exact, and the sum that follows cancels nothing.
    return functools.reduce(operator.sub, others, jnp.eye(len(high), dtype=high.dtype) - high)


def largest_column(x: Array) -> Array:
    norm: Array = jnp.linalg.norm(x, axis=0).max()
    return norm


def random_signs(rows: int) -> Array:
    """A column of values from 1 to 2 in size, with no pattern that a matrix is likely to share."""
    drawn = np.random.default_rng(1).uniform(-1, 1, (rows, 1))
    return jnp.asarray(drawn + np.sign(drawn))


def positions(*shape: int) -> Array:
    """A different UINT32 for each entry."""
    return jnp.arange(1, math.prod(shape) + 1, dtype=np.uint32).reshape(shape)


def scattered(bits: Array) -> Array:
    """Values from -1 to 1, by a hash of each UINT32. `jax.random` takes longer to compile."""
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        bits *= np.uint32(factor)
        bits ^= bits >> 15
    return bits.astype(np.float64) / 2**31 - 1


def hermitian_part(a: MultiWord) -> tuple[MultiWord, Array]:
    """The Hermitian part of a matrix, and its skew part to one word."""
    sums = a + each_word(lambda word: jnp.stack([word, -word]), adjoint(a))
    return each_word(lambda word: word[0] / 2, sums), first(sums)[1] / 2
