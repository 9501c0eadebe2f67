"""Residuals in double words, which keep their digits when nearly all of `a @ x` cancels."""

import functools
import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

import mixpert
from mixpert import wide
from mixpert.blocked.tiles import THIN

from .._input import Words
from .._products import Products, native, roundoff


def residual_roundoff(products: Products, dtype: DTypeLike) -> float:
    return roundoff(dtype) ** (1 if products.scheme == "native" else 2)


def residual_bound(dtype: DTypeLike) -> float:
    """Over `|a| |x|` and the terms' sizes, before the last rounding. It covers a complex product's four real ones."""
    return 64 * roundoff(dtype) ** 2


def exact_residual(products: Products, terms: Sequence[Array], a: Sequence[Array], x: mixpert.MultiWord) -> Words:
    """The two words nearest to `sum(terms) - sum(a) @ x`, for one column."""
    right = wide.concat([*[-x] * len(a), jnp.ones((len(terms), 1), x.dtype)])
    return Words(*mixpert.matmul(jnp.hstack([*a, *terms]), right, tol=0, backend=products.backend).words)


def residual(products: Products, terms: Sequence[Array], a: Array, x: Array) -> Array:
    """`sum(terms) - a @ x`, rounded to one word."""
    if products.scheme == "native":
        return functools.reduce(operator.add, terms, -native(a, x))

    def times(a: Array, x: Array) -> mixpert.MultiWord:
        return mixpert.matmul(a, mixpert.DoubleWord(x), backend=products.backend if x.shape[1] >= THIN else None)

    def rest(terms: Sequence[Array], image: mixpert.MultiWord) -> Array:
        return functools.reduce(mixpert.MultiWord.__add__, terms, -image).words[0]

    if not jnp.iscomplexobj(a):
        return rest(terms, times(a, x))
    images = times(jnp.vstack([a.real, a.imag]), jnp.hstack([x.real, x.imag])).reshape(2, len(a), 2, x.shape[1])
    return lax.complex(
        rest([term.real for term in terms], images[0, :, 0] - images[1, :, 1]),
        rest([term.imag for term in terms], images[0, :, 1] + images[1, :, 0]),
    )
