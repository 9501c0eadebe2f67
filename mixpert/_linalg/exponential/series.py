"""What both methods for `expm` share: how far the matrix is scaled down, the series' degree, and the result's type."""

import itertools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._arithmetic.scaling import ZERO, exponents, shifted, top_exponents, unit_scale
from ..._words.array import WordArray
from ..matrices import ratio


class Approximation(NamedTuple):
    value: WordArray  # the exponential, or the last power before an overflow
    squarings_left: Array  # that an overflow left undone
    error: Array  # relative, in the Frobenius norm, not counting underflow
    flushed: Array  # a bound on the words of the matrix that its scaling lost
    hump: Array  # the largest entry of any power, and at least 1
    steps: Array
    attempts: Array


def degree_for(eps: float, halvings: int) -> int:
    """For a norm of `2**-halvings`, the degree whose next term is far under `eps` of the first."""
    return next(d for d in itertools.count(1) if 2.0 ** (-halvings * d) / math.factorial(d + 1) < eps / 16)


def cheapest_series(eps: float) -> tuple[int, int]:
    """The halvings and the degree that take the fewest products."""
    return min(((halvings, degree_for(eps, halvings)) for halvings in range(2, 20)), key=sum)


def squarings_for(a: Array, halvings: int) -> Array:
    """How often `a` must be halved for its norm to be under `2**-halvings`."""
    top = top_exponents(exponents(a), None)[0, 0]
    entries = jnp.abs(shifted(a, -top))
    return jnp.maximum(top + exponents(jnp.minimum(entries.sum(0).max(), jnp.linalg.norm(entries))) + 1 + halvings, 0)


def scaled_down(a: WordArray, squarings: Array) -> tuple[WordArray, Array]:
    """`a / 2**squarings`, and a bound on the words that underflow in it."""
    words, least = jnp.stack(a.words), jnp.finfo(a.dtype).minexp
    sizes = exponents(jnp.stack([words.real, words.imag]))
    top = jnp.where(sizes - squarings < least, sizes, ZERO).max()
    return a.scaled(-squarings), jnp.where(top == ZERO, 0, 2.0 ** jnp.maximum(top + 1, least + 1))


def relative_norm(x: Array, whole: Array) -> Array:
    """The Frobenius norm of `x` over that of `whole`, which may be near either end of the range."""
    scale = unit_scale(jnp.abs(whole).max())
    return ratio(*(jnp.linalg.norm(own.ravel() * scale) for own in (x, whole)))


def is_far_from_identity(rest: Array) -> Array:
    """Whether `I + rest` is better stored as one matrix. Until then, working on `rest` alone loses no digits."""
    return jnp.abs(rest.diagonal()).max() > 0.5
