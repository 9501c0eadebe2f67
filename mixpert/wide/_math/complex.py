"""The functions of complex words. Their special cases are NumPy's, which for `sqrt`, `exp` and `log` are those of C."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..._arithmetic.words import Words, complex_of, parts_of
from . import circular, exponential, logarithmic, unbounded
from .real import plus, taken
from .unbounded import Unbounded, where


def _parts(z: Words, count: int) -> list[Unbounded]:
    return [taken(part, count).stored() for part in parts_of(z)]


def _words(real: Unbounded, imaginary: Unbounded, count: int) -> Words:
    return complex_of(real.words(count), imaginary.words(count))


def multiply(x: Words, y: Words, count: int) -> Words:
    (a, b), (c, d) = _parts(x, count), _parts(y, count)
    return _words(a * c - b * d, a * d + b * c, count)


def divide(x: Words, y: Words, count: int) -> Words:
    (a, b), (c, d) = _parts(x, count), _parts(y, count)
    square = c * c + d * d
    found = (a * c + b * d) / square, (b * c - a * d) / square

    # Smith's formula on the kinds, in which the sizes only choose the branch.
    p, q, r, s = (jnp.where(z.is_ordinary, jnp.sign(z.kind), z.kind) for z in (a, b, c, d))
    is_level = jnp.greater_equal(*map(jnp.abs, unbounded.side_by_side(c, d)))
    slope = jnp.where(is_level, s / r, r / s)
    scale = 1 / jnp.where(is_level, r + s * slope, s + r * slope)
    sums = jnp.where(is_level, p + q * slope, p * slope + q), jnp.where(is_level, q - p * slope, q * slope - p)
    plain = (
        jnp.where((r == 0) & (s == 0), z / jnp.abs(r), total * scale) for z, total in zip((p, q), sums, strict=True)
    )
    is_special = ~square.is_ordinary | ~lax.is_finite(p) | ~lax.is_finite(q)
    real, imaginary = (
        z.special(is_special | ((z.kind == 0) & (own == 0)), own) for z, own in zip(found, plain, strict=True)
    )
    return _words(real, imaginary, count)


def _square_of_modulus(a: Unbounded, b: Unbounded) -> Unbounded:
    return (a * a + b * b).special(jnp.isinf(a.kind) | jnp.isinf(b.kind), np.inf)


def modulus(z: Words, count: int) -> Words:
    return unbounded.sqrt(_square_of_modulus(*_parts(z, count))).words(count)


def sqrt(z: Words, count: int) -> Words:
    a, b = _parts(z, count)
    larger = unbounded.sqrt((unbounded.sqrt(_square_of_modulus(a, b)) + abs(a)).doubled(-1))
    smaller = (abs(b) / larger).doubled(-1).special(larger.kind == 0, 0)
    real, imaginary = where(a.kind < 0, smaller, larger), where(a.kind < 0, larger, smaller)
    real, imaginary = (part.special(jnp.isinf(b.kind), np.inf) for part in (real, imaginary))
    return _words(real, imaginary.negated(jnp.signbit(b.kind)), count)


def exp(z: Words, count: int) -> Words:
    real, imaginary = parts_of(z)
    a = taken(real, count).stored()
    size, angle = exponential.exp(a), circular.angle_of(imaginary, count)
    is_lost, is_zero = jnp.isnan(angle.rest.kind) & jnp.isinf(a.kind), angle.rest.kind == 0
    cosine, sine = (size * circular.cos_and_sin(angle)).apart()
    sine = sine.special(is_lost & (a.kind < 0), 0).special(is_zero, angle.rest.kind)
    return _words(cosine.special(is_lost, size.kind), sine, count)


def log(z: Words, count: int) -> Words:
    a, b = _parts(z, count)
    excess = taken(plus(parts_of(z)[0], -1), count).stored() * (a + 1) + b * b
    size = logarithmic.log(_square_of_modulus(a, b), excess).doubled(-1)
    return _words(size.special(size.kind == 0, 0), logarithmic.atan2(b, a), count)
