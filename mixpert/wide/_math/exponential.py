"""The exponential and its relatives. With `x = k log(2) + r` and `|r| <= 0.35`, `exp(x) = 2**k (1 + r Q(r))`."""

import math
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
from jax import Array

from . import constants, digits
from .unbounded import Unbounded, as_fixed, of_fixed, series, where

_WHOLE_DIGITS = 2


def _coefficient(power: int) -> Fraction:
    return Fraction(1, math.factorial(power + 1))


def _reduced(x: Unbounded) -> tuple[Array, Unbounded]:
    """Return k and r. Where k is zero, r is x with all its digits."""
    dtype, count = x.kind.dtype, len(x.digits)
    k = digits.nearest(x.rough * (1 / math.log(2)))
    scale = 2 ** (digits.digit_bits(dtype) * _WHOLE_DIGITS)
    # k has up to a digit's bits, so log(2) needs one digit more.
    log_two = digits.of_fractions(constants.log(Fraction(2)) / scale, count + _WHOLE_DIGITS + 1, dtype)
    given = [*as_fixed(x, _WHOLE_DIGITS), jnp.zeros_like(k)]
    rest = digits.carried([own - k * part for own, part in zip(given, log_two, strict=True)])[_WHOLE_DIGITS:-1]
    return k.astype(x.exponent.dtype), where(k == 0, x, of_fixed(rest)).stored()


def _exponentials(x: Unbounded) -> tuple[Unbounded, Unbounded]:
    """Return `exp(x)` and `exp(x) - 1`."""
    dtype = x.kind.dtype
    is_past = ~(jnp.abs(x.rough) < 2 * jnp.finfo(dtype).maxexp)  # no other factor brings it back within the range
    k, r = _reduced(x.special(is_past, 0))
    growth = r * series(r, constants.coefficients((_coefficient,), 0.35, len(x.digits), dtype))
    power = (growth + 1).doubled(k).special(is_past, jnp.where(x.kind < 0, 0, x.kind * np.inf))
    return power, where((k == 0) & ~is_past, growth, power - 1)


def exp(x: Unbounded) -> Unbounded:
    return _exponentials(x)[0]


def expm1(x: Unbounded) -> Unbounded:
    return _exponentials(x)[1]


def sinh(x: Unbounded) -> Unbounded:
    power, growth = _exponentials(abs(x))
    return (growth * (x.constant(1) / power + 1)).doubled(-1).negated(jnp.signbit(x.kind))


def cosh(x: Unbounded) -> Unbounded:
    power = exp(x)
    return (power + x.constant(1) / power).doubled(-1)


def tanh(x: Unbounded) -> Unbounded:
    decay = expm1(-abs(x).doubled(1))
    return (decay / (decay + 2)).negated(~jnp.signbit(x.kind))
