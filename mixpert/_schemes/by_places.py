"""Residues for integers of any length up to 49 residues' capacity, given as digits and rebuilt one place at a time.

The arithmetic is that of `residues.py`, but no function here holds more than one weight for each pair of moduli.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backends.interface import ONE_PAIR, Moduli, Recipe, pick
from . import residues

PLACE_BITS = 31

LONGEST = 8 * residues.DIGIT_BITS + 4
"""The bits of a value. With more, the digits' fractions could be too far off to give its residue."""


def capacity_bits(count: int) -> int:
    """A product of up to `2**bits` cannot wrap around."""
    return int(math.prod(residues.MODULI[:count]) * residues.LARGEST_FRACTION).bit_length() - 1


def recipe(counts: Sequence[int], rung: Array, digits: int) -> Recipe:
    """For `counts[rung]` residues. It rebuilds one weighted sum, for `place_sums`."""

    def encode(*arguments: Array) -> list[Array]:
        return [residues.residue_of_digits(arguments[:digits], *arguments[digits + 1 :])]

    def weighted(sums: Sequence[Array], *weights: Array) -> Array:
        constants = iter(weights)
        return residues.weighted(residues.in_pairs(sums, constants), constants, jnp.int64)

    moduli = Moduli(residues.table(counts[-1], digits), pick(np.array(counts, np.int32), rung), residues.residue)
    return Recipe(encode, encode, ONE_PAIR, weighted, moduli)


def place_sums(
    weighted: Callable[[Array], Array], counts: Sequence[int], rung: Array, bits: int, places: int
) -> Callable[[Array], Array]:
    """From a place's index to its sum, before any carry. `weighted` rebuilds with the weights that it is given."""
    tables = zip(*(residues.weights(count, counts[-1], bits, places) for count in counts), strict=True)
    factors, fractions, by_place = (pick(np.array(x, np.int32), rung) for x in tables)
    quotient = residues.quotient(weighted(jnp.concatenate([factors, fractions])))

    def place_sum(place: Array) -> Array:
        row = pick(by_place, place)
        return weighted(jnp.concatenate([factors, row[:-1]])) + quotient.astype(jnp.int64) * row[-1].astype(jnp.int64)

    return place_sum
