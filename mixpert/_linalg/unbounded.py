"""Arrays with an exponent for each entry, in which no value is too small beside another to keep its digits."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import precision
from .._arithmetic.scaling import ZERO, exponents, top_exponents
from .._words.array import WordArray, each, native
from .products import Products


class Unbounded(NamedTuple):
    """`mantissa * 2**exponent`, with the mantissa in [1, 2). Zero has the exponent ZERO."""

    mantissa: WordArray
    exponent: Array

    @classmethod
    def of(cls, x: WordArray | Array, shift: Array | int = 0) -> Self:
        """`x * 2**shift`."""
        x = x if isinstance(x, WordArray) else WordArray.of(x)
        own = x.exponents
        return cls(x.scaled(-own), jnp.where(own == ZERO, ZERO, own + shift))

    def over(self, exponent: Array | int) -> WordArray:
        """These values over `2**exponent`."""
        return self.mantissa.scaled(self.exponent - exponent)

    def in_words(self, count: int) -> "Unbounded":
        return Unbounded(self.mantissa.in_words(count), self.exponent)

    def negated(self) -> "Unbounded":
        return Unbounded(-self.mantissa, self.exponent)

    def plus(self, other: "Unbounded") -> "Unbounded":
        top = jnp.maximum(self.exponent, other.exponent)
        return Unbounded.of(self.over(top) + other.over(top), top)

    def without(self, noise: "Unbounded") -> "Unbounded":
        """These values with zeros for the words that are no larger than `noise`."""
        kept = each(lambda x: jnp.where(exponents(x) + self.exponent > noise.exponent, x, 0), self.mantissa)
        return Unbounded.of(kept, self.exponent)


def right_side(b: WordArray, row_shifts: Array) -> tuple[Unbounded, Array]:
    """`b * 2**(row_shifts - excess)`, and each column's `excess`, which brings its largest entry into [1, 2)."""
    excess = top_exponents(b.exponents + row_shifts, 0)
    return Unbounded.of(b, row_shifts - excess), excess


class Rows(NamedTuple):
    """The residual of each equation, with what is needed to judge it."""

    residual: Unbounded
    size: Unbounded  # the sum of its terms' magnitudes
    lost: Unbounded  # a bound on what underflow took from the residual


def residual_by_rows(
    products: Products, terms: Sequence[Unbounded], a: WordArray, shifts: Array, x: Unbounded, count: int
) -> Rows:
    """`sum(terms) - (a * 2**shifts) @ x` for one column, with each row in a unit of its own."""
    info, shifts = jnp.finfo(a.dtype), shifts + x.exponent.T
    tops = jnp.hstack([(a.exponents + shifts).max(1, keepdims=True), *(term.exponent for term in terms)])
    # The largest term goes near the top of the range, which leaves the most room under it.
    unit = jnp.maximum(tops.max(1, keepdims=True), ZERO // 2) - (info.maxexp - 32)
    matrix, own_terms = a.scaled(shifts - unit), [term.over(unit) for term in terms]
    size = sum((jnp.abs(term.first) for term in own_terms), native(jnp.abs(matrix.first), jnp.abs(x.mantissa.first)))
    parts = [(a, shifts), *terms]
    sizes = jnp.hstack([exponents(word) + shift - unit for own, shift in parts for word in own.words])
    is_tiny = (sizes < info.minexp + (x.mantissa.count + 2) * precision(a.dtype)) & (sizes > ZERO // 2)
    return Rows(
        Unbounded.of(products.exact_residual(own_terms, matrix, x.mantissa, count), unit),
        Unbounded.of(size, unit),
        Unbounded.of(is_tiny.sum(1, keepdims=True).astype(size.dtype), unit + info.minexp + 2),
    )


def substituted(lower: Unbounded, b: Unbounded) -> Unbounded:
    """The x with `lower @ x = b`, row by row. `lower` has zeros above its diagonal."""

    def step(row: Array, x: Unbounded) -> Unbounded:
        sizes = lower.exponent[row][:, None] + x.exponent
        top = jnp.maximum(sizes.max(0), b.exponent[row])
        known = (lower.mantissa[row][:, None] * x.mantissa).scaled(sizes - top).sum(0)
        entry = (b.mantissa[row].scaled(b.exponent[row] - top) - known) / lower.mantissa[row, row]
        return each(lambda old, new: old.at[row].set(new), x, Unbounded.of(entry, top - lower.exponent[row, row]))

    x: Unbounded = lax.fori_loop(0, len(b.exponent), step, Unbounded.of(each(jnp.zeros_like, b.mantissa)))
    return x
