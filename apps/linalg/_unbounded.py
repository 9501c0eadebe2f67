"""Arrays with an exponent for each entry, in which no value is too small beside another to keep its digits."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from mixpert import DoubleWord

from .._input import Words
from .._products import Products, native
from .._scaling import ZERO, exponents, shifted, top_exponents, two_sum
from ._residual import exact_residual, residual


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

    def without(self, noise: "Unbounded") -> "Unbounded":
        """These values with zeros for the words that are no larger than `noise`."""
        high, low = (jnp.where(exponents(x) + self.exponent > noise.exponent, x, 0) for x in (self.high, self.low))
        return Unbounded.of(Words(high, low), self.exponent)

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
    top = _largest_terms(terms, a, shifts)
    matrix = shifted(a.high, shifts - top)
    highs, lows = zip(*(term.over(top) for term in terms), strict=True)
    small = sum(lows) - native(matrix, x.low)
    if a.low is not None:
        small -= native(shifted(a.low, shifts - top), x.high)
    size = sum(map(jnp.abs, highs), native(jnp.abs(matrix), jnp.abs(x.high)))
    return Rows(residual(products, [*highs, small], matrix, x.high), size, top)


class ExactRows(NamedTuple):
    """For each equation, its residual in two words, and a bound on what underflow took from that."""

    residual: Unbounded
    lost: Unbounded


def exact_residual_by_rows(
    products: Products, terms: Sequence[Unbounded], a: Words, shifts: Array, x: Unbounded
) -> ExactRows:
    """`sum(terms) - (a * 2**shifts) @ x` for one column, however much of it cancels."""
    info, shifts = jnp.finfo(x.high.dtype), shifts + x.exponent.T
    # The largest term goes near the top of the range, which leaves the most room under it.
    unit = _largest_terms(terms, a, shifts) - (info.maxexp - 32)
    matrices = [(word, shifts - unit) for word in a if word is not None]
    sides = [(word, term.exponent - unit) for term in terms for word in (term.high, term.low)]
    own_terms, own_matrices = ([shifted(*own) for own in words] for words in (sides, matrices))
    found = exact_residual(products, own_terms, own_matrices, DoubleWord(x.high, x.low))
    sizes = jnp.hstack([exponents(word) + shift for word, shift in (*matrices, *sides)])
    tiny_terms = ((sizes < info.minexp + 4 * info.nmant) & (sizes > ZERO // 2)).sum(1, keepdims=True)
    lost = Unbounded.of(Words(tiny_terms.astype(x.high.dtype)), unit + info.minexp + 2)
    return ExactRows(Unbounded.of(found, unit), lost)


def _largest_terms(terms: Sequence[Unbounded], a: Words, shifts: Array) -> Array:
    """The exponent of each row's largest term."""
    top = jnp.hstack([(exponents(a.high) + shifts).max(1, keepdims=True), *(term.exponent for term in terms)])
    return jnp.maximum(top.max(1, keepdims=True), ZERO // 2)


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
