"""The remainder of a division, with the divisor's sign.

It is `r = x - q y` for a whole q near `x / y`, plus y if their signs differ. Where q fits one float, a formula finds r
exactly. But q may have 2,000 bits, and every bit of y then counts, so such values take a long division in XLA.
"""

import functools
import math
import operator
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import decompose, shift_left, shift_right
from . import arithmetic, sums
from .lanes import (
    Format,
    Formula,
    Lane,
    Lanes,
    exponent_of,
    nearest_whole,
    power_of_two,
    two_product,
    where,
    where_each,
)
from .playing import play
from .scaled import Scaled, padded

_CHUNK = 256  # values whose digits are held at once


def remainder(x: Sequence[Array], y: Sequence[Array], count: int, kernel: str | None) -> list[Array]:
    is_long, inverse, *words = play(_short_division(len(x), count), [*x, *y], kernel)
    rest, divisor = words[: count + 1], words[count + 1 :]

    def long() -> list[Array]:
        given = jnp.stack([is_long, inverse, *words]).reshape(len(words) + 2, -1)
        chunks = jnp.pad(given, [(0, 0), (0, -is_long.size % _CHUNK)]).reshape(len(given), -1, _CHUNK).swapaxes(0, 1)
        found = lax.map(functools.partial(_long_division, count=count + 1), chunks)
        pairs = found.swapaxes(0, 1).reshape(found.shape[1], -1)[:, : is_long.size].reshape(-1, *is_long.shape)
        return play(_from_digits(count + 1), [is_long, *rest, *pairs], kernel)

    if is_long.size:
        rest = lax.cond(is_long.any(), long, lambda: rest)
    return play(_with_sign(count), [*rest, *divisor], kernel)


@functools.cache
def _short_division(length: int, count: int) -> Formula:
    """Return a formula that gives: 1 where the division is long, the inverse of y's significand, r or else x, and y."""

    def formula(*lanes: Lane) -> Lanes:
        x, y = (arithmetic.rounded(list(own), len(own)) for own in (lanes[:length], lanes[length:]))
        a, b, (_, precision, bias) = Scaled.of(x[:1], 1), Scaled.of(y[:1], 1), x[0].format
        ratio = (a / b).rough
        is_needed = a.lead.is_ordinary & b.lead.is_ordinary & (abs(ratio) > 0.75)
        are_at_an_end = (
            (exponent_of(word) > bias - 4) | ((exponent_of(word) < 2 * precision + 2 - bias) & ~word.is_zero)
            for word in (*x, *y)
        )
        is_long = is_needed & functools.reduce(operator.or_, are_at_an_end, abs(ratio) > 2.0 ** (precision - 4))
        taken = [term for word in y for term in two_product(-nearest_whole(ratio), word)]
        rest = where_each(is_needed & ~is_long, sums.rounded(sums.expansion(taken, x), count + 1), padded(x, count + 1))
        inverse = 2 / b.like([b.lead * power_of_two(-exponent_of(b.lead))])
        return [where(is_long, 1, 0), inverse.lead, *rest, *y]

    return formula


def _long_division(given: Array, count: int) -> Array:
    """Return an exponent, and then floats whose sum times that power of two is r, to `count` words.

    A digit has under half of a float's bits, so each step is exact. The digits of y stand for a value from 1/2 to 1.
    """
    is_long, inverse, *words = given
    dtype, precision, bias = Format.of(given.dtype)
    bits = (precision - 4) // 2
    base, places = 2.0**bits, bits * np.arange(1, (2 * bias + precision) // bits + 5, dtype=np.int32)

    def digits(own: Sequence[Array], top: Array) -> Array:
        negative, significand, exponent, fraction_bits = decompose(jnp.stack(own)[..., None])
        at = jnp.minimum(exponent - fraction_bits - top[:, None] + places, bits)
        size = (shift_right(shift_left(significand, at), -at) & ((1 << bits) - 1)).astype(dtype)
        return jnp.sum(jnp.where(negative, -size, size) * is_long[:, None], 0)

    top = decompose(words[count]).exponent + 1
    steps = jnp.where(is_long != 0, jnp.maximum(decompose(words[0]).exponent - top + bits, 0) // bits + 1, 0)
    divisor = digits(words[count:], top)

    def goes_on(rest: Array, steps: Array) -> Array:
        """Whether to take another step. After the last digit of q, the rest moves up until its own digits lead."""
        return (steps > 0) | ((jnp.abs(rest[:, 0] * base + rest[:, 1]) < base) & (rest != 0).any(1))

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        rest, steps = state
        head = rest[:, :1] * base + rest[:, 1:2]
        digit = jnp.where(steps[:, None] > 0, jnp.rint(head * (inverse[:, None] / base)), 0)
        moved = jnp.concatenate([head, rest[:, 2:], jnp.zeros_like(head)], 1) - digit * divisor
        carries = jnp.rint(moved[:, 1:] / base)
        moved += jnp.pad(carries, [(0, 0), (0, 1)]) - jnp.pad(carries * base, [(0, 0), (1, 0)])
        return jnp.where((is_going := goes_on(rest, steps))[:, None], moved, rest), steps - is_going

    start = digits(words[:count], top + bits * steps), steps
    rest, steps = lax.while_loop(lambda state: goes_on(*state).any(), step, start)
    pairs = count * precision // (2 * bits) + 2
    weights = (base ** -np.arange(2.0, 2 * pairs + 1, 2)).astype(dtype)
    terms = (rest[:, : 2 * pairs : 2] * base + rest[:, 1 : 2 * pairs : 2]) * weights
    return jnp.concatenate([(top + bits * steps).astype(dtype)[None], terms.T])


@functools.cache
def _from_digits(count: int) -> Formula:
    """Return a formula that puts the result of `_long_division` in the place of r, where the division was long."""

    def formula(is_long: Lane, *lanes: Lane) -> Lanes:
        exponent, *terms = lanes[count:]
        return where_each(is_long != 0, arithmetic.ldexp(terms, [exponent], count), lanes[:count])

    return formula


@functools.cache
def _with_sign(count: int) -> Formula:
    """Return a formula that adds y to r where their signs differ, and gives NaN where r is undefined."""

    def formula(*lanes: Lane) -> Lanes:
        rest, y = list(lanes[: count + 1]), list(lanes[count + 1 :])
        r, b = Scaled.of(rest[:1], 1).lead, Scaled.of(y[:1], 1).lead
        first, *others = arithmetic.add(rest, where_each((r ^ b.sign_bit) < 0, y, []), count)
        return where_each(r.is_finite & (abs(b) > 0), [abs(first) | b.sign_bit, *others], [math.nan])

    return formula
