"""The logarithm of the gamma function, and its derivative, the digamma function.

From 1 to 64, each is a factor `x - z` for each of its zeros z, times a function whose Taylor series are in a table.
From 64 on it is Stirling's series. Under 1 it takes one step of its recurrence, and under 0 the reflection formula.
"""

import functools
import itertools
import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from . import circular, constants, rounding, series, sums
from .arithmetic import negative, plus, subtract
from .lanes import Format, Lanes, where
from .logarithmic import log
from .products import Tiers, carried
from .scaled import Scaled, choose

_BINADES = 6
_FAR = 2**_BINADES


@functools.cache
def bernoulli(count: int) -> list[Fraction]:
    """B_2, B_4, ..., from the Taylor coefficients of the tangent, which are whole numbers over factorials."""
    tangent = [1]
    for k in range(1, count):
        tangent.append(sum(math.comb(2 * k, 2 * j + 1) * tangent[j] * tangent[k - 1 - j] for j in range(k)))
    return [Fraction((-1) ** (k - 1) * 2 * k * x, 4**k * (4**k - 1)) for k, x in enumerate(tangent, 1)]


def _taylor_series(x: Decimal, length: int, digits: int) -> list[Decimal]:
    """Return the Taylor coefficients of `lgamma` at x, from Stirling's series at `x + n` and n steps of recurrence."""
    near = [x + step for step in range(max(digits - int(x), 0))]
    far = x + len(near)
    stirling = [b.numerator / (b.denominator * far ** (2 * j)) for j, b in enumerate(bernoulli(digits * 2 // 5), 1)]
    tail = sum(term * far / (2 * j * (2 * j - 1)) for j, term in enumerate(stirling, 1))
    found = [
        (far - Decimal("0.5")) * far.ln() - far + (2 * constants.pi(digits) / math.prod(near) ** 2).ln() / 2 + tail
    ]
    powers = inverses = [1 / point for point in near]
    stirling = [term / (2 * j) for j, term in enumerate(stirling, 1)]
    found.append(far.ln() - 1 / (2 * far) - sum(stirling) - sum(powers))
    for k in range(2, length):
        powers = [power * inverse for power, inverse in zip(powers, inverses, strict=True)]
        stirling = [term * (2 * j + k - 2) / (k - 1) for j, term in enumerate(stirling, 1)]
        zeta = sum(powers) + (Decimal(1) / (k - 1) + 1 / (2 * far) + sum(stirling)) / far ** (k - 1)
        found.append((-1) ** k * zeta / k)
    return found


@functools.cache
def _zero_of_digamma(digits: int) -> Decimal:
    with constants.decimal_digits(digits):
        x = Decimal("1.4616321449683623")
        for _ in range(math.ceil(math.log2(digits / 15))):
            _, value, half_slope = _taylor_series(x, 3, digits)
            x -= value / (2 * half_slope)
        return x


@functools.cache
def _without_zeros(count: int, format: Format, *, is_digamma: bool) -> series.Polynomial:
    """Tabulate the Taylor series of `lgamma` or `digamma`, divided by `x - z` for each positive zero z.

    Each such division loses up to half a digit a term.
    """
    bits, sets = count * format.precision, []
    length = bits // 4 + 6
    with constants.decimal_digits(digits := bits * 3 // 10 + length // 2 + 8):
        for centre, radius in series.centres(_BINADES):
            own = _taylor_series(centre, length + 1, digits)
            own = [k * x for k, x in enumerate(own)][1:] if is_digamma else own[:-1]
            for zero in [_zero_of_digamma(digits)] if is_digamma else [1, 2]:
                distance = centre - zero
                own = list(itertools.accumulate(own, lambda g, f, d=distance: (f - g) / d, initial=Decimal(0)))[1:]  # type: ignore[misc]
            sets.append([x * radius**k for k, x in enumerate(own)])
        return series.Polynomial.of(sets, 1, bits, format)


def _lgamma_coefficient(power: int) -> Fraction:
    return bernoulli(40)[power] / ((2 * power + 2) * (2 * power + 1) * Fraction(_FAR) ** (2 * power))


def _digamma_coefficient(power: int) -> Fraction:
    return bernoulli(40)[power] / ((2 * power + 2) * Fraction(_FAR) ** (2 * power))


def _stirling(coefficient: Callable[[int], Fraction], inverse: Scaled) -> Scaled:
    """Sum the tail of Stirling's series, as a polynomial in `(64 / x)**2`. `inverse` is `1 / x`."""
    ratio = [word * _FAR for word in inverse.plain()]
    polynomial = series.taylor(coefficient, 1, inverse.count * inverse.format.precision - 12, inverse.format)
    return inverse.like(carried(polynomial(Tiers(inverse.count).add_product(ratio, ratio).sums()), inverse.count))


def _pi_times_fraction(x: Lanes, count: int) -> circular.Angle:
    """Return the angle `pi * (x - round(x))`."""
    distance = Scaled.of(subtract(x, rounding.round(x, len(x)), len(x)), count)
    steps, rest = circular.Angle.of(distance * distance.constant(constants.pi()))
    return circular.Angle(steps, rest.like(sums.rounded(sums.expansion(rest.words), count), rest.exponent))


def _absolute_words(x: Lanes, value: Scaled) -> Lanes:
    return [word ^ value.lead.sign_bit for word in x]


def lgamma(x: Lanes, count: int) -> Scaled:
    """Return `log |gamma(x)|`. For negative x it is `log(pi / |x sin(pi x)|) - lgamma(|x|)`."""
    value = Scaled.of(x, count)
    size, over_one = abs(value), plus(_absolute_words(x, value), -1, count)
    is_small, logarithm = over_one.lead < 0, log(size, lambda: over_one)
    with constants.decimal_digits():
        smooth = series.piecewise(
            _without_zeros(count, size.format, is_digamma=False), choose(is_small, size + 1, size)
        )
        half_log = size.constant((2 * constants.pi()).ln() / 2 - Decimal("0.5"))
    found = over_one * choose(is_small, size, plus(_absolute_words(x, value), -2, count)) * smooth
    found = found.replaced_where(is_small, lambda: found - logarithm).special(over_one.lead == 0, 0)

    def far() -> Scaled:
        inverse = 1 / size
        return (size - 0.5) * (logarithm - 1) + (half_log + inverse * _stirling(_lgamma_coefficient, inverse))

    def reflected() -> Scaled:
        ratio = size.constant(constants.pi()) / abs(size * circular.sin(_pi_times_fraction(x, count)))
        return log(ratio, lambda: ratio - 1) - positive

    positive = found.replaced_where(~(size.rough < _FAR), far)
    return positive.replaced_where(value.lead < 0, reflected).special(value.lead.is_infinite, math.inf)


def digamma(x: Lanes, count: int) -> Scaled:
    """Return the derivative of `lgamma`. For negative x it is `digamma(|x|) + 1 / |x| - pi / tan(pi x)`."""
    value = Scaled.of(x, count)
    size, format = abs(value), value.format
    is_small, inverse = size.rough < 1, 1 / size
    argument = choose(is_small, size + 1, size)
    smooth = series.piecewise(_without_zeros(count, format, is_digamma=True), argument)
    # An argument next to the zero cancels `count` of the zero's words.
    zero = constants.constant_lanes(_zero_of_digamma(32 * count + 25), 2 * count + 1, size.lead)
    near = size.like(sums.rounded(sums.expansion(argument.plain(), negative(zero)), count)) * smooth

    def far() -> Scaled:
        return log(size, lambda: size) - inverse * (inverse * _stirling(_digamma_coefficient, inverse) + 0.5)

    def reflected() -> Scaled:
        angle = _pi_times_fraction(x, count)
        cotangent = (circular.cos(angle) / (sine := circular.sin(angle))).special(sine.lead == 0, math.nan)
        return choose(is_small, found, found + inverse) - size.constant(constants.pi()) * cotangent

    found = near.replaced_where(~(size.rough < _FAR), far)  # digamma(1 + |x|) where |x| < 1
    positive = found.replaced_where(is_small, lambda: found - inverse)
    at_zero = where(value.lead.is_signed, math.inf, -math.inf)
    return positive.replaced_where(value.lead < 0, reflected).special(value.lead == 0, at_zero)
