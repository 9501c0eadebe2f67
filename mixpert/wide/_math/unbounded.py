"""The numbers in which a function computes: fixed-point digits times a power of two of any size.

Nothing overflows or underflows until the result is rounded to words. A product or a quotient has a relative error of
a few units. A sum has such an error of its larger operand, so the functions avoid sums that cancel.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.floats import integer_type
from ..._arithmetic.words import Words, bits_of
from . import digits as fixed
from .digits import Digits
from .expansions import exponent_of, in_range, ldexp, padded, power_of_two, rounded, summed
from .storage import as_rows, rows_of

_OF_ZERO = -(1 << 20)  # the exponent


class Unbounded(NamedTuple):
    """`digits * 2**exponent`, unless `kind` is zero, Inf or NaN: then that is the value.

    Otherwise `kind` is some number near 1 with the value's sign. So float arithmetic on it gives IEEE's special cases.
    """

    digits: Digits
    exponent: Array
    kind: Array

    @classmethod
    def of(cls, terms: Sequence[Array], count: int) -> "Unbounded":
        """The exact sum of any floats, cut to `count` digits that lie from 1/2 to 1."""
        own, info = in_range(terms), jnp.finfo(terms[0].dtype)
        words = summed(own.terms, len(terms), jnp.signbit(terms[0]))
        exponent = jnp.minimum(exponent_of(words[0]), -info.minexp)
        words = [x * power_of_two(-exponent, info.dtype) for x in words]
        return cls(fixed.of_words(words, count), exponent + own.exponent, words[0])

    def words(self, count: int) -> Words:
        first, *others = padded(ldexp(rounded(fixed.pairs(self.digits), count), self.exponent), count)
        return jnp.where(self.is_ordinary, first, self.kind), *(jnp.where(self.is_ordinary, x, 0) for x in others)

    @property
    def is_ordinary(self) -> Array:
        return lax.is_finite(self.kind) & (self.kind != 0)

    @property
    def rough(self) -> Array:
        """A float with two digits of the value, for sizes within `2**±(maxexp / 2)`. Past those it stays there."""
        limit = jnp.finfo(self.kind.dtype).maxexp // 2
        scale = power_of_two(jnp.clip(self.exponent, -limit, limit), self.kind.dtype)
        return jnp.where(self.is_ordinary, fixed.leading(self.digits) * scale, self.kind)

    def constant(self, value: Fraction | int) -> "Unbounded":
        """With as many digits as this, and its shape."""
        fraction, exponent = math.frexp(value)
        digits = fixed.of_fractions(value / Fraction(2) ** exponent, len(self.digits), self.kind.dtype)
        like = functools.partial(jnp.full_like, self.kind)
        return Unbounded(list(map(like, digits)), jnp.full_like(self.exponent, exponent), like(fraction))

    def stored(self) -> "Unbounded":
        return self.like_rows(as_rows([*fixed.pairs(self.digits), self.exponent.astype(self.kind.dtype), self.kind]))

    def like_rows(self, rows: Array) -> "Unbounded":
        """With as many digits as this, from rows of pairs of digits, and then the exponent and the kind."""
        *given, exponent, kind = rows_of(rows)
        return Unbounded(fixed.of_pairs(given, len(self.digits)), exponent.astype(self.exponent.dtype), kind)

    def apart(self) -> list["Unbounded"]:
        """Along the first axis."""
        return [jax.tree.map(lambda x, at=index: rows_of(x)[at], self) for index in range(len(self.kind))]

    def doubled(self, times: Any) -> "Unbounded":
        return self._replace(exponent=self.exponent + times)

    def negated(self, where: Any = True) -> "Unbounded":
        *digits, kind = (jnp.where(where, -x, x) for x in (*self.digits, self.kind))
        return Unbounded(digits, self.exponent, kind)

    def special(self, where: Array, kind: Any) -> "Unbounded":
        return self._replace(kind=jnp.where(where, jnp.asarray(kind, self.kind.dtype), self.kind))

    def __neg__(self) -> "Unbounded":
        return self.negated()

    def __abs__(self) -> "Unbounded":
        return self.negated(jnp.signbit(self.kind))

    def __add__(self, other: "Unbounded | int") -> "Unbounded":  # type: ignore[override]
        return _stored_sum(self, self.constant(other) if isinstance(other, int) else other)

    def __sub__(self, other: "Unbounded | int") -> "Unbounded":
        return self + -other

    def __mul__(self, other: "Unbounded") -> "Unbounded":  # type: ignore[override]
        return _stored_product(self, other)

    def __truediv__(self, other: "Unbounded") -> "Unbounded":
        return _stored_quotient(self, other)


def of_fixed(digits: Digits) -> Unbounded:
    """A value that is not far under 1, unless it is zero."""
    size = functools.reduce(jnp.add, fixed.pairs(digits))
    return Unbounded(digits, jnp.zeros_like(size, integer_type(size.dtype)), jnp.sign(size))


def where(condition: Array, x: Unbounded, y: Unbounded) -> Unbounded:
    chosen: Unbounded = jax.tree.map(functools.partial(jnp.where, condition), x, y)
    return chosen


def side_by_side(x: Unbounded, y: Unbounded) -> tuple[Array, Array]:
    """Floats with about the ratio of the two."""
    return x.doubled(-y.exponent).rough, y.doubled(-y.exponent).rough


def as_fixed(x: Unbounded, whole_digits: int = 0) -> Digits:
    """With so many more digits in front, for the whole part. The exponent must not be past those."""
    zero, places = jnp.zeros_like(x.kind), whole_digits * fixed.digit_bits(x.kind.dtype) - _exponent(x)
    return fixed.shifted(x.digits + [zero] * whole_digits, places)


def _exponent(x: Unbounded) -> Array:
    return jnp.where(x.is_ordinary, x.exponent, _OF_ZERO)


def series(x: Unbounded, coefficients: Any, takes_second: Any = False) -> Unbounded:
    """A polynomial whose value is near 1."""
    digits = fixed.polynomial(as_fixed(x), coefficients, takes_second)
    return Unbounded(digits, jnp.zeros_like(x.exponent), jnp.ones_like(x.kind))


def product(x: Unbounded, y: Unbounded) -> Unbounded:
    return Unbounded(fixed.product(x.digits, y.digits), x.exponent + y.exponent, x.kind * y.kind)


def quotient(x: Unbounded, y: Unbounded) -> Unbounded:
    # A true quotient of the kinds would be stored. Zero and Inf differ in just the exponent's bits.
    flipped = lax.bitcast_convert_type(bits_of(y.kind) ^ bits_of(jnp.full_like(y.kind, np.inf)), y.kind.dtype)
    kind = x.kind * jnp.where(y.kind != y.kind, y.kind, flipped)
    return Unbounded(fixed.quotient(x.digits, y.digits), x.exponent - y.exponent, kind)


def root(x: Unbounded) -> Unbounded:
    odd = x.exponent & 1
    digits = fixed.root([digit * (odd + 1).astype(x.kind.dtype) for digit in x.digits])
    return Unbounded(digits, x.exponent >> 1, jnp.where(x.kind < 0, x.kind.dtype.type(np.nan), x.kind))


def _sum(x: Unbounded, y: Unbounded) -> Unbounded:
    is_first = _exponent(x) >= _exponent(y)
    large, small = where(is_first, x, y), where(is_first, y, x)
    aligned = fixed.shifted(small.digits, _exponent(large) - _exponent(small))
    total = of_fixed(fixed.carried(list(map(jnp.add, large.digits, aligned))))
    return total.doubled(large.exponent).special(~(x.is_ordinary & y.is_ordinary), x.kind + y.kind)


def _step(function: Callable[..., Unbounded]) -> Callable[..., Unbounded]:
    """A function whose result is stored. It is traced once, however often a program calls it."""
    compiled = jax.jit(jax.disable_jit()(lambda *operands: function(*operands).stored()))
    stepped: Callable[..., Unbounded] = jax.disable_jit(False)(compiled)
    return stepped


_stored_sum, _stored_product, _stored_quotient, sqrt = _step(_sum), _step(product), _step(quotient), _step(root)
