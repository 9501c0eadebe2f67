"""The numbers in which functions compute: words times a power of two of any size, so only a result can overflow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from . import products, ranges, routines, sums
from .constants import nearest_words
from .lanes import (
    Format,
    Lane,
    Lanes,
    Operand,
    exponent_of,
    ieee_product,
    minimum,
    nearest_whole,
    power_of_two,
    replaced_where,
    unless_rare,
    where,
    where_each,
)
from .routines import is_unusual, moderate


def padded(words: Lanes, count: int) -> Lanes:
    return [*words, *[words[0].constant(0)] * (count - len(words))]


@dataclass(frozen=True, eq=False)
class Scaled:
    """`sum(words) * 2**exponent`. If the first word, its `lead`, is zero, Inf or NaN, then that is the value.

    A moderate value has the exponent 0, and any other a lead from 1 to 2. So float arithmetic on leads gives IEEE's
    special cases. Each operator rounds to `count` words.
    """

    words: Lanes
    exponent: Lane
    count: int

    @classmethod
    def of(cls, terms: Lanes, count: int) -> "Scaled":
        """Return the sum of any floats. A word that is under the floor once the first is scaled counts as zero."""

        def general() -> Lanes:
            own = ranges.summed(terms, lambda own: sums.rounded(sums.expansion(own), len(own)), terms[0])
            return _rescaled(own.at_first_shift(), own.shifts[0])

        *words, exponent = unless_rare(is_unusual(terms), [*terms, 0], general)
        return cls(words, exponent, count)

    @classmethod
    def of_lanes(cls, lanes: Lanes) -> "Scaled":
        return cls(lanes[1:], lanes[0], len(lanes) - 1)

    def lanes(self) -> Lanes:
        return [self.exponent, *padded(self.words[: self.count], self.count)]

    def like(self, words: Lanes, exponent: Operand = 0) -> "Scaled":
        """Return `sum(words) * 2**exponent` with this value's count. The words may have any normal size."""
        given, size, limit = words[0].constant(exponent), abs(words[0]), moderate(self.format)
        is_off = (size < 2.0**-limit) | ~(size < 2.0 ** (limit + 1)) | (given != 0)
        *own, new = replaced_where(is_off, [*words, given], lambda: _rescaled(words, given))
        return Scaled(own, new, self.count)

    def constant(self, value: float | Decimal | Fraction) -> "Scaled":
        """Return a constant with this value's count. It must be zero, moderate, Inf or NaN."""
        words = [value] if isinstance(value, int | float) else nearest_words(value, self.count, self.format)
        return Scaled([self.lead.constant(x) for x in words], self.lead.constant(0), self.count)

    def with_count(self, count: int) -> "Scaled":
        return Scaled(self.words, self.exponent, count)

    @property
    def lead(self) -> Lane:
        return self.words[0]

    @property
    def format(self) -> Format:
        return self.lead.format

    def plain(self) -> Lanes:
        """Return the words times `2**exponent`. A huge value only stays large, and a tiny one becomes zero."""

        def unscaled() -> Lanes:
            scale = power_of_two(minimum(self.exponent, 2 * moderate(self.format)))
            return [x * scale for x in self.words]

        return replaced_where(self.exponent != 0, self.words, unscaled)

    @property
    def rough(self) -> Lane:
        """The value as one float, within the limits of `plain`."""
        return self.plain()[0]

    def result(self) -> Lanes:
        """Return the value as exactly `count` words, which may overflow or be subnormal."""
        first, *others = products.carried(self.words, self.count) if len(self.words) > self.count else self.words
        words = [first, *(x + 0 for x in others)]  # -0 becomes +0, as it does for rare operands

        def general() -> Lanes:
            lead = where(self.lead.is_ordinary, first, where(self.lead.is_nan, math.nan, self.lead))
            return ranges.ldexp([lead, *words[1:]], [self.exponent] * len(words))

        return padded(unless_rare((self.exponent != 0) | ~self.lead.is_ordinary, words, general), self.count)

    def snapped(self, count: int) -> "Scaled":
        """Round to `count` words as `products.snapped` does, so that a short value becomes exact."""
        words = products.snapped(products.carried(self.words, count), count)
        return Scaled(words, self.exponent, count).special(~self.lead.is_ordinary, self.lead)

    def special(self, mask: Lane, value: Operand) -> "Scaled":
        """Replace the value where the mask is set by `value`, which is zero, Inf or NaN."""
        *words, exponent = replaced_where(mask, [*self.words, self.exponent], lambda: [value])
        return Scaled(words, exponent, self.count)

    def replaced_where(self, mask: Lane, other: Callable[[], "Scaled"]) -> "Scaled":
        """Replace the value where the mask is set by `other()`, which is skipped where it can be."""
        return Scaled.of_lanes(replaced_where(mask, self.lanes(), lambda: other().with_count(self.count).lanes()))

    def ldexp(self, shift: Operand) -> "Scaled":
        return self.like(self.words, self.exponent + shift)

    def negated(self, mask: Lane) -> "Scaled":
        return self.times_sign(where(mask, -0.0, 0.0))

    def times_sign(self, other: Lane) -> "Scaled":
        return Scaled([x ^ other.sign_bit for x in self.words], self.exponent, self.count)

    def __neg__(self) -> "Scaled":
        return Scaled([-x for x in self.words], self.exponent, self.count)

    def __abs__(self) -> "Scaled":
        return self.times_sign(self.lead)

    def _operand(self, other: "Scaled | float") -> "Scaled":
        return other if isinstance(other, Scaled) else self.constant(other)

    def __add__(self, other: "Scaled | float") -> "Scaled":
        x, y = self, self._operand(other)

        def aligned() -> Lanes:
            exponent = where((y.lead == 0) | ((x.exponent > y.exponent) & (x.lead != 0)), x.exponent, y.exponent)
            return [exponent, *(word * power_of_two(z.exponent - exponent) for z in (x, y) for word in z.words)]

        exponent, *terms = replaced_where(x.exponent != y.exponent, [x.exponent, *x.words, *y.words], aligned)
        *words, _ = routines.add(*map(sums.expansion, (terms[: len(x.words)], terms[len(x.words) :])), count=self.count)
        plain = x.lead + y.lead
        special = where(plain.is_finite, x.lead & y.lead.sign_bit, plain)
        return self._from(Scaled(words, exponent, self.count).special(~plain.is_finite | (words[0] == 0), special))

    def __sub__(self, other: "Scaled | float") -> "Scaled":
        return self + -other

    def __mul__(self, other: "Scaled | float") -> "Scaled":
        return self._from(product(self, self._operand(other)))

    def __truediv__(self, other: "Scaled | float") -> "Scaled":
        return self._from(quotient(self, self._operand(other)))

    def __rtruediv__(self, other: float) -> "Scaled":
        return self.constant(other) / self

    def sqrt(self) -> "Scaled":
        return self._from(square_root(self))

    def _from(self, raw: "Scaled") -> "Scaled":
        return self.like(raw.words, raw.exponent)


def _rescaled(words: Lanes, exponent: Lane) -> Lanes:
    """Return the words and then the exponent, rescaled to the form that `Scaled` requires."""
    lead = words[0]
    size = exponent + exponent_of(lead)
    new = where(lead.is_ordinary & (abs(size) > moderate(lead.format)), size, 0)
    scale = power_of_two(exponent - new)
    return [*where_each(lead.is_ordinary, [x * scale for x in words], [lead]), new]


def choose(mask: Lane, x: Scaled, y: Scaled) -> Scaled:
    return Scaled(where_each(mask, x.words, y.words), where(mask, x.exponent, y.exponent), x.count)


# The next three do not rescale, so a lead may have twice the exponent of a moderate value. `Scaled.result` allows that.


def product(x: Scaled, y: Scaled) -> Scaled:
    plain = ieee_product(x.lead, y.lead)
    found = Scaled(routines.multiply(x.words, y.words, count=x.count)[:-1], x.exponent + y.exponent, x.count)
    return found.special(~plain.is_ordinary, plain)


def quotient(x: Scaled, y: Scaled) -> Scaled:
    found = Scaled(routines.divide(x.words, y.words, count=x.count)[:-1], x.exponent - y.exponent, x.count)
    return found.special(~ieee_product(x.lead, y.lead).is_ordinary, ieee_product(x.lead, special_inverse(y.lead)))


def square_root(x: Scaled) -> Scaled:
    def halved() -> Lanes:
        half = nearest_whole(x.exponent * 0.5)
        return [half, *(word * power_of_two(x.exponent - (half + half)) for word in x.words)]

    exponent, *words = replaced_where(x.exponent != 0, [x.exponent, *x.words], halved)
    found = Scaled(routines.square_root(words, count=x.count)[:-1], exponent, x.count)
    return found.special(~((x.lead > 0) & x.lead.is_finite), where(x.lead < 0, math.nan, x.lead))


def special_inverse(x: Lane) -> Lane:
    """Return `1 / x` for a zero, Inf or NaN, and else `x`, which has the sign of its inverse."""
    return where((x == 0) | x.is_infinite, x ^ math.inf, x)
