"""The simplest number that rounds to a float, such as a tenth for 0.1.

A number is *short* if it can be named in three fifths of the float's bits. A random float64 is near a short one a
few times in a million, and even then that lies within the float's own rounding.
"""

import functools
import math
import os
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._jaxpr import jaxprs
from .._jaxpr.sources import JAX_FOLDER
from .._words import constants

_SLACK = 2  # ulps by which Python's own arithmetic may have missed an irrational number such as pi / 3
_SURELY_RATIONAL = 7  # if a rational number is named in so few bits, no irrational one is tried
_RATE_DIGITS = 8
_INSIDE_JAX = os.path.join(JAX_FOLDER, "_src")
_DIFFRAX_SOLVERS = os.path.join("diffrax", "_solver", "")
_ODEINT, _ODEINT_STAGES = os.path.join(JAX_FOLDER, "experimental", "ode.py"), 7
_EULER = "0.57721566490153286060651209008240243104215933593992359880576723488486772677766467"


@functools.lru_cache(maxsize=4096)
def simplest(x: float, dtype: np.dtype[Any]) -> Fraction | None:
    """Return the simplest number that rounds to a finite, nonzero x, or None if no short number does."""
    if x < 0:
        return None if (found := simplest(-x, dtype)) is None else -found
    info, exact = jnp.finfo(dtype), Fraction(x)
    bits = info.nmant + 1
    if (x.is_integer() and x <= 2**bits) or not float(info.smallest_normal) < x < float(info.max) / 4:
        return exact
    last_place = Fraction(2) ** (math.frexp(x)[1] - bits)
    # Under a power of two, the floats lie twice as close.
    low, high = exact - last_place / (4 if math.frexp(x)[0] == 0.5 else 2), exact + last_place / 2
    best = min(pair for pair in _rationals(exact, low, high) if low <= pair[1] <= high)
    if best[0] > _SURELY_RATIONAL:
        best = min([best, *_irrationals(exact - _SLACK * last_place, exact + _SLACK * last_place)])
    if best[0] <= 0.6 * bits + 2.5:
        return best[1]
    rest = round(1 - exact, _RATE_DIGITS)  # as in `1 - 0.999`, which magnifies the rounding of 0.999
    return 1 - rest if 0 < rest < 1 and 1 - float(rest) == x else None


def is_tableau(shape: tuple[int, ...], eqn: jaxprs.Equation) -> bool:
    """Whether a constant array that this step takes holds the coefficients of a Runge-Kutta method."""
    inner = (jaxprs.function_of(own)[1] for own in jaxprs.inner_jaxprs(eqn.params).values())
    if eqn.primitive.name in ("scan", "while", "cond") or not all(file.startswith(_INSIDE_JAX) for file in inner):
        return False
    caller = next((x.co_filename for x in jaxprs.codes_of(eqn) if not x.co_filename.startswith(_INSIDE_JAX)), "")
    # In a gradient, the steps of the caller's function can have odeint's lines too.
    return _DIFFRAX_SOLVERS in caller or (caller == _ODEINT and shape[-1] == _ODEINT_STAGES)


def _rationals(x: Fraction, low: Fraction, high: Fraction) -> Iterator[tuple[float, Fraction]]:
    """Yield rational candidates for x, each after the count of bits that name it."""
    odd = x.numerator // (x.numerator & -x.numerator)
    # Such as 2**-30 or 1 - 2**-53, whose few runs of ones show that it was made as a float.
    yield min(odd.bit_length(), 6 * (odd ^ (3 * odd)).bit_count()) - 1, x
    yield _bits_to_name(fraction := _simplest_between(low, high)), fraction
    for digits in range(10):
        if low <= (decimal := Fraction(f"{float(x):.{digits}e}")) <= high:
            yield (digits + 1) * math.log2(10), decimal
            break
    for factorial in _factorials():
        if math.isclose(factorial, x):
            yield 8, factorial


def _irrationals(low: Fraction, high: Fraction) -> Iterator[tuple[float, Fraction]]:
    """Yield multiples of known constants, and square roots, in [low, high], each after the bits that name it."""
    if not 2.0**-40 < low < 2.0**40:
        return
    for cost, unit in _known_constants():
        yield cost + _bits_to_name(factor := _simplest_between(low / unit, high / unit)), factor * unit
    for power, cost in ((0, 5), (1, 7), (-1, 7)):
        scale = Fraction(constants.pi()) ** power
        square = _simplest_between(low**2 / scale, high**2 / scale)
        with constants.decimal_digits():
            root = (Decimal((square * scale).numerator) / (square * scale).denominator).sqrt()
        if power or not _is_square(square):  # a rational one has no slack
            yield cost + _bits_to_name(square), Fraction(root)


def _is_square(x: Fraction) -> bool:
    return all(math.isqrt(part) ** 2 == part for part in x.as_integer_ratio())


def _bits_to_name(x: Fraction) -> float:
    return math.log2(x.numerator * x.denominator)


def _simplest_between(low: Fraction, high: Fraction) -> Fraction:
    """Return the fraction in [low, high] with the least numerator and denominator, by continued fractions. low > 0."""
    (a, b), (c, d), before, last = low.as_integer_ratio(), high.as_integer_ratio(), (0, 1), (1, 0)
    while -(-a // b) * d > c:
        whole = a // b
        before, last = last, (whole * last[0] + before[0], whole * last[1] + before[1])
        a, b, c, d = d, c - whole * d, b, a - whole * b
    whole = -(-a // b)
    return Fraction(whole * last[0] + before[0], whole * last[1] + before[1])


@functools.cache
def _factorials() -> list[Fraction]:
    return [Fraction(math.factorial(k)) ** power for k in range(8, 171) for power in (1, -1)]


@functools.cache
def _known_constants() -> list[tuple[float, Fraction]]:
    """Return known constants and their reciprocals, each after the bits that it adds to the name of a multiple."""
    with constants.decimal_digits():
        pi = constants.pi()
        common = [pi**2, constants.log(2), constants.log(10), constants.e()]
        rare = [pi**3, pi**4, pi**5, pi**6, pi.ln(), (2 * pi).ln(), constants.log(3), Decimal(_EULER)]
    named = [(4, pi), *((8, x) for x in common), *((12, x) for x in rare)]
    return [(cost, Fraction(x) ** power) for cost, x in named for power in (1, -1)]
