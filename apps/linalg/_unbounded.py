"""Arrays with an exponent for each entry, in which no value is too small beside another to keep its digits."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._input import Words
from .._products import Products, native
from .._scaling import ZERO, exponents, shifted, top_exponents, two_sum
from ._residual import residual


class Unbounded(NamedTuple):
    """`(high + low) * 2**exponent`, with `high` in [1, 2). Zero has the exponent ZERO."""

    high: Array
    low: Array
    exponent: Array

    @classmethod
    def of(cls, x: Words, shift: Array | int = 0) -> Self:
        """`x * 2**shift`."""
        own = exponents(x.high)
        low = jnp.zeros_like(x.high) if x.low is None else shifted(x.low, -own)
        return cls(shifted(x.high, -own), low, jnp.where(own == ZERO, ZERO, own + shift))

    def over(self, exponent: Array) -> tuple[Array, Array]:
        """Both words over `2**exponent`."""
        return shifted(self.high, self.exponent - exponent), shifted(self.low, self.exponent - exponent)

    def rounded(self) -> Array:
        return shifted(self.high, self.exponent)

    def negated(self) -> "Unbounded":
        return Unbounded(-self.high, -self.low, self.exponent)

    def plus(self, other: "Unbounded") -> "Unbounded":
        top = jnp.maximum(self.exponent, other.exponent)
        (x, x_low), (y, y_low) = self.over(top), other.over(top)
        high, low = two_sum(x, y)
        return Unbounded.of(Words(*two_sum(high, low + (x_low + y_low))), top)

    def split(self, rows: int) -> tuple["Unbounded", "Unbounded"]:
        return jax.tree.map(lambda x: x[:rows], self), jax.tree.map(lambda x: x[rows:], self)


def right_side(b: Words, row_shifts: Array) -> tuple[Unbounded, Array]:
    """`b * 2**(row_shifts - excess)`, and each column's `excess`, which brings its largest entry into [1, 2)."""
    excess = top_exponents(exponents(b.high) + row_shifts, 0)
    return Unbounded.of(b, row_shifts - excess), excess


class Rows(NamedTuple):
    """For each equation, its residual and the sum of its terms' magnitudes, both over `2**exponent`."""

    residual: Array
    size: Array
    exponent: Array


def residual_by_rows(products: Products, terms: Sequence[Unbounded], a: Words, shifts: Array, x: Unbounded) -> Rows:
    """`sum(terms) - (a * 2**shifts) @ x` for one column, with each row in the unit of its own largest term."""
    shifts = shifts + x.exponent.T
    top = jnp.hstack([(exponents(a.high) + shifts).max(1, keepdims=True), *(term.exponent for term in terms)])
    top = jnp.maximum(top.max(1, keepdims=True), ZERO // 2)
    matrix = shifted(a.high, shifts - top)
    highs, lows = zip(*(term.over(top) for term in terms), strict=True)
    small = sum(lows) - native(matrix, x.low)
    if a.low is not None:
        small -= native(shifted(a.low, shifts - top), x.high)
    size = sum(map(jnp.abs, highs), native(jnp.abs(matrix), jnp.abs(x.high)))
    return Rows(residual(products, [*highs, small], matrix, x.high), size, top)


def substituted(lower: Unbounded, b: Unbounded) -> Unbounded:
    """The x with `lower @ x = b`, by rows and in one word. `lower` has zeros above its diagonal."""

    def step(row: Array, x: Unbounded) -> Unbounded:
        sizes = lower.exponent[row][:, None] + x.exponent
        top = jnp.maximum(sizes.max(0), b.exponent[row])
        known = shifted(lower.high[row][:, None] * x.high, sizes - top).sum(0)
        entry = (shifted(b.high[row], b.exponent[row] - top) - known) / lower.high[row, row]
        found = Unbounded.of(Words(entry), top - lower.exponent[row, row])
        return x._replace(high=x.high.at[row].set(found.high), exponent=x.exponent.at[row].set(found.exponent))

    x: Unbounded = lax.fori_loop(0, len(b.high), step, Unbounded.of(Words(jnp.zeros_like(b.high))))
    return x
