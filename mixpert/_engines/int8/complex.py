"""A complex product from three real ones, where sums of residues or of digits lose nothing:

(a + ib)(c + id)  =  (ac - bd) + i((a + b)(c + d) - ac - bd).
"""

import functools
from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import Array

from ..backends.interface import Recipe


def from_three(real: Array, imaginary: Array, both: Array) -> tuple[Array, Array]:
    """The parts of the product, from the products of the real parts, of the imaginary parts and of their sums."""
    return real - imaginary, both - real - imaginary


def summing(recipe: Recipe, words: int) -> Recipe:
    """A recipe for twice the `words` that `recipe` takes, which packs the sum of their two halves."""
    moduli = recipe.moduli
    assert moduli is not None

    def encode(encode_half: Callable[..., Sequence[Array]], *arguments: Array) -> list[Array]:
        halves, others = (arguments[:words], arguments[words : 2 * words]), arguments[2 * words :]
        first, second = (encode_half(*half, *others)[0].astype(jnp.int32) for half in halves)
        return [moduli.reduce(first + second, *others[-moduli.table.shape[1] :])]

    left, right = (functools.partial(encode, x) for x in (recipe.encode_left, recipe.encode_right))
    return recipe._replace(encode_left=left, encode_right=right)
