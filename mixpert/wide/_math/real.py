"""The functions of real words. Each takes operands of one shape and type, and then the result's count of words."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from ..._arithmetic.words import Words
from . import circular, digits, exponential, logarithmic, unbounded
from .expansions import in_range, power_of_two, summed
from .unbounded import Unbounded


def taken(terms: Words, words: int) -> Unbounded:
    """With the digits for a result of so many words."""
    return Unbounded.of(terms, digits.digit_count(words, terms[0].dtype))


def plus(x: Words, constant: int) -> Words:
    return *x, jnp.full_like(x[0], constant)


def multiply(x: Words, y: Words, count: int) -> Words:
    return unbounded.product(taken(x, count), taken(y, count)).words(count)


def divide(x: Words, y: Words, count: int) -> Words:
    return unbounded.quotient(taken(x, count), taken(y, count)).words(count)


def sqrt(x: Words, count: int) -> Words:
    return unbounded.root(taken(x, count)).words(count)


def _of_one(function: Callable[[Unbounded], Unbounded]) -> Callable[[Words, int], Words]:
    return lambda x, count: function(taken(x, count).stored()).words(count)


def _of_angle(function: Callable[[circular.Angle], Unbounded]) -> Callable[[Words, int], Words]:
    return lambda x, count: function(circular.angle_of(x, count)).words(count)


exp, expm1 = _of_one(exponential.exp), _of_one(exponential.expm1)
sinh, cosh, tanh = map(_of_one, (exponential.sinh, exponential.cosh, exponential.tanh))
sin, cos, tan = map(_of_angle, (circular.sin, circular.cos, circular.tan))


def log(x: Words, count: int) -> Words:
    return logarithmic.log(taken(x, count).stored(), taken(plus(x, -1), count).stored()).words(count)


def log1p(x: Words, count: int) -> Words:
    return logarithmic.log(taken(plus(x, 1), count).stored(), taken(x, count).stored()).words(count)


def atan2(y: Words, x: Words, count: int) -> Words:
    return logarithmic.atan2(taken(y, count).stored(), taken(x, count).stored()).words(count)


def power(x: Words, y: Words, count: int) -> Words:
    """`exp(y log |x|)` with a digit more, for the exponent's whole part. Rounding that off leaves `2**3` exact."""
    length = digits.digit_count(count, x[0].dtype) + 1
    base, exponent = Unbounded.of(x, length).stored(), Unbounded.of(y, length).stored()
    is_negative = jnp.signbit(base.kind)
    excess = Unbounded.of(plus(tuple(jnp.where(is_negative, -word, word) for word in x), -1), length).stored()
    size = exponential.exp(exponent * logarithmic.log(abs(base), excess))

    # Plain floats that are alike in all that the special cases ask.
    like_x = jnp.where(base.is_ordinary, jnp.sign(base.kind) * (1 + jnp.sign(excess.kind) / 2), base.kind)
    like_y = jnp.where(exponent.is_ordinary, jnp.sign(exponent.kind) * _like_in_parity(y), exponent.kind)
    plain = like_x**like_y
    signed = size._replace(digits=size.digits[:-1]).negated(jnp.signbit(plain))
    is_one = jnp.abs(plain) == 1
    signed = unbounded.where(is_one, signed.constant(1).negated(plain < 0), signed)
    is_special = ~is_one & (~base.is_ordinary | ~exponent.is_ordinary | (plain != plain))
    return signed.special(is_special, plain).words(count)


def _like_in_parity(x: Words) -> Array:
    """1 for an odd number, 2 for an even one, and else 1/2."""
    own = in_range(x)
    words, unit = summed(own.terms, len(x), jnp.signbit(x[0])), power_of_two(own.exponent, x[0].dtype)

    def is_multiple(word: Array, factor: int) -> Array:
        whole = digits.nearest(word * unit / factor)
        return (whole == word * unit / factor) & ((whole != 0) | (word == 0))

    is_whole = functools.reduce(jnp.logical_and, (is_multiple(word, 1) for word in words))
    is_odd = functools.reduce(jnp.logical_xor, (~is_multiple(word, 2) for word in words))
    return jnp.where(is_whole, 2 - is_odd.astype(x[0].dtype), 0.5)
