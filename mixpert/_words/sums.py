"""Sums of words, for terms that neither overflow nor are subnormal.

With u a word's unit roundoff, words are *normalized* if each is the float nearest to itself plus the next.
An *expansion* is a list of floats, the largest first, of which no two have a bit in the same place. It may hold zeros.
"""

import functools
import operator
from collections.abc import Sequence

from .lanes import Lane, Lanes, fast_two_sum, two_sum, where


def expansion(terms: Sequence[Lane], start: Sequence[Lane] = ()) -> Lanes:
    """Return the exact sum of any terms and the expansion `start`, as an expansion (Shewchuk, 1997, theorem 10).

    Normalized words come back unchanged.
    """
    rising = list(reversed(start))
    for total in reversed(terms):
        for index, term in enumerate(rising):
            total, rising[index] = two_sum(total, term)
        rising.append(total)
    return rising[::-1]


def sum_of_expansions(x: Lanes, y: Lanes) -> Lanes:
    """Return the exact sum of two expansions as an expansion (Shewchuk, 1997, theorem 12).

    It takes fewer steps than `expansion`: a term of `y` skips the errors that the smaller ones have left.
    """
    rising = x[::-1]
    for first, total in enumerate(reversed(y)):
        for index in range(first, len(rising)):
            total, rising[index] = two_sum(total, rising[index])
        rising.append(total)
    return rising[::-1]


def _head_and_rest(terms: Lanes) -> tuple[Lane, Lanes]:
    """Split an expansion into a leading float, the *head*, and the rest.

    The head takes in terms until one sum is inexact. The later ones are then too small to move it. So the rest is an
    expansion again, and is under half of the head's last place, or under a whole one after a tie.
    """
    head, *rest = terms
    for index, term in enumerate(rest):
        head, rest[index] = fast_two_sum(head, term)
    return head, rest


def rounded(terms: Lanes, count: int) -> Lanes:
    """Round an expansion to at most `count` words. Normalized words come back unchanged.

    Each head leaves under 2u of itself, so what `count + 1` of them leave is of higher order. A sweep from the top then
    moves each tie to its nearer side, and the one rounding of the last word errs by `u**count`, to first order.
    """
    if len(terms) <= min(count, 2):
        return terms if len(terms) == 1 else fast_two_sum(*terms)
    words: Lanes = []
    while len(words) < count and len(terms) > 1:
        head, terms = _head_and_rest(terms)
        words.append(head)
    words.append(functools.reduce(operator.add, reversed(terms)))
    for index in range(min(count, len(words)) - 1):
        words[index : index + 2] = fast_two_sum(words[index], words[index + 1])
    return words if len(words) <= count else [*words[:-2], words[-2] + words[-1]]


def nearest(terms: Lanes, count: int) -> Lanes:
    """Round an expansion to at most `count` words, each the nearest float to what those before it leave."""
    words: Lanes = []
    while len(words) < count and len(terms) > 1:
        head, terms = _head_and_rest(terms)
        if len(terms) > 1:
            lost, following = terms[-1], head.constant(0)
            for term in terms[-2::-1]:
                lost, following = where(term == 0, lost, term), where(term == 0, following, lost)
            # The largest term left may be an exact tie with the next float, which the term after it breaks.
            other = head + (lost + lost)
            is_nearer = (other - head == lost + lost) & ((following ^ lost.sign_bit) > 0)
            head, terms = where(is_nearer, other, head), [where(is_nearer & (x == lost), -x, x) for x in terms]
        words.append(head)
    return (words + terms)[:count]


def add(x: Lanes, y: Lanes, count: int) -> Lanes:
    """Return the sum of two expansions in at most `count` words, within `3 * u**count` however much cancels.

    Double words take the steps of Joldes, Muller and Popescu (2017, algorithm 6), which have that bound. One loss that
    those drop is kept here, so that a sum which fits two words is exact.
    """
    x, y = (x, y) if len(x) >= len(y) else (y, x)
    if count != 2 or len(x) != 2:
        return rounded(sum_of_expansions(x, y), count)
    high, carry = two_sum(x[0], y[0])
    if len(y) == 2:
        low, lowest = two_sum(x[1], y[1])
        middle, lost = two_sum(carry, low)
        lost += lowest
    else:
        middle, lost = two_sum(carry, x[1])
    high, middle = fast_two_sum(high, middle)
    return fast_two_sum(high, middle + lost)
