"""Limbs: each line is scaled by its largest value, rounded, and written in signed base-256 digits.

a b = sum over kept pairs (i, j) of 256**(i + j) * a_i b_j,     limb 0 being the lightest.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ..._arithmetic import long_integers
from ..._arithmetic.floats import rounded_digits
from ..._errors import checked_integer
from ..backends.interface import Recipe
from ..operand import Side
from .common import Bound, Lines, Rounding, error_of_product, per_config, unscale

MOST_LIMBS = 16

# In a large normal matrix, a line's top reaches 14 times its mean magnitude. This leaves some room above that, but
# not for heavy tails, which would cost several more products.
_ORDINARY_TOP = 24


@dataclass(frozen=True, init=False, repr=False)
class Limbs:
    """`a` limbs of the left operand times `b` of the right, keeping the `products` heaviest pairs.

    `Limbs(3)` runs all 9 pairs, `Limbs(3, products=6)` drops the lightest three, and `Limbs(2, 3)` runs 6.
    """

    a: int
    b: int
    products: int
    scheme: ClassVar[str] = "limbs"

    def __init__(self, a: int, b: int | None = None, *, products: int | None = None) -> None:
        a = checked_integer("The limb count a", a, 1, MOST_LIMBS)
        b = a if b is None else checked_integer("The limb count b", b, 1, MOST_LIMBS)
        products = checked_integer(f"products for {a} x {b} limbs", a * b if products is None else products, 1, a * b)
        for name, value in (("a", a), ("b", b), ("products", products)):
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        counts = f"{self.a}" if self.a == self.b else f"{self.a}, {self.b}"
        return f"Limbs({counts})" if self.products == self.a * self.b else f"Limbs({counts}, products={self.products})"


def _pairs(config: Limbs) -> list[tuple[int, int]]:
    """All pairs, heaviest first."""
    return sorted(itertools.product(range(config.a), range(config.b)), key=lambda pair: (-sum(pair), pair))


def _count(config: Limbs, side: Side) -> int:
    return config.a if side == "left" else config.b


def _encode(count: int, values: Array, offsets: Array, scale: Array) -> list[Array]:
    limbs = []
    carry: Array | int = 0
    for digit in rounded_digits(values, scale + offsets, count, 8):
        digit += carry
        limbs.append(digit.astype(jnp.int8))
        carry = (digit + 128) >> 8
    return limbs


def _rebuild(
    weights: Sequence[int], dtype: DTypeLike, sums: Sequence[Array], row_scale: Array, column_scale: Array
) -> Array:
    lightest = min(weights)
    digits = long_integers.digits_of_sum(
        [(total, 8 * (weight - lightest)) for total, weight in zip(sums, weights, strict=True)]
    )
    return unscale(digits, 8 * lightest - row_scale - column_scale, dtype, long_integers.DIGIT_BITS)


class LimbScheme:
    shares_code = False

    def useful_configs(self, inner: int, *, is_complex: bool = False) -> list[Limbs]:
        """Past the pairs as heavy as the rounding error and one diagonal more, products gain nothing.

        A digit can be -128 but not 128, so conjugating changes what a dropped pair holds. Complex values drop none.
        """
        counts = range(2, MOST_LIMBS + 1)
        if is_complex:
            return [Limbs(1), *map(Limbs, counts)]
        return [Limbs(1), *(Limbs(n, products=n * (n + 1) // 2 + extra) for n in counts for extra in (0, n - 1))]

    def ladder(self, useful: Sequence[Limbs], usual: int) -> list[Limbs]:
        """Each is compiled apart, so there are two: the best with as many limbs, and one with one or two more."""
        best, own = {config.a: config for config in useful}, useful[usual]
        more = 2 if own == best[own.a] and own.products < own.a**2 else 1
        return [best[count] for count in (own.a, own.a + more) if count in best]

    def exact_configs(self, largest_a: int, largest_b: int, inner: int) -> list[Limbs]:
        """A line is scaled by its largest value. A step is a power of two, so one under 2 divides every integer."""
        steps = self.widest_step([Limbs(count) for count in range(1, MOST_LIMBS + 1)], inner, "left").ravel()
        return [Limbs(*(1 + int(np.argmax(steps * largest < 2)) for largest in (largest_a, largest_b)))]

    def scales(self, configs: Sequence[Limbs], inner: int, lines: Lines, side: Side) -> Array:
        """The largest value becomes at most 127 in the top limb, so no carry leaves it."""
        return -lines.top + per_config([8 * _count(config, side) - 1 for config in configs]).astype(np.int32)

    def largest_norm(self, configs: Sequence[Limbs], inner: int, side: Side) -> Bound:
        return per_config([2.0 ** (8 * _count(config, side) - 1) * inner**0.5 for config in configs])

    def widest_step(self, configs: Sequence[Limbs], inner: int, side: Side) -> Bound:
        """The norm is at least the largest value, which is at least 127/256 * 2**top."""
        return per_config([2.0 ** (1 - 8 * _count(config, side)) * 256 / 127 for config in configs])

    def ordinary_step(self, configs: Sequence[Limbs], inner: int, side: Side) -> Bound:
        return per_config([2.0 ** (1 - 8 * _count(config, side)) * _ORDINARY_TOP for config in configs])

    def error(self, configs: Sequence[Limbs], a: Rounding, b: Rounding) -> Bound:
        """The rounding error, plus Cauchy-Schwarz on each dropped pair.

        Limb i below the top one weighs at most `128 * 256**i * step * sqrt_nonzeros`. The top limb is the rounded line
        less those limbs, so it weighs at most `norm + rounding_error * sqrt_nonzeros` plus their sum. The top pair is
        never dropped.
        """

        def dropped(left_top: bool, right_top: bool) -> Bound:
            def weight(limb: int, count: int, top: bool) -> float:
                return float(top) if limb == count - 1 else (not top) * 128.0 * 256.0**limb

            return per_config(
                [
                    sum(weight(i, c.a, left_top) * weight(j, c.b, right_top) for i, j in _pairs(c)[c.products :])
                    for c in configs
                ]
            )

        def top_limb(line: Rounding, side: Side) -> Bound:
            lower_limbs = per_config([128 * (256.0 ** (_count(config, side) - 1) - 1) / 255 for config in configs])
            return line.norm + (line.rounding_error + lower_limbs * line.step) * line.sqrt_nonzeros

        a_unit, b_unit = a.step * a.sqrt_nonzeros, b.step * b.sqrt_nonzeros
        error = dropped(False, False) * a_unit * b_unit + error_of_product(a, b)
        if dropped(True, False).any():
            error += dropped(True, False) * top_limb(a, "left") * b_unit
        if dropped(False, True).any():
            error += dropped(False, True) * a_unit * top_limb(b, "right")
        return error

    def recipe(self, configs: Sequence[Limbs], index: int | Array, inner: int, dtype: DTypeLike) -> Recipe:
        (config,) = configs
        groups = {weight: tuple(group) for weight, group in itertools.groupby(_pairs(config)[: config.products], sum)}
        return Recipe(
            functools.partial(_encode, config.a),
            functools.partial(_encode, config.b),
            tuple(groups.values()),
            functools.partial(_rebuild, tuple(groups), dtype),
        )

    def direct_recipe(self, config: Limbs, inner: int, dtype: DTypeLike, operand_type: DTypeLike) -> Recipe:
        return self.recipe([config], 0, inner, dtype)
