"""The short runs of steps that most formulas consist of. The CPU engine is built with each as one instruction.

A *routine* takes operands of as many words as its result. The routine of an operator returns its words, and then a mask
of the values that need the general case in `arithmetic.py`. After changing one, run `python scripts/write_routines.py`.
"""

import functools
import itertools
from collections.abc import Callable

from . import products, sums
from .lanes import Format, Lane, Lanes, is_irregular

Routine = Callable[..., Lanes]

ROUTINES: dict[str, tuple[Routine, int]] = {}
"""Each routine's formula and count of operands, by name."""

UNCHECKED: dict[str, tuple[Routine, int]] = {}
"""Each formula and count of operands for the routines of `chains.py`, which take double words as separate lanes."""


def moderate(format: Format) -> int:
    """Return the largest |exponent| of a *moderate* value. A product of two keeps all its tiers over the floor."""
    return 256 if format.precision > 24 else 12


def is_unusual(words: Lanes) -> Lane:
    """Return a mask that is false for the normalized words of a moderate value or of zero."""
    limit = moderate(words[0].format)
    return is_irregular(words, 2.0**-limit, 2.0 ** (limit + 1))


def counts_of_words(format: Format) -> range:
    return range(2, 5 if format.precision > 24 else 3)


def _routine(operands: int, masks: int = 1) -> Callable[[Routine], Routine]:
    """Register a formula as a routine. The formula takes its operands, and then the result's count of words."""

    def register(formula: Routine) -> Routine:
        ROUTINES[formula.__name__] = formula, operands

        @functools.wraps(formula)
        def call(*given: Lanes, count: int) -> Lanes:
            recording = given[0][0].recording
            if recording.is_for_xla or count not in counts_of_words(recording.format) or {*map(len, given)} != {count}:
                return formula(*given, count=count)
            return recording.step(f"{formula.__name__} {count}", *itertools.chain(*given), results=count + masks)

        return call

    return register


def _signed(words: Lanes, zero: Lane) -> Lanes:
    """Give a zero result the sign of `zero`. Any other result already has its sign bit set where `zero` does."""
    return [words[0] | zero.sign_bit, *words[1:]]


def _sum(x: Lanes, y: Lanes, count: int) -> Lanes:
    return [*_signed(sums.add(x, y, count), x[0] & y[0]), is_unusual(x) | is_unusual(y)]


@_routine(2)
def add(x: Lanes, y: Lanes, count: int) -> Lanes:
    return _sum(x, y, count)


@_routine(2)
def subtract(x: Lanes, y: Lanes, count: int) -> Lanes:
    return _sum(x, [-word for word in y], count)


@_routine(2)
def multiply(x: Lanes, y: Lanes, count: int) -> Lanes:
    return [*_signed(products.multiply(x, y, count), x[0] ^ y[0]), is_unusual(x) | is_unusual(y)]


@_routine(2)
def divide(x: Lanes, y: Lanes, count: int) -> Lanes:
    return [*_signed(products.divide(x, y, count), x[0] ^ y[0]), is_unusual(x) | is_unusual(y) | (y[0] == 0)]


@_routine(1)
def square_root(x: Lanes, count: int) -> Lanes:
    return [*products.square_root(x, count), is_unusual(x) | ~(x[0] > 0)]


@_routine(3, masks=0)
def multiply_and_add(x: Lanes, y: Lanes, addend: Lanes, count: int) -> Lanes:
    """Return `x * y + addend` as the sums of its tiers."""
    return products.Tiers(count, addend).add_product(x, y).sums()


def _unchecked(formula: Routine) -> Routine:
    """Register a routine of `chains.py`. Its sums and products do not test their operands for rare values."""
    UNCHECKED[formula.__name__] = formula, formula.__code__.co_argcount
    return lambda *lanes: lanes[0].recording.step(formula.__name__, *lanes, results=len(lanes) // 2)


@_unchecked
def usual_sum(a: Lane, b: Lane, c: Lane, d: Lane) -> Lanes:
    return _sum([a, b], [c, d], 2)[:2]


@_unchecked
def usual_difference(a: Lane, b: Lane, c: Lane, d: Lane) -> Lanes:
    return _sum([a, b], [-c, -d], 2)[:2]


@_unchecked
def usual_product(a: Lane, b: Lane, c: Lane, d: Lane) -> Lanes:
    return _signed(products.multiply([a, b], [c, d], 2), a ^ c)


@_unchecked
def or_unusual(mask: Lane, high: Lane, low: Lane) -> Lanes:
    return [mask | is_unusual([high, low])]
