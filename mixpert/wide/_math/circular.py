"""Sines and cosines, for arguments of any size.

An argument is first written as `(q + r) pi / 2`, with a whole q and `|r| <= 1/2`. For that each word is multiplied by
just those digits of `2 / pi` that matter at its size (Payne and Hanek, 1983).
"""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.words import Words, two_sum
from . import constants, digits
from .expansions import exponent_of, in_range, power_of_two, summed
from .storage import as_rows, rows_of
from .unbounded import Unbounded, series, where

_DIGITS_OF_A_WORD = 4  # wherever it lies between their places


class Angle(NamedTuple):
    quarters: Array  # q, modulo 4
    rest: Unbounded  # r


def angle_of(words: Words, result_words: int) -> Angle:
    count = digits.digit_count(result_words, words[0].dtype)
    own = in_range(words)
    terms = summed(own.terms, len(words), jnp.signbit(words[0]))
    # A small argument is raised to near 1/2, since it needs no q but as many digits.
    lowered_by = jnp.minimum(exponent_of(terms[0]) + own.exponent + 1, 0)
    quarters, floats, lift = _in_quarter_turns(terms, own.exponent - lowered_by, result_words)
    kind = jnp.where(terms[0] == 0, terms[0], terms[0] - terms[0])
    rest = Unbounded.of(floats, count).doubled(lowered_by - lift).special((terms[0] == 0) | (kind != kind), kind)
    return Angle(quarters, rest.stored())


def _in_quarter_turns(terms: list[Array], exponent: Array, result_words: int) -> tuple[Array, list[Array], int]:
    """Return q, floats that add up to `r * 2**lift`, and that lift, which keeps them from underflowing."""
    dtype = terms[0].dtype
    info, bits = jnp.finfo(dtype), digits.digit_bits(dtype)
    # Among all the values of so many words, the nearest to a multiple cancels about as many bits. 20 are a margin.
    places = digits.digit_count(result_words, dtype) + 2 + -(-(len(terms) * info.bits + 20) // bits)
    lift, length = info.maxexp // 2, places + info.maxexp // bits + _DIGITS_OF_A_WORD
    table = jnp.asarray(np.pad(digits.of_fractions(2 / constants.pi(), length, dtype), (1, 0)))
    given = as_rows([*terms, exponent.astype(dtype)])
    *own, tops = rows_of(as_rows(_digits_in_place(given[:-1], given[-1].astype(exponent.dtype))))

    @jax.disable_jit()
    def add_place(state: Array, index: Array) -> tuple[Array, None]:
        """Each sum is exact until r has its leading bit, so the floats only have to keep what their sums lose."""
        (quarters, *rest), first = rows_of(state), tops.astype(jnp.int32) + index
        products = (x * jnp.take(table, first - order, mode="clip") for order, x in enumerate(own))
        weight = power_of_two(lift - bits * index.astype(exponent.dtype), dtype)
        lost = (
            functools.reduce(jnp.add, rows_of(lax.optimization_barrier(functools.reduce(jnp.add, products)))) * weight
        )
        for order, total in enumerate(rest):
            rest[order], lost = two_sum(total, lost)
        whole = digits.nearest(rest[0] * 2.0**-lift)
        return as_rows([quarters + whole, rest[0] - whole * 2.0**lift, *rest[1:]]), None

    start = as_rows([jnp.zeros_like(terms[0])] * (result_words + 2))
    with jax.disable_jit(False):
        quarters, *rest = rows_of(lax.scan(add_place, start, jnp.arange(places, dtype=np.int32))[0])
    return quarters.astype(exponent.dtype) & 3, rest, lift


def _digits_in_place(words: Array, exponent: Array) -> list[Array]:
    """Return digits, and then a `top` for which `words * 2**exponent` sums `digits[k] * base**(top - k)`."""
    dtype, bits, size = words.dtype, digits.digit_bits(words.dtype), exponent_of(words)
    top = jnp.floor(((size + exponent).astype(dtype) + 1.5) * (1 / bits))
    fraction = words * power_of_two(-size, dtype)
    rest, found = fraction * power_of_two(size + exponent - top.astype(size.dtype) * bits, dtype), []
    for _ in range(_DIGITS_OF_A_WORD):
        found.append(digits.nearest(rest))
        rest = (rest - found[-1]) * 2.0**bits
    return [*found, top]


@functools.cache
def _quarter_turn() -> Fraction:
    return Fraction(round(constants.pi() * 2**399), 2**400)  # whose powers are quick to find


def _taylor(power: int) -> Fraction:
    return Fraction((-1) ** (power // 2), math.factorial(power)) * _quarter_turn() ** power


def _of_sine(power: int) -> Fraction:
    return _taylor(2 * power + 1)


def _of_cosine(power: int) -> Fraction:
    return _taylor(2 * power)


def sin(angle: Angle) -> Unbounded:
    quarters, r = angle
    is_cosine, own = (
        quarters & 1 == 1,
        constants.coefficients((_of_sine, _of_cosine), 0.251, len(r.digits), r.kind.dtype),
    )
    sine = where(is_cosine, r.constant(1), r) * series(r * r, own, is_cosine)
    return sine.negated(quarters & 2 == 2).special(r.kind != r.kind, r.kind)


def cos(angle: Angle) -> Unbounded:
    return sin(angle._replace(quarters=angle.quarters + 1))


def cos_and_sin(angle: Angle) -> Unbounded:
    """Along a new first axis, which compiles sooner than each on its own."""
    quarters, rest = jax.tree.map(lambda x: lax.broadcast(x, (2,)), angle)
    return sin(Angle(quarters + 1 - lax.broadcasted_iota(quarters.dtype, (2, *[1] * angle.quarters.ndim), 0), rest))


def tan(angle: Angle) -> Unbounded:
    cosine, sine = cos_and_sin(angle).apart()
    return sine / cosine
