"""The operators on real words of any size, in any order. Each takes its operands and the result's count of words."""

import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from . import ranges, routines, scaled, sums
from .lanes import (
    Formula,
    Lane,
    Lanes,
    Operand,
    exponent_of,
    look_up,
    repeat,
    split_by_lengths,
    subroutine,
    unless_rare,
    where,
    where_each,
)
from .scaled import Scaled, padded

_SHORT_POWER = 8  # up to this exponent, the roundings of an integer power need no extra word


def _operator(routine: routines.Routine, general: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Build an operator from a routine for usual values and `general` for rare ones.

    `general` has the routine's steps inside it, so it gives the usual values the same bits.
    """

    @functools.cache
    def on_lanes(lengths: tuple[int, ...], count: int) -> Formula:
        return lambda *lanes: padded(general(*split_by_lengths(list(lanes), lengths), count), count)

    def operate(*given: Any) -> Lanes:
        *operands, count = given
        operands = [padded(x, count) for x in operands]
        *usual, is_rare = routine(*operands, count=count)
        formula, lanes = on_lanes(tuple(map(len, operands)), count), list(itertools.chain(*operands))
        return unless_rare(is_rare, padded(usual, count), lambda: subroutine(formula, lanes, count))

    return operate


def _sum(x: Lanes, y: Lanes, count: int) -> Lanes:
    def of_terms(terms: Lanes) -> Lanes:
        return routines.add(sums.expansion(terms[: len(x)]), sums.expansion(terms[len(x) :]), count=count)[:-1]

    return ranges.summed([*x, *y], of_terms, x[0] & y[0]).unshifted()


def _on_scaled(operation: Callable[..., Scaled]) -> Callable[..., Lanes]:
    return lambda *given: operation(*(Scaled.of(x, given[-1]) for x in given[:-1])).result()


add = _operator(routines.add, _sum)
subtract = _operator(routines.subtract, lambda x, y, count: _sum(x, negative(y), count))
multiply = _operator(routines.multiply, _on_scaled(scaled.product))
divide = _operator(routines.divide, _on_scaled(scaled.quotient))
sqrt = _operator(routines.square_root, _on_scaled(scaled.square_root))


def negative(x: Lanes) -> Lanes:
    return [-word for word in x]


def plus(x: Lanes, constant: float, count: int) -> Scaled:
    """Return `x + constant`, in which even a subnormal word of `x` counts."""
    return Scaled.of(add(x, [x[0].constant(constant)], count + 1), count)


def _nearest(x: Lanes, count: int) -> ranges.Shifted:
    return ranges.summed(x, lambda terms: sums.nearest(sums.expansion(terms), count), x[0])


def rounded(x: Lanes, count: int) -> Lanes:
    """Round to `count` words, each the nearest float to what those before it leave."""
    return padded(_nearest(x, count).unshifted(), count)


def rounded_to_odd(x: Lanes, count: int) -> Lanes:
    """Round to one word, to odd, so that any narrower type rounds it as it would the whole value."""
    (high, *rest), are_raised = own = _nearest(x, 2)
    if not rest:
        return own.unshifted()
    # This is the float next to `high` on the side of the rest, since it takes just over half of a last place.
    half = high * (2.0**-high.format.precision * (1 + 2.0**-20))
    other = high + (abs(half) ^ rest[0].sign_bit)
    last_bit = 2.0 ** (2 - high.format.bias - high.format.precision)
    is_even = ((high & last_bit) | 1.0) == 1
    return ranges.Shifted([where(is_even & (rest[0] != 0) & high.is_finite, other, high)], are_raised[:1]).unshifted()


def ldexp(x: Lanes, exponent: Lanes, count: int) -> Lanes:
    """`x * 2**exponent`, which is exact unless it leaves the range."""
    own = ranges.summed(x, lambda terms: sums.rounded(sums.expansion(terms), count), x[0])
    return padded(ranges.ldexp(own.words, [shift + exponent[0] for shift in own.shifts]), count)


def absolute(x: Lanes, count: int) -> Lanes:
    words = rounded(x, count)
    return [word ^ words[0].sign_bit for word in words]


def sign(x: Lanes, count: int) -> Lanes:
    """Return -1, 0, 1 or NaN. Both zeros give +0, as in NumPy."""
    return padded([_sign_of(Scaled.of(x, count).lead)], count)


def _sign_of(lead: Lane) -> Lane:
    return where(lead.is_nan, math.nan, where(lead == 0, 0, lead.sign_bit | 1.0))


def order(x: Lanes, y: Lanes, count: int) -> Lanes:
    """-1, 0 or 1 as `x` is under, equal to or over `y`, and NaN if either is."""

    def general() -> Lanes:
        terms = [*x, *negative(y)]
        difference = ranges.summed(terms, lambda own: sums.rounded(sums.expansion(own), 1), x[0]).words[0]
        left, right = (_inf_or_nan(words) for words in (x, y))
        return [where(left.is_infinite & (left == right), 0, _sign_of(difference))]

    length = max(len(x), len(y), 2)
    first, *_, is_rare = routines.subtract(padded(x, length), padded(y, length), count=length)
    return unless_rare(is_rare, [where(first == 0, 0, first.sign_bit | 1.0)], general)


def _inf_or_nan(words: Lanes) -> Lane:
    """Return the value if it is Inf or NaN, and else zero."""
    return functools.reduce(operator.add, (where(exponent_of(x) > x.format.bias, x, 0) for x in words))


def maximum(x: Lanes, y: Lanes, count: int) -> Lanes:
    """Return the larger value, or NaN if either is NaN. +0 counts as larger than -0."""
    [own] = order(x, y, 1)
    larger = where_each((own > 0) | ((own == 0) & y[0].is_signed), x, y)
    return padded(where_each(own.is_nan, [math.nan], larger), count)


def minimum(x: Lanes, y: Lanes, count: int) -> Lanes:
    [own] = order(x, y, 1)
    smaller = where_each((own < 0) | ((own == 0) & x[0].is_signed), x, y)
    return padded(where_each(own.is_nan, [math.nan], smaller), count)


def hypot(x: Lanes, y: Lanes, count: int) -> Lanes:
    return square_of_modulus(Scaled.of(x, count), Scaled.of(y, count)).sqrt().result()


def square_of_modulus(a: Scaled, b: Scaled) -> Scaled:
    return (a * a + b * b).special(a.lead.is_infinite | b.lead.is_infinite, math.inf)


def half_power(x: Lanes, count: int) -> Lanes:
    """Return `x**0.5`, which is the square root except that -0 gives +0 and -Inf gives Inf."""
    own = Scaled.of(x, count)
    return scaled.square_root(own.special((own.lead == 0) | own.lead.is_infinite, abs(own.lead))).result()


def words_for_power(exponent: int, count: int, like: Lane) -> int:
    """Return how many words to compute a power in, since it magnifies each rounding up to `exponent` times."""
    spare = -(-(abs(exponent).bit_length() + 4) // like.format.precision)
    return count + spare * (abs(exponent) > _SHORT_POWER)


def by_squaring(base: Lanes, exponent: int, product: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """Return `base**exponent` by repeated squaring, for an exponent from 1 up.

    The loop has one product, and a table says whether it squares the total or multiplies it by the base.
    """
    is_square = [step == "s" for bit in f"{exponent:b}"[1:] for step in "sm"[: 1 + int(bit)]]
    table = np.array(is_square, base[0].format.dtype)[:, None]

    def step(turn: Operand, total: Lanes) -> Lanes:
        if not isinstance(turn, Lane):
            return product(total, total if is_square[int(turn)] else base)
        return product(total, where_each(look_up(table, turn, turn)[0] == 1, total, base))

    return repeat(len(is_square), step, base)


def integer_power(x: Lanes, count: int, exponent: int) -> Lanes:
    if exponent in (0, 1):
        return padded(x if exponent else [x[0].constant(1)], count)
    if exponent == 2:
        return multiply(x, x, count)
    held = words_for_power(exponent, count, x[0])
    base = Scaled.of(x, held) if exponent > 0 else 1 / Scaled.of(x, held)
    total = by_squaring(base.lanes(), abs(exponent), lambda a, b: (Scaled.of_lanes(a) * Scaled.of_lanes(b)).lanes())
    return Scaled.of_lanes(total).with_count(count).result()
