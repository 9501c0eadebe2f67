"""Residues for integers of any length up to 49 residues' capacity, given as digits and rebuilt one place at a time.

The arithmetic is that of `residues.py`, but no function here holds more than one weight for each pair of moduli.
"""

import math
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..backends.interface import ONE_PAIR, Moduli, Recipe, fusion_barrier, pick
from . import residues

PLACE_BITS = 31

LONGEST = 8 * residues.DIGIT_BITS + 4
"""The bits of a value. With more, the digits' fractions could be too far off to give its residue."""


def capacity_bits(count: int) -> int:
    """A product of up to `2**bits` cannot wrap around."""
    return int(math.prod(residues.MODULI[:count]) * residues.LARGEST_FRACTION).bit_length() - 1


def recipe(counts: Sequence[int], rung: Array, digits: int) -> Recipe:
    """The recipe for `counts[rung]` residues. It rebuilds one weighted sum, for `place_sums`."""

    def encode(*arguments: Array) -> list[Array]:
        return [residues.residue_of_digits(arguments[:digits], *arguments[digits + 1 :])]

    def weighted(pairs: Sequence[Array], *weights: Array) -> Array:
        return residues.weighted(pairs, iter(weights), jnp.int64)

    table = np.pad(residues.modulus_table(counts[-1], digits), ((0, counts[-1] % 2), (0, 0)), "edge")  # to whole pairs
    moduli = Moduli(table, pick(np.array(counts, np.int32), rung), residues.residue)
    return Recipe(encode, encode, ONE_PAIR, weighted, moduli)


def place_sums(
    rebuild: Callable[[Array, Array], Array], sums: Array, counts: Sequence[int], rung: Array, places: int
) -> Callable[[Array], Array]:
    """From a place's index to its sum, before any carry. `rebuild` takes stacked arrays and their weights."""
    tables = zip(*(residues.weights(count, len(sums), PLACE_BITS, places) for count in counts), strict=True)
    factors, fractions, by_place = (pick(np.array(x, np.int32), rung) for x in tables)
    sums, factors = sums.reshape(-1, 2, *sums.shape[1:]), factors.reshape(-1, 2, 1, 1, 1)
    pairs = fusion_barrier(sums[:, 0].astype(jnp.int32) * factors[:, 0] + sums[:, 1].astype(jnp.int32) * factors[:, 1])
    quotient = residues.quotient(rebuild(pairs, fractions))

    def place_sum(place: Array) -> Array:
        row = pick(by_place, place)
        return rebuild(pairs, row[:-1]) + quotient.astype(jnp.int64) * row[-1].astype(jnp.int64)

    return place_sum
