"""Polynomials by Horner's rule, with fewer words for the terms that are too small to need them all."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import routines
from .constants import table_of
from .lanes import Format, Lanes, Operand, exponent_of, look_up, maximum, nearest_whole, power_of_two, repeat
from .products import carried
from .scaled import Scaled, padded

Coefficient = Decimal | Fraction

_GUARD_BITS = 3
_INTERVALS = 8  # in each binade, for `piecewise`


class Polynomial(NamedTuple):
    """One or several sets of coefficients. Each table holds the powers of one count of words, the highest first."""

    tables: list[NDArray[Any]]
    sets: int

    @classmethod
    def of(cls, sets: Sequence[Sequence[Coefficient]], largest: float, bits: float, format: Format) -> "Polynomial":
        """Build the tables for arguments up to `largest`, and an error of `2**-bits` of the constant term."""

        def words_for(power: int) -> int:
            size = max(abs(float(own[power]) / float(own[0])) for own in sets) * largest**power
            guard = _GUARD_BITS if power else 0
            return math.ceil((bits + guard + math.log2(size)) / format.precision) if size else 0

        # No term has fewer words than a later one, or more than the first.
        counts = list(itertools.accumulate(map(words_for, reversed(range(len(sets[0])))), max))
        assert counts[0] <= 0, "the series is cut off too soon"
        rows = [(min(count, words_for(0)), len(counts) - 1 - index) for index, count in enumerate(counts) if count > 0]
        runs = itertools.groupby(rows, lambda row: row[0])
        return cls([table_of((x[power] for _, power in run for x in sets), n, format) for n, run in runs], len(sets))

    def __call__(self, x: Lanes, which: Operand = 0) -> Lanes:
        """Evaluate set `which` at x, as the sums of tiers. The terms must fall quickly, so that the first leads."""
        total = look_up(self.tables[0], which, x[0])
        for index, table in enumerate(self.tables):
            first = int(index == 0)

            def step(turn: Operand, total: Lanes, table: NDArray[Any] = table, first: int = first) -> Lanes:
                row = turn + first if self.sets == 1 else (turn + first) * self.sets + which
                count = table.shape[1]
                return routines.multiply_and_add(
                    total, padded(x[:count], count), look_up(table, row, x[0]), count=count
                )

            total = repeat(len(table) // self.sets - first, step, padded(total, table.shape[1]))
        return total


@functools.cache
def taylor(coefficient: Callable[[int], Coefficient], largest: float, bits: float, format: Format) -> Polynomial:
    """Return the power series with these coefficients, cut off where its terms no longer matter to `bits` bits."""
    own = [coefficient(0)]
    while abs(float(own[-1]) / float(own[0])) * largest ** (len(own) - 1) > 2.0 ** -(bits + _GUARD_BITS + 1):
        own.append(coefficient(len(own)))
    return Polynomial.of([own], largest, bits, format)


def centres(binades: int) -> list[tuple[Decimal, Decimal]]:
    """Return the middle and the half width of each interval from 1 up. A half width is at most 1/17 of its middle."""
    radii = [Decimal(2**binade) / (2 * _INTERVALS) for binade in range(binades)]
    return [(radius * (2 * (_INTERVALS + index) + 1), radius) for radius in radii for index in range(_INTERVALS)]


def piecewise(polynomial: Polynomial, x: Scaled) -> Scaled:
    """Evaluate a piecewise polynomial at x >= 1. Each of `centres` has its coefficients, in `(x - centre) / radius`."""
    words = x.plain()
    binade = maximum(exponent_of(words[0]), 0)
    scale = power_of_two(math.log2(2 * _INTERVALS) - binade)
    first, *others = (word * scale for word in words)
    index = maximum(nearest_whole(first * 0.5 - (_INTERVALS + 0.5)), 0)
    distance = carried([first - (index + index + (2 * _INTERVALS + 1)), *others], x.count)
    return x.like(carried(polynomial(distance, binade * _INTERVALS + index), x.count))
