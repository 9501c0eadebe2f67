"""Exact sums of floats, and their rounding to words.

An *expansion* is a list of floats, the largest first, of which no two have a bit in the same place (Shewchuk, 1997).
The only products here are by powers of two, so a compiler that fuses one with an addition changes nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.floats import integer_type
from ..._arithmetic.words import Words, bits_of, two_sum

_HEADROOM = 6  # bits under overflow, for a sum of many words


def power_of_two(exponent: Any, dtype: np.dtype[Any]) -> Array:
    """The exponent must be that of a normal number."""
    info = jnp.finfo(dtype)
    return lax.bitcast_convert_type((exponent + (info.maxexp - 1)) << info.nmant, dtype)


def exponent_of(x: Array) -> Array:
    """The e with `2**(e - 1) <= |x| < 2**e`, for a normal number. It is as wide as the float."""
    info = jnp.finfo(x.dtype)
    return (bits_of(jnp.abs(x)) >> info.nmant) - (info.maxexp - 2)


class InRange(NamedTuple):
    """A value `sum(terms) * 2**exponent`, whose terms can be added with no overflow and no subnormal number."""

    terms: list[Array]
    exponent: Array


def in_range(words: Sequence[Array]) -> InRange:
    """Only a value near overflow is lowered, and so loses any word near underflow."""
    dtype = words[0].dtype
    info, integer = jnp.finfo(dtype), integer_type(dtype).type
    limit = dtype.type(2.0 ** (info.maxexp - info.nmant - _HEADROOM))
    is_large = functools.reduce(lax.bitwise_or, (jnp.abs(x) >= limit for x in words))
    exponent = jnp.where(is_large, integer(_HEADROOM), integer(-info.nmant))
    factor, field = power_of_two(-exponent, dtype), jnp.maximum(1 - exponent, 0) << info.nmant

    def scaled(x: Array) -> Array:
        # A subnormal number's bits, under another exponent, are its scaled value plus a leading 1.
        moved = bits_of(x) | field
        with_one, one = (lax.bitcast_convert_type(z, dtype) for z in (moved, moved & -(1 << info.nmant)))
        return jnp.where(jnp.abs(x) < info.smallest_normal, with_one - one, x * factor)

    return InRange(list(map(scaled, words)), exponent)


def ldexp(terms: Sequence[Array], exponent: Array) -> Words:
    """Normal numbers or zeros times `2**exponent`, each rounded as by IEEE. After an overflow the others are zero."""
    dtype = terms[0].dtype
    info, sign = jnp.finfo(dtype), int(np.iinfo(exponent.dtype).min)
    exponent = jnp.clip(exponent, 2 * info.minexp, -2 * info.minexp)
    half = exponent >> 1
    first, second = power_of_two(exponent - half, dtype), power_of_two(half, dtype)
    over_least = power_of_two(jnp.minimum(half, 0) - info.minexp, dtype)

    def scaled(x: Array) -> Array:
        size = jnp.abs(x) * over_least * first  # in smallest normal numbers. Adding 1 rounds it as a subnormal one
        subnormal = (bits_of(size + 1) - ((info.maxexp - 1) << info.nmant)) | (bits_of(x) & sign)
        return jnp.where(size < 1, lax.bitcast_convert_type(subnormal, dtype), x * first * second)

    high, *others = map(scaled, terms)
    return high, *(jnp.where(lax.is_finite(high), x, 0) for x in others)


def expansion(terms: Sequence[Array]) -> list[Array]:
    """Of the exact sum of any finite floats that are `in_range`. It may hold zeros anywhere."""
    rising: list[Array] = []
    for total in reversed(terms):
        for index, term in enumerate(rising):
            total, rising[index] = two_sum(_cut(total) if index else total, term)
        rising.append(total)
    return rising[::-1]


def rounded(terms: Sequence[Array], count: int) -> list[Array]:
    """Up to `count` words, each within half a last place, and a trace, of what those before it leave.

    Each term must be a multiple of the next one's last place, and larger than all that follow unless it is zero.
    Two subtractions then give what an addition lost.
    """
    words: list[Array] = []
    while len(words) < count - 1 and len(terms) > 1:
        head, *lost = map(_cut, terms)
        for index, term in enumerate(lost):
            total = head + term
            head, lost[index] = total, term - (total - head)
        words.append(head + functools.reduce(jnp.add, lost) if len(lost) > 1 else head)
        terms = [head - words[-1], *lost] if len(lost) > 1 else lost
    return [*words, functools.reduce(jnp.add, terms)]


def _cut(x: Array) -> Array:
    """The same finite value. LLVM's vectorizer follows each path through plain arithmetic, and this ends them."""
    return lax.max(x, jnp.finfo(x.dtype).min)


def summed(terms: Sequence[Array], count: int, is_negative: Array) -> list[Array]:
    """The words of the sum of floats that are `in_range`. A zero is -0 where it `is_negative`.

    Beside Inf or NaN the other words mean nothing.
    """
    exact = expansion(terms)
    first, *others = exact if len(terms) <= min(count, 2) else rounded(exact, min(count, len(terms)))
    if len(terms) > 2:
        plain = functools.reduce(jnp.add, terms)
        first = jnp.where(lax.is_finite(plain), first, plain)
    return [jnp.where((first == 0) & is_negative, first.dtype.type(-0.0), first), *others]


def padded(words: Sequence[Array], count: int) -> Words:
    return *words, *[jnp.zeros_like(words[0])] * (count - len(words))


def add(x: Words, y: Words, count: int) -> Words:
    # First words that cancel near overflow must not keep tiny ones from being raised.
    cancel = (x[0] + y[0] == 0) & (jnp.abs(x[0]) > 1)
    own = in_range([jnp.where(cancel, 0, x[0]), *x[1:], jnp.where(cancel, 0, y[0]), *y[1:]])
    return padded(ldexp(summed(own.terms, count, jnp.signbit(x[0]) & jnp.signbit(y[0])), own.exponent), count)


def times_power_of_two(x: Words, exponent: Any, count: int) -> Words:
    own = in_range(x)
    return padded(ldexp(summed(own.terms, count, jnp.signbit(x[0])), own.exponent + exponent), count)
