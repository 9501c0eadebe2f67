"""The functions of complex words. Their special cases are NumPy's, which for most are those of C."""

import math
from typing import NamedTuple

from . import arcs, circular, exponential, logarithmic
from .arithmetic import by_squaring, plus, square_of_modulus, words_for_power
from .circular import Angle
from .lanes import Lane, Lanes, ieee_product, where
from .scaled import Scaled, choose, padded, special_inverse


class Parts(NamedTuple):
    real: Lanes
    imaginary: Lanes

    def scaled(self, count: int) -> "Complex":
        return Scaled.of(self.real, count), Scaled.of(self.imaginary, count)

    def times_i(self) -> "Parts":
        return Parts([-x for x in self.imaginary], self.real)


Complex = tuple[Scaled, Scaled]


def product(x: Complex, y: Complex) -> Complex:
    (a, b), (c, d) = x, y
    return a * c - b * d, a * d + b * c


def multiply(x: Parts, y: Parts, count: int) -> Complex:
    return product(x.scaled(count), y.scaled(count))


def _sign_or_special(x: Scaled) -> Lane:
    """Return the sign of a finite nonzero value as 1 or -1, and any other value as it is."""
    return where(x.lead.is_ordinary, x.lead.sign_bit | 1.0, x.lead)


def divide(x: Parts, y: Parts, count: int) -> Complex:
    (a, b), (c, d) = x.scaled(count), y.scaled(count)
    square = c * c + d * d
    found = (a * c + b * d) / square, (b * c - a * d) / square

    # The special cases come from Smith's formula on signs, zeros, Inf and NaN. The sizes only choose its branch.
    p, q, r, s = map(_sign_or_special, (a, b, c, d))
    is_real_larger = ~((abs(c) - abs(d)).lead < 0) & ~r.is_nan & ~s.is_nan
    larger, smaller = where(is_real_larger, r, s), where(is_real_larger, s, r)
    slope = ieee_product(smaller, special_inverse(larger))
    scale = special_inverse(larger + ieee_product(smaller, slope))
    ps, qs = ieee_product(p, slope), ieee_product(q, slope)
    totals = where(is_real_larger, p + qs, ps + q), where(is_real_larger, q - ps, qs - p)
    plain = (
        where((r == 0) & (s == 0), ieee_product(own, math.inf), ieee_product(total, scale))
        for own, total in zip((p, q), totals, strict=True)
    )
    is_special = ~square.lead.is_ordinary | ~p.is_finite | ~q.is_finite
    real, imaginary = (
        z.special(is_special | ((z.lead == 0) & (own == 0)), own) for z, own in zip(found, plain, strict=True)
    )
    return real, imaginary


def sqrt(z: Parts, count: int) -> Complex:
    a, b = z.scaled(count)
    larger = ((square_of_modulus(a, b).sqrt() + abs(a)) * 0.5).sqrt()
    smaller = (abs(b) / larger * 0.5).special(larger.lead == 0, 0)
    real, imaginary = choose(a.lead < 0, smaller, larger), choose(a.lead < 0, larger, smaller)
    real, imaginary = (part.special(b.lead.is_infinite, math.inf) for part in (real, imaginary))
    return real, imaginary.times_sign(b.lead)


def _polar(size: Scaled, is_infinite: Lane, angle: Angle) -> Complex:
    """Return `size * exp(i * angle)`. Where `log(size)` `is_infinite`, the size of 0 or Inf survives a NaN angle."""
    is_lost = angle.rest.lead.is_nan & is_infinite
    sine = circular.sin(angle)
    imaginary = (size * sine).special(is_lost & (size.lead == 0), 0).special(sine.lead == 0, sine.lead)
    return (size * circular.cos(angle)).special(is_lost, size.lead), imaginary


def exp(z: Parts, count: int) -> Complex:
    a = Scaled.of(z.real, count)
    return _polar(exponential.exp(a), a.lead.is_infinite, Angle.of_words(z.imaginary, count))


def log(z: Parts, count: int) -> Complex:
    a, b = z.scaled(count)
    # The excess of the modulus's square over 1. Where this sum cancels, the angle is the larger part of the result.
    excess = plus(z.real, -1, count) * (a + 1) + b * b
    square = excess.with_count(count + 1) + 1
    square = square.replaced_where(~(abs(excess.rough) < 0.25), lambda: square_of_modulus(a, b))
    size = logarithmic.log(square.with_count(count), lambda: excess) * 0.5
    return size.special(size.lead == 0, 0), arcs.atan2(b, a)


def power(z: Parts, w: Parts, count: int) -> Complex:
    """Return `exp(w log z)`. An extra word holds the whole parts of `w log z`, up to `1 / u`.

    Past that the result is NaN, unless its modulus is surely outside the range.
    """
    (c, d), (radial, angular), (_, precision, bias) = w.scaled(count + 1), log(z, count + 1), z.real[0].format
    terms = _times(c, radial), _times(d, angular), _times(c, angular), _times(d, radial)
    real, imaginary = terms[0] - terms[1], terms[2] + terms[3]
    size_error, angle_error = ((abs(x) + abs(y)) * 2.0**-precision for x, y in (terms[:2], terms[2:]))
    is_outside = real.lead.is_infinite | ((abs(real) - size_error).rough > 2 * bias)
    size = exponential.exp(real).special(~(size_error.rough < 1) & ~is_outside, math.nan)

    # A reduced angle that is only rounding error is dropped, so that the square of i is real.
    steps, rest = Angle.of_words(imaginary.result(), count + 1)
    rest = rest.special((abs(imaginary.rough) > 0.5) & exponential.is_tiny(rest.with_count(count)), 0)
    is_lost, angle = ~(angle_error.rough < 1), Angle(steps, rest)
    first, second = (_times(size, own(angle).special(is_lost, math.nan)) for own in (circular.cos, circular.sin))
    return first.snapped(count), second.snapped(count)


def _hyperbolic(z: Parts, count: int) -> tuple[Scaled, Scaled, Scaled, Scaled]:
    """sinh and cosh of the real part, and the sine and cosine of the imaginary one."""
    angle = Angle.of_words(z.imaginary, count)
    return *exponential.sinh_and_cosh(Scaled.of(z.real, count)), circular.sin(angle), circular.cos(angle)


def _times(x: Scaled, y: Scaled) -> Scaled:
    """Return `x * y`, in which a zero factor gives zero even beside Inf or NaN."""
    return (x * y).special((x.lead == 0) | (y.lead == 0), _signed_zero(x, y))


def _signed_zero(x: Scaled, y: Scaled) -> Lane:
    """Return a zero with the sign of `x * y`. A NaN's sign differs between devices, so it counts as positive."""
    return (where(x.lead.is_nan, 0, x.lead) ^ where(y.lead.is_nan, 0, y.lead)).sign_bit


def sinh(z: Parts, count: int) -> Complex:
    odd, even, sine, cosine = _hyperbolic(z, count)
    is_lost = Scaled.of(z.real, count).lead.is_infinite & sine.lead.is_nan
    return _times(odd, cosine).special(is_lost, math.inf), _times(even, sine)


def cosh(z: Parts, count: int) -> Complex:
    odd, even, sine, cosine = _hyperbolic(z, count)
    is_lost = Scaled.of(z.real, count).lead.is_infinite & sine.lead.is_nan
    return _times(even, cosine).special(is_lost, math.inf), _times(odd, sine)


def tanh(z: Parts, count: int) -> Complex:
    """`(sinh(a) cosh(a) + i sin(b) cos(b)) / (sinh(a)**2 + cos(b)**2)`, in which nothing cancels."""
    odd, even, sine, cosine = _hyperbolic(z, count)
    square = odd * odd + cosine * cosine
    real, imaginary = odd * even / square, sine * cosine / square
    is_far = odd.lead.is_infinite & (Scaled.of(z.real, count).lead.is_infinite | ~sine.lead.is_nan)
    real = choose(is_far, real.constant(1).times_sign(odd.lead), real.special(odd.lead == 0, odd.lead))
    return real, imaginary.special(is_far | (sine.lead == 0), _signed_zero(sine, cosine))


def sin(z: Parts, count: int) -> Complex:
    real, imaginary = sinh(z.times_i(), count)
    return imaginary, (-real).special(real.lead.is_infinite & imaginary.lead.is_nan, math.inf)


def cos(z: Parts, count: int) -> Complex:
    return cosh(z.times_i(), count)


def tan(z: Parts, count: int) -> Complex:
    real, imaginary = tanh(z.times_i(), count)
    return imaginary, -real


def lanes_of(z: Complex) -> Lanes:
    return z[0].lanes() + z[1].lanes()


def of_lanes(lanes: Lanes) -> Complex:
    return Scaled.of_lanes(lanes[: len(lanes) // 2]), Scaled.of_lanes(lanes[len(lanes) // 2 :])


def integer_power(z: Parts, count: int, exponent: int) -> Complex | list[Lanes]:
    if exponent == 1:
        return [padded(part, count) for part in z]
    held, one = words_for_power(exponent, count, z.real[0]), Parts([z.real[0].constant(1)], [z.real[0].constant(0)])
    base = z.scaled(held) if exponent > 0 else divide(one, z, held) if exponent else one.scaled(held)
    total = by_squaring(lanes_of(base), abs(exponent) or 1, lambda x, y: lanes_of(product(of_lanes(x), of_lanes(y))))
    real, imaginary = of_lanes(total)
    return real.with_count(count), imaginary.with_count(count)
