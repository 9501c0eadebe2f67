"""Sines and cosines, for arguments of any size. With `x = a + t`, for the nearest multiple a of `2 pi / 512`,

sin(x)  =  sin(a) + sin(a) (cos(t) - 1) + cos(a) sin(t)
"""

import functools
import math
import operator
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import constants, series, sums
from .exponential import reduced
from .lanes import (
    Format,
    Lane,
    Lanes,
    Operand,
    exponent_of,
    ieee_product,
    look_up,
    maximum,
    nearest_whole,
    power_of_two,
    repeat,
    replaced_where,
    two_sum,
    where,
)
from .products import Tiers, carried, tiers_for
from .scaled import Scaled, padded

_STEPS = 512
_QUARTER = _STEPS // 4
_LARGEST_REST = 1.1 * math.pi / _STEPS
_DIGITS_OF_A_WORD = 4  # how many digits cover a word, however it is aligned with their places


class Angle(NamedTuple):
    """An angle reduced to `a + t`, as at the top of this module."""

    steps: Lane  # a, in 512ths of a turn
    rest: Scaled  # t

    @classmethod
    def of(cls, x: Scaled) -> "Angle":
        """Reduce a moderate angle. Where that cancels, t has x's absolute error, and its first word may not lead."""
        words = x.plain()
        steps = nearest_whole(words[0] * (_STEPS / (2 * math.pi)))
        rest = Scaled(reduced(words, steps, _step(), x.count), steps.constant(0), x.count)
        return cls(steps, rest.replaced_where(abs(words[0]) < 2.0 ** -(x.format.precision // 2), lambda: x))

    @classmethod
    def of_words(cls, terms: Lanes, count: int) -> "Angle":
        """Reduce an angle of any size. A large one, or one near a multiple of `pi / 2`, takes `_payne_hanek`."""
        x, precision = Scaled.of(terms, count), terms[0].format.precision
        steps, rest = cls.of(x)
        is_near_a_zero = (_modulo(steps, _QUARTER) == 0) & (abs(rest.rough) < abs(x.rough) * 2.0 ** (8 - precision))

        def exactly() -> Lanes:
            steps, rest = _payne_hanek(terms, x)
            return [steps, rest.exponent, *padded(rest.words, count)]

        is_hard = x.lead.is_finite & (is_near_a_zero | (abs(x.rough) > 2.0 ** (precision - 13)))
        steps, exponent, *words = replaced_where(is_hard, [steps, rest.exponent, *rest.words], exactly)
        return cls(steps, Scaled(words, exponent, count).special(~x.lead.is_finite, math.nan))


@constants.decimal_digits()
def _step() -> Decimal:
    return 2 * constants.pi() / _STEPS


def _modulo(x: Lane, period: int) -> Lane:
    """Reduce x modulo `period`, to between `-period / 2` and `period / 2`."""
    return x - nearest_whole(x * (1 / period)) * period


@functools.cache
def _digits_of_a_turn(places: int, bits: int, format: Format) -> NDArray[Any]:
    """Tabulate the digits of `1 / (2 pi)`. Row k has those of weight `2**(-bits * j)`, for j from k down to k - 3."""
    length = places + format.bias // bits + _DIGITS_OF_A_WORD
    with constants.decimal_digits(count := length * bits // 3):
        rest, found = int(2 ** (length * bits) / (2 * constants.pi(count))), []
    for _ in range(length + _DIGITS_OF_A_WORD):
        rest, digit = divmod(rest + (1 << bits - 1), 1 << bits)
        found.append(digit - (1 << bits - 1))
    return np.lib.stride_tricks.sliding_window_view(np.array(found, format.dtype), _DIGITS_OF_A_WORD)[::-1]


def _payne_hanek(terms: Lanes, like: Scaled) -> Angle:
    """Reduce an angle of any size (Payne and Hanek, 1983).

    Each word is multiplied by just those digits of `1 / (2 pi)` that matter at its size. A digit has under half of a
    float's bits, so the sum of the products in one place is exact.
    """
    count, (_, precision, bias) = like.count, like.format
    bits = (precision - 4) // 2
    # The value nearest to a multiple cancels about as many bits as its words occupy. 40 more are a margin.
    places = 3 + math.ceil((count * precision + len(terms) * 8 * like.format.dtype.itemsize + 40) / bits)
    table, shift = _digits_of_a_turn(places, bits, like.format), bias - 3 * bits - 12

    def in_digits(word: Lane) -> tuple[Lane, Lanes]:
        """Return a place `top`, and the word's digits, of which digit k has the weight `2**(bits * (top - k))`."""
        exponent = exponent_of(word)
        top = nearest_whole((exponent + (2.5 - bits / 2)) * (1 / bits))
        half = nearest_whole(top * (bits / 2))
        rest, digits = where(exponent == -bias, 0, word * power_of_two(-half) * power_of_two(half - top * bits)), []
        for _ in range(_DIGITS_OF_A_WORD):
            digits.append(nearest_whole(rest))
            rest = (rest - digits[-1]) * 2.0**bits
        return top, digits

    words = [in_digits(x) for x in terms]

    def add_place(turn: Operand, state: Lanes) -> Lanes:
        """Add one place's products. The sum is exact until t has its leading bit, and compensated from then on."""
        steps, *rest = state
        place = like.lead.constant(turn + 1)
        rows = (look_up(table, maximum(top + place, 0), top) for top, _ in words)
        pairs = ((x, y) for (_, digits), row in zip(words, rows, strict=True) for x, y in zip(digits, row, strict=True))
        lost = functools.reduce(operator.add, (ieee_product(x, y) for x, y in pairs))
        lost *= power_of_two(shift - place * bits) * _STEPS
        for index, total in enumerate(rest):
            rest[index], lost = two_sum(total, lost)
        whole = nearest_whole(rest[0] * 2.0**-shift)
        return [_modulo(steps + _modulo(whole, _STEPS), _STEPS), rest[0] - whole * 2.0**shift, *rest[1:]]

    steps, *rest = repeat(places, add_place, [like.lead.constant(0)] * (count + 3))
    return Angle(steps, like.like(sums.rounded(sums.expansion(rest), count), -shift) * like.constant(_step()))


@functools.cache
@constants.decimal_digits()
def _sines(count: int, format: Format) -> NDArray[Any]:
    """Each row has the words of a sine and then those of its cosine, for the angles a from -pi to pi."""
    sine = sum(Decimal((-1) ** k) * _step() ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(25))
    twice_cosine, rising = 2 * (1 - Decimal(sine) ** 2).sqrt(), [Decimal(0), Decimal(sine)]
    while len(rising) < _QUARTER:
        rising.append(twice_cosine * rising[-1] - rising[-2])
    quarter = constants.table_of([*rising, 1], count, format)
    half = np.concatenate([quarter, quarter[-2:0:-1]])
    turn = np.concatenate([half, 0 - half])
    rows = np.arange(-_STEPS // 2, _STEPS // 2 + 1)
    return np.column_stack([turn[rows % _STEPS], turn[(rows + _QUARTER) % _STEPS]])


def _sine_coefficient(power: int) -> Fraction:
    return Fraction((-1) ** power, math.factorial(2 * power + 1))


def _cosine_coefficient(power: int) -> Fraction:
    return Fraction(-((-1) ** power), math.factorial(2 * power + 2))


def sin(angle: Angle) -> Scaled:
    steps, t = _modulo(angle.steps, _STEPS), angle.rest
    count, format, words = t.count, t.format, t.plain()
    bits, largest = count * format.precision, _LARGEST_REST**2
    square = Tiers(count).add_product(words, words).sums()
    sine = Tiers(count).add_product(series.taylor(_sine_coefficient, largest, bits, format)(square), words).sums()
    cosm1 = series.taylor(_cosine_coefficient, largest, bits + math.log2(largest) + 3, format)(square)
    cosm1 = Tiers(count).add_product(cosm1, square).sums()

    row = look_up(_sines(count, format), steps + _STEPS // 2, t.lead)
    total = Tiers(tiers_for(count), row[:count]).add_product(row[:count], cosm1).add_product(row[count:], sine)
    found = t.like(carried(total.sums(), count))
    is_tiny = (row[0] == 0) & (abs(words[0]) < 2.0 ** -(bits // 2 + 1))
    return found.replaced_where(is_tiny, lambda: t.times_sign(row[count]))


def cos(angle: Angle) -> Scaled:
    return sin(angle._replace(steps=angle.steps + _QUARTER))


def tan(angle: Angle) -> Scaled:
    return sin(angle) / cos(angle)
