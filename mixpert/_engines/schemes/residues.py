"""Residues: each line is scaled by its 2-norm and rounded, and the integer product is found modulo a few coprime
numbers. With P their product, the Chinese remainder theorem rebuilds it exactly while `|a b| < P / 2`.
"""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from numpy.typing import NDArray

from ..._arithmetic.floats import digits_by_floats, rounded_digits, rounded_word
from ..._arithmetic.levels import BINADE, FRACTION_BITS, LOG_OVERSHOOT, level_below
from ..._errors import checked_integer
from ..backends.interface import ONE_PAIR, Moduli, Recipe, pick
from ..operand import Side
from .common import NORM_BITS, Bound, Lines, Rounding, error_of_product, per_config, unscale

MODULI = (
    256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217,
    211, 199, 197, 193, 191, 181, 179, 173, 167, 163, 157, 151,
    149, 139, 137, 131, 127, 113, 109, 107, 103, 101, 97, 89,
    83, 79, 73, 71, 67, 61, 59, 53, 47, 43, 41, 37, 29,
)  # fmt: skip

MOST_IN_ONE_PASS = 24
"""This module's rebuild grows with the square of the count. `by_places.py` has one for more residues."""

# A digit this wide times a 32-bit fraction is off by at most 2**-12. A residue stays right while the digits of its
# value are off by under 1/510 in all.
DIGIT_BITS = 21

# The rebuild finds how often P fits into its sum from fractions with this many bits. Each fits an INT32, and all the
# pairs times theirs are off by under 2**-9, while `|a b| / P` stays 2**-8 from a half.
_QUOTIENT_BITS = 35
LARGEST_FRACTION = 0.5 - 2.0**-8

# The rebuild's weights come in signed digits this wide, since a GPU multiplies two words and adds in one instruction.
_WEIGHT_BITS = 32

# Among thousands of heavy-tailed lines, the worst 2-norm is about 5 sqrt(inner) times the mean magnitude. In a line
# shorter than this, one outlier sets it instead, at about the same size.
_ORDINARY_NORM = 5
_ORDINARY_INNER = 16384


@dataclass(frozen=True, repr=False)
class Residues:
    """One INT8 product for each of the first `count` moduli."""

    count: int
    scheme: ClassVar[str] = "residues"

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", checked_integer("The residue count", self.count, 1, len(MODULI)))

    @property
    def products(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"Residues({self.count})"


def capacity(count: int, inner: int) -> float:
    """The norm T to which both operands' lines may be scaled.

    Rounding adds at most `sqrt(inner) / 2` to a norm, so by Cauchy-Schwarz no product can wrap around.
    """
    return math.sqrt(math.prod(MODULI[:count]) * LARGEST_FRACTION) - math.sqrt(inner) / 2


def _centred(x: int, modulus: int) -> int:
    return (x + modulus // 2) % modulus - modulus // 2


def modulus_table(count: int, digits: int) -> NDArray[np.int32]:
    """For each modulus p: itself, and for each digit of a scaled value its weight over p, as a 32-bit fraction."""
    weights = [1 << (32 + DIGIT_BITS * index) for index in range(digits)]
    return np.array([[p, *(_centred((x + p // 2) // p, 2**32) for x in weights)] for p in MODULI[:count]], np.int32)


def residue_of_digits(digits: Sequence[Array], modulus: Array | int, *fractions: Array | int) -> Array:
    """The residue nearest zero, as INT8, of the integer x with these digits. It needs no division, since

        frac(x / p)  =  frac(sum(d_i * frac(2**(21 i) / p))).

    The `fractions` are held to 32 bits, so each of at most eight terms is off by at most 2**-12, and an INT32 sum drops
    the whole part as it wraps around. The result is off by less than `1 / (2 p)`, so p times it rounds to the residue.
    """
    fraction: Array = functools.reduce(operator.add, map(operator.mul, digits, fractions))
    # Compilers make one instruction of a 64-bit product only with a constant. 24 bits of the fraction are enough.
    bits, fraction = (32, fraction.astype(jnp.int64)) if isinstance(modulus, int) else (24, fraction >> 8)
    return ((fraction * modulus + (1 << (bits - 1))) >> bits).astype(jnp.int8)


def residue(x: Array, *row: Array | int) -> Array:
    return residue_of_digits([x & (2**DIGIT_BITS - 1), x >> DIGIT_BITS], *row)


def _encode(values: Array, offsets: Array, scale: Array, *row: Array | int) -> list[Array]:
    return [residue_of_digits(rounded_digits(values, scale + offsets, len(row) - 1, DIGIT_BITS), *row)]


class Weights(NamedTuple):
    """The constants of `a b = sum(y * P / (p q)) - quotient * P`, over pairs of moduli p and q."""

    factors: list[int]  # for each plane, its factor in its pair's y
    fractions: list[int]  # for each pair, `1 / (p q)` in fixed point
    by_place: list[list[int]]  # for each place, that digit of each pair's `P / (p q)`, and of `-P`


def weights(count: int, planes: int, bits: int, places: int) -> Weights:
    """When only `count` of the planes ran."""
    moduli, whole = [*MODULI[:count], *[1] * (planes - count)], math.prod(MODULI[:count])
    pairs = [math.prod(moduli[index : index + 2]) for index in range(0, planes, 2)]
    factors = [pairs[i // 2] // p * _centred(pow(whole // p, -1, p), p) for i, p in enumerate(moduli)]
    rest, by_place = [*(whole // pair for pair in pairs), -whole], []
    for _ in range(places):
        by_place.append([_centred(x, 2**bits) for x in rest])
        rest = [(x - digit) >> bits for x, digit in zip(rest, by_place[-1], strict=True)]
    return Weights(factors, [round(2**_QUOTIENT_BITS / pair) * (pair > 1) for pair in pairs], by_place)


def weighted(terms: Sequence[Array], constants: Iterator[Array | int], dtype: DTypeLike) -> Array:
    products = (x.astype(dtype) * jnp.int32(next(constants)).astype(dtype) for x in terms)
    return jnp.asarray(functools.reduce(operator.add, products))


def quotient(fractions: Array) -> Array:
    return ((fractions + (1 << (_QUOTIENT_BITS - 1))) >> _QUOTIENT_BITS).astype(jnp.int32)


def _flat_weights(count: int, planes: int) -> list[int]:
    """The weights, in the order in which `_rebuild` takes them."""
    bits = math.prod(MODULI[:planes]).bit_length()
    own = weights(count, planes, _WEIGHT_BITS, 2 if bits <= 2 * _WEIGHT_BITS else bits // _WEIGHT_BITS + 1)
    return [*own.factors, *own.fractions, *(x for row in own.by_place for x in row)]


def _rebuild(
    dtype: DTypeLike, residues: Sequence[Array], row_scale: Array, column_scale: Array, *flat: Array | int
) -> Array:
    """A pair's y is its two residues, each times a constant. It is under 2**23."""
    constants = iter(flat)
    pairs = [weighted(residues[index : index + 2], constants, jnp.int32) for index in range(0, len(residues), 2)]
    terms = [*pairs, quotient(weighted(pairs, constants, jnp.int64))]
    places = (len(flat) - len(residues) - len(pairs)) // len(terms)
    *digits, top = (weighted(terms, constants, jnp.int64) for _ in range(places))
    digits[-1] += top << _WEIGHT_BITS  # this may wrap around on the way, but is right in the end, since the result fits
    return unscale(digits, -row_scale - column_scale, dtype, _WEIGHT_BITS)


class ResidueScheme:
    shares_code = True

    def useful_configs(self, inner: int, *, is_complex: bool = False) -> list[Residues]:
        """With fewer residues than these, the rounding error of a line could pass a quarter of its norm."""
        counts = range(1, len(MODULI) + 1)
        return [Residues(count) for count in counts if capacity(count, inner) >= 4 * math.sqrt(inner)]

    def ladder(self, useful: Sequence[Residues], usual: int) -> Sequence[Residues]:
        """Each further count adds 4 bits, and no code."""
        return [x for x in useful[max(usual - 1, 0) : usual + 5] if x.count <= MOST_IN_ONE_PASS]

    def exact_configs(self, largest_a: int, largest_b: int, inner: int) -> list[Residues]:
        """A line is scaled by its norm. A step is a power of two, so one under 2 divides every integer."""
        configs, norm = self.useful_configs(inner), max(largest_a, largest_b) * math.sqrt(inner)
        return [x for x, step in zip(configs, self.widest_step(configs, inner, "left"), strict=True) if step * norm < 2]

    def scales(self, configs: Sequence[Residues], inner: int, lines: Lines, side: Side) -> Array:
        """Each norm rises by powers of two as far as the capacity allows."""
        return (-lines.norm + level_below(self._capacities(configs, inner))) >> FRACTION_BITS

    def largest_norm(self, configs: Sequence[Residues], inner: int, side: Side) -> Bound:
        return self._capacities(configs, inner) + math.sqrt(inner) / 2

    def widest_step(self, configs: Sequence[Residues], inner: int, side: Side) -> Bound:
        """The measured norm lands above half the capacity. It passes the true one by its rounding and its level's."""
        overestimate = (1 + math.sqrt(inner) * 2.0**-NORM_BITS * 256 / 127) * 2 ** ((LOG_OVERSHOOT / 2 + 3) / BINADE)
        return 2 * overestimate / self._capacities(configs, inner)

    def ordinary_step(self, configs: Sequence[Residues], inner: int, side: Side) -> Bound:
        return 2 * _ORDINARY_NORM * math.sqrt(max(inner, _ORDINARY_INNER)) / self._capacities(configs, inner)

    def error(self, configs: Sequence[Residues], a: Rounding, b: Rounding) -> Bound:
        return error_of_product(a, b)

    def recipe(self, configs: Sequence[Residues], index: int | Array, inner: int, dtype: DTypeLike) -> Recipe:
        counts = [config.count for config in configs]
        flat = [_flat_weights(count, max(counts)) for count in counts]
        digits = max(2, -(-int(capacity(max(counts), inner) + 1).bit_length() // DIGIT_BITS))
        rebuild, rows = functools.partial(_rebuild, dtype), modulus_table(max(counts), digits)
        if isinstance(index, int):
            moduli = Moduli(rows, counts[index], residue)
            return Recipe(_encode, _encode, ONE_PAIR, lambda *x: rebuild(*x, *flat[index]), moduli)
        moduli = Moduli(rows, pick(np.array(counts, np.int32), index), residue)
        return Recipe(_encode, _encode, ONE_PAIR, rebuild, moduli, pick(np.array(flat, np.int32), index))

    def direct_recipe(self, config: Residues, inner: int, dtype: DTypeLike, operand_type: DTypeLike) -> Recipe:
        """The residues only stand for the product of the rounded lines. Here that is summed itself, digit by digit."""
        value_bits = int(capacity(config.count, inner) + 1).bit_length()
        is_one_word = np.dtype(operand_type).itemsize <= 4 and math.prod(MODULI[: config.count]) <= 2**64
        # A sum has at most 8 pairs of digits for each k, and leaves the top two bits of its INT64 free.
        bits = min(DIGIT_BITS, (61 - (8 * inner).bit_length()) // 2)
        places = range(1 if is_one_word else -(-value_bits // bits))

        def encode(values: Array, offsets: Array, scale: Array) -> list[Array]:
            if not is_one_word:
                return digits_by_floats(values, scale + offsets, len(places), bits)
            return [rounded_word(values, scale + offsets).astype(jnp.int32 if value_bits < 32 else jnp.int64)]

        def rebuild(sums: Sequence[Array], row_scale: Array, column_scale: Array) -> Array:
            return unscale(sums, -row_scale - column_scale, dtype, bits)

        groups = tuple(tuple((i, w - i) for i in places if w - i in places) for w in range(2 * len(places) - 1))
        return Recipe(encode, encode, groups, rebuild)

    def _capacities(self, configs: Sequence[Residues], inner: int) -> Bound:
        return per_config([capacity(config.count, inner) for config in configs])
