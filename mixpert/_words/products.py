"""Products, quotients and roots of words, for operands whose products neither overflow nor near the floor.

Word k of a value is at most about `u**k` of it, and is said to lie on *tier* k. A product of two words lies on the sum
of their tiers, and what a step on one tier loses lies on the next. `Tiers` adds each tier's terms in pairs, exactly but
for the last tier. If those on tier k have sizes that add up to `S * u**k`, then d rounds of pairs lose at most
`d * S * u**(k + 1)`. So a product on n tiers errs by `c * u**n`, with c under 2**13 for n up to 6.
"""

import collections
import functools
import operator

from .lanes import (
    Lane,
    Lanes,
    exponent_of,
    fast_two_sum,
    float64_inverse,
    float64_root,
    nearest_whole,
    power_of_two,
    two_product,
    two_sum,
)

_SPARE_BITS = 6  # how many bits `snapped` keeps under the last word


class Tiers:
    """A sum whose terms are collected by tier. Swapping the factors of a product changes no bit of it."""

    def __init__(self, count: int, words: Lanes | None = None) -> None:
        self.terms: list[collections.deque[Lane]] = [collections.deque() for _ in range(count)]
        self.add(words or [])

    def add(self, words: Lanes, tier: int = 0) -> "Tiers":
        for terms, word in zip(self.terms[tier:], words, strict=False):
            terms.append(word)
        return self

    def add_product(self, x: Lanes, y: Lanes, tier: int = 0) -> "Tiers":
        x, y = (x, y) if len(x) >= len(y) else (y, x)
        for i, j in ((i, j) for i in range(len(x)) for j in range(len(y)) if tier + i + j < len(self.terms)):
            if i == j or i >= len(y):
                self.add(self._product(x[i], y[j], tier + i + j), tier + i + j)
            elif i < j:
                # A term and its mirror image go to the front, where they are added to each other first.
                pair = (self._product(x[a], y[b], tier + i + j) for a, b in ((i, j), (j, i)))
                for terms, own in zip(self.terms[tier + i + j :], zip(*pair, strict=True), strict=False):
                    terms.extendleft(own)
        return self

    def _product(self, x: Lane, y: Lane, tier: int) -> Lanes:
        return [x * y] if tier == len(self.terms) - 1 else two_product(x, y)

    def take(self, tier: int) -> Lane:
        """Remove a tier's terms, and return their sum."""
        terms = self.terms[tier]
        while len(terms) > 1:
            x, y = terms.popleft(), terms.popleft()
            self.add([x + y] if tier == len(self.terms) - 1 else two_sum(x, y), tier)
        return terms.pop()

    def sums(self) -> Lanes:
        """Return the sum of each tier that has terms. These sums may overlap by a few bits."""
        return [self.take(tier) for tier, terms in enumerate(self.terms) if terms]


def carried(sums: Lanes, count: int, *, cancels: bool = True) -> Lanes:
    """Turn the sums of tiers into at most `count` words, of which only the last is rounded.

    With `cancels=False`, the first sum must be the largest.
    """
    total, *others = sums
    words: Lanes = []
    while others and len(words) < count - 1:
        word, total = (two_sum if cancels or words else fast_two_sum)(total, others.pop(0))
        words.append(word)
    return [*words, functools.reduce(operator.add, others, total)]


def tiers_for(count: int) -> int:
    """Return how many tiers a result of `count` words is computed on.

    With one tier to spare, a result errs by little more than its own rounding. Double words do well without it.
    """
    return count + (count > 2)


def multiply(x: Lanes, y: Lanes, count: int) -> Lanes:
    """Return `x * y` within `u**count`, to first order.

    Double words are within `7 * u**2` (Joldes, Muller and Popescu, algorithm 10).
    """
    return carried(Tiers(tiers_for(count)).add_product(x, y).sums(), count, cancels=False)


def divide(x: Lanes, y: Lanes, count: int) -> Lanes:
    """Return `x / y` by long division, with a digit to spare.

    A digit is within a few u of the remainder over y, and its error stays in that remainder, which is exact but for its
    last tier. So the quotient is within `u**count`, to first order.
    """
    remainder, inverse, digits = Tiers(count + 1, x), _inverse(y[0]), []
    for tier in range(count + 1):
        head = remainder.take(tier)
        digits.append(digit := head * inverse)
        if tier < count:
            _subtract(remainder, head, digit, y, tier)
    return snapped(carried(digits, count, cancels=False), count)


def square_root(x: Lanes, count: int) -> Lanes:
    """Return `sqrt(x)` digit by digit, like `divide`. A digit d takes `(2 * root + d) * d` from the remainder."""
    remainder, inverse = Tiers(count + 1, x), _inverse_root(x[0])
    twice: Lanes = []
    digits: Lanes = []
    for tier in range(count + 1):
        head = remainder.take(tier)
        digits.append(digit := head * (inverse * 0.5 if tier else inverse))
        if tier < count:
            _subtract(remainder, head, digit, [*twice, digit], tier)
            twice.append(digit + digit)
    return snapped(carried(digits, count, cancels=False), count)


def _subtract(remainder: Tiers, head: Lane, digit: Lane, y: Lanes, tier: int) -> None:
    """Add `head - digit * y` to the remainder. `digit * y[0]` is near the head, so their difference is exact."""
    taken, lost = two_product(-digit, y[0])
    remainder.add([head + taken], tier + 1).add([lost], tier + 1).add_product([-digit], y[1:], tier + 1)


def snapped(words: Lanes, count: int) -> Lanes:
    """Round away the bits far under the last word, so that a short value whose error lies there becomes exact."""
    places = (count * words[0].format.precision + _SPARE_BITS) - exponent_of(words[0])
    up, down = power_of_two(places), power_of_two(-places)
    return [words[0], *(nearest_whole(word * up) * down for word in words[1:])]


def _inverse(y: Lane) -> Lane:
    """Return `1 / y` within 3u. Float32 takes Newton's method, since a GPU does not round its quotients correctly."""
    if y.format.precision > 24:
        return float64_inverse(y)
    scale = power_of_two(-exponent_of(y)) ^ y.sign_bit
    fraction = y * scale
    inverse = 24 / 17 - fraction * (8 / 17)  # within 1/17
    for _ in range(3):
        inverse += inverse * (1 - fraction * inverse)
    return inverse * scale


def _inverse_root(x: Lane) -> Lane:
    """Return `1 / sqrt(x)` within 3u. Float32 takes Newton's method, as in `_inverse`."""
    if x.format.precision > 24:
        return float64_root(float64_inverse(x))
    half = nearest_whole(exponent_of(x) * 0.5 - 0.25)
    fraction = x * power_of_two(-(half + half))  # from 1 to 4
    inverse = 1.065 - fraction * 0.152  # within 9%
    for _ in range(3):
        inverse += inverse * (0.5 - (fraction * inverse) * (inverse * 0.5))
    return inverse * power_of_two(-half)
