"""Elementwise functions that have no formula on words, written with those that have one."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._words.constants import table_of
from ..._words.gamma import bernoulli
from ..._words.lanes import Format
from ..tracing import join, traced_words

_ZETA_TERMS = 40  # with so many, the Euler-Maclaurin series errs by under 1e-64 from `_ZETA_START + s` on
_ZETA_START = 48


def round_away_from_zero(x: Array) -> Array:
    whole = jnp.floor(size := abs(x))
    return jnp.copysign(whole + (size - whole >= 0.5), x)


def sinpi(x: Array) -> Array:
    """Return `sin(pi * x)`, which is exactly zero at whole numbers."""
    whole = jnp.round(x)
    return jnp.sin(jnp.pi * (x - whole)) * (1 - 2 * abs(whole - 2 * jnp.round(whole / 2)))


def cospi(x: Array) -> Array:
    return sinpi(0.5 - abs(x - 2 * jnp.round(x / 2)))


def _erf_inv(x: Array) -> Array:
    """Invert erf by Halley's method, from Winitzki's estimate."""
    size = abs(x)
    rest, is_small = 1 - size, size < 0.5
    logarithm = jnp.log(rest * (1 + size))
    shift = 4.33 + logarithm / 2

    def step(_: Array, y: Array) -> Array:
        excess = jnp.where(is_small, lax.erf(y) - size, rest - lax.erfc(y))
        change = excess * jnp.exp(y * y) * (math.sqrt(math.pi) / 2)
        return y - change / (1 + y * change)

    start = jnp.where(is_small, size * 0.9, jnp.sqrt(jnp.sqrt(shift * shift - logarithm * 6.8) - shift))
    return jnp.copysign(jnp.where(rest == 0, jnp.inf, lax.fori_loop(0, 7, step, start)), x)


def _zeta(s: Array, q: Array) -> Array:
    """Sum Hurwitz's zeta function until its terms no longer count, or the series for the tail converges."""
    s, q = jnp.broadcast_arrays(s, q)
    eps = float(jnp.finfo(s.dtype).eps) ** traced_words.value / 1024

    def add_term(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        total, q, goes_on = state
        term = jnp.where(goes_on, q**-s, 0)
        counts = (q < 1) | (abs(term) * q > abs(total) * eps)
        return total + term, q + goes_on, goes_on & (q < _ZETA_START + s) & counts & jnp.isfinite(term)

    start = jnp.zeros_like(s), q, (q > -(2.0**20)) & (s > 1)
    total, far, _ = lax.while_loop(lambda state: state[2].any(), add_term, start)

    def add_correction(state: tuple[Array, Array, Array], factor: Array) -> tuple[tuple[Array, Array, Array], None]:
        rest, rising, order = state
        return (rest + factor * rising, rising * (order + 1) * (order + 2) / (far * far), order + 2), None

    factors = (x / math.factorial(2 * k) for k, x in enumerate(bernoulli(_ZETA_TERMS), 1))
    table = join(list(table_of(factors, traced_words.value, Format.of(s.dtype)).T))
    (rest, _, _), _ = lax.scan(add_correction, (far / (s - 1) + 0.5, s / far, s), table)
    found = total + jnp.where(far < _ZETA_START + s, 0, rest * far**-s)
    return jnp.where(start[2], jnp.where(q == jnp.inf, 0, found), jnp.where(s == 1, jnp.inf, jnp.nan))


def _polygamma(order: Array, x: Array) -> Array:
    sign = 2 * (order - 2 * jnp.floor(order / 2)) - 1
    return jnp.where(order == 0, lax.digamma(x), sign * jnp.exp(lax.lgamma(order + 1)) * _zeta(order + 1, x))


def _nextafter(x: Array, toward: Array) -> Array:
    """Step x by one unit in the last place of all its words, as if they were one float."""
    info = jnp.finfo(x.dtype)
    fraction, exponent = jnp.frexp(x)
    falls_a_binade = (abs(fraction) == 0.5) & ((toward < x) == (x > 0))
    least = info.minexp - info.nmant
    place = jnp.where(x == 0, least, exponent - falls_a_binade - traced_words.value * (info.nmant + 1))
    step = jnp.ldexp(jnp.where(toward < x, -1, 1).astype(x.dtype), jnp.maximum(place, least))
    moved = jnp.where(jnp.isinf(x), jnp.sign(x) * info.max, x + step)
    return jnp.where((x < toward) | (x > toward), moved, jnp.where(x == toward, toward, np.nan))


def _is_before(x: Array, y: Array) -> Array:
    """Whether x comes before y in a sort, where NaN is last."""
    return (x < y) | ((x == x) & (y != y))


def _polynomial(x: Array, *coefficients: Array) -> Array:
    total = coefficients[-1] + jnp.zeros_like(x)
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "rsqrt": lambda x: 1 / jnp.sqrt(x),
    "logistic": lambda x: 1 / (1 + jnp.exp(-x)),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "one_minus_square": lambda x: (1 + x) * (1 - x),
    "fma": lambda x, y, z: x * y + z,
    "fmuladd": lambda x, y, z: x * y + z,
    "polynomial": _polynomial,
    "exp2m1": lambda x: jnp.where(abs(x) < 1, jnp.expm1(x * math.log(2)), jnp.exp2(x) - 1),
    "log2p1": lambda x: jnp.log1p(x) / math.log(2),
    "sinpi": sinpi,
    "cospi": cospi,
    "tanpi": lambda x: sinpi(x) / cospi(x),
    "asinpi": lambda x: jnp.asin(x) / jnp.pi,
    "acospi": lambda x: jnp.acos(x) / jnp.pi,
    "atanpi": lambda x: jnp.atan(x) / jnp.pi,
    "atan2pi": lambda y, x: jnp.atan2(y, x) / jnp.pi,
    "erf_inv": _erf_inv,
    "zeta": _zeta,
    "polygamma": _polygamma,
    "nextafter": _nextafter,
    "lt_to": _is_before,
    "le_to": lambda x, y: ~_is_before(y, x),
    "eq_to": lambda x, y: (x == y) | ((x != x) & (y != y)),
}
