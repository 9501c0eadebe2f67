"""Fixed-point numbers, as lists of whole numbers held in floats:

    value  =  sum over k of digits[k] * base**-(k + 1)

A digit has under half of a float's bits, so a sum of products of digits is exact. Nothing here depends on whether a
compiler fuses a product with an addition, and every device gives the same digits.

A value must stay under 4, and each digit but the first within 3/4 of the base. A *unit* is the last digit's weight.
"""

import functools
import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ..._arithmetic.floats import precision
from ..._arithmetic.words import bits_of
from .expansions import power_of_two
from .storage import as_rows, rows_of

Digits: TypeAlias = list[Array]

_GUARD_BITS = 12  # under the words' precision, for the errors of a function's steps


def digit_bits(dtype: np.dtype[Any]) -> int:
    """With these, a float holds a sum of 16 times the base's square."""
    return (precision(dtype) - 4) // 2


def digit_count(words: int, dtype: np.dtype[Any]) -> int:
    return -(-(words * precision(dtype) + _GUARD_BITS) // digit_bits(dtype))


def _base(digits: Sequence[Array]) -> float:
    return 2.0 ** digit_bits(digits[0].dtype)


def nearest(x: Array) -> Array:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def of_fractions(values: Any, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """The nearest, with the digits on a last axis."""
    base = 1 << digit_bits(dtype)

    def digits(value: Fraction) -> list[int]:
        rest, found = round(value * base**count), []
        for _ in range(count - 1):
            rest, digit = divmod(rest + base // 2, base)
            found.append(digit - base // 2)
        return [rest, *reversed(found)]

    given = np.asarray(values, object)
    return np.array(list(map(digits, given.flat)), dtype).reshape(*given.shape, count)


def of_words(words: Sequence[Array], count: int) -> Digits:
    """The words are normalized, and the first is from 1/2 to 1 or zero. Each is cut off within half a unit."""
    bits, length = digit_bits(words[0].dtype), precision(words[0].dtype)
    shares: list[list[Array]] = [[] for _ in range(count)]
    for index, word in enumerate(words):
        first = max(index * (length - 1) - 1, 0) // bits
        rest = word * 2.0 ** (bits * (first + 1))
        for place in range(first, count if index else -(-length // bits)):
            shares[place].append(digit := nearest(rest))
            rest = (rest - digit) * 2.0**bits
    return [functools.reduce(jnp.add, own) if own else jnp.zeros_like(words[0]) for own in shares]


def pairs(digits: Digits) -> list[Array]:
    """Floats that add up to the value, each of which holds two digits."""
    base = _base(digits)
    joined = [x * base + y for x, y in zip(digits[::2], digits[1::2], strict=False)] + digits[len(digits) // 2 * 2 :]
    return [x * base ** -min(2 * index + 2, len(digits)) for index, x in enumerate(joined)]


def of_pairs(given: Sequence[Array], count: int) -> Digits:
    base, digits = _base(given), []
    for index, pair in enumerate(given):
        own = pair * base ** (2 * index + 1)
        digits += [upper := nearest(own), (own - upper) * base]
    return digits[:count]


def leading(digits: Digits) -> Array:
    """The value to two digits."""
    return pairs(digits[:2])[0]


def carried(sums: Sequence[Array]) -> Digits:
    """The same value, with each digit but the first within half of the base."""
    base, digits, total = _base(sums), [], sums[-1]
    for heavier in reversed(sums[:-1]):
        carry = nearest(total * (1 / base))
        digits.append(total - carry * base)
        total = heavier + carry
    return [total, *reversed(digits)]


def product(x: Digits, y: Digits, addend: Sequence[Array] = ()) -> Digits:
    """Return `x * y + addend`. The pairs of digits that are left out cost under `len(x) / 2` units."""
    columns = (functools.reduce(jnp.add, (x[i] * y[k - i] for i in range(k + 1))) for k in range(len(x)))
    sums = [jnp.zeros_like(x[0]), *columns]
    return carried([a if b is None else a + b for a, b in itertools.zip_longest(sums, addend)])[:-1]


def quotient(x: Digits, y: Digits) -> Digits:
    """By long division, for a divisor of at least 1/4. Each digit's error is left in the exact remainder."""
    base, digits = _base(y), []
    inverse, remainder = _inverse_root(y[0] + y[1] * (1 / base), 1), [digit * base for digit in x]
    for _ in x:
        digits.append(nearest(_head(remainder) * inverse))
        remainder = _moved_up([own - digits[-1] * part for own, part in zip(remainder, y, strict=False)])
    return digits


def root(x: Digits) -> Digits:
    """The square root of at least 1/8, likewise: a new digit d takes `(2 * root + d) * d` from the remainder."""
    base, square = _base(x), leading(x)
    inverse = _inverse_root(square, 2)
    digits, remainder = [nearest(square * inverse * base)], [digit * base for digit in x]
    remainder = _moved_up([remainder[0] - digits[0] * digits[0], *remainder[1:]])
    while remainder:
        # Half of the new digit belongs to the divisor, and a first guess at it is near enough for that.
        digit = nearest(_head(remainder) * (inverse * (0.5 / base)))
        taken = [*(2 * digit * earlier for earlier in digits), digit * digit]
        remainder = _moved_up(
            [own - part for own, part in zip(remainder, taken, strict=False)] + remainder[len(taken) :]
        )
        digits.append(digit)
    return digits


def _head(remainder: Digits) -> Array:
    return remainder[0] + remainder[1] * (1 / _base(remainder)) if len(remainder) > 1 else remainder[0]


def _moved_up(remainder: Digits) -> Digits:
    return [remainder[0] * _base(remainder) + remainder[1], *remainder[2:]] if len(remainder) > 1 else []


def _inverse_root(x: Array, degree: int) -> Array:
    """`x**(-1 / degree)` to over a digit, by Newton's method. XLA would store a true quotient, and its inputs."""
    info, grid = jnp.finfo(x.dtype), 2.0 ** (digit_bits(x.dtype) + 8)
    # A float's bits are nearly its logarithm, which gives a first guess within 6%.
    offset = int((1 + 1 / degree) * (info.maxexp - 1.05) * 2**info.nmant)
    guess, scaled = lax.bitcast_convert_type(offset - (bits_of(x) >> (degree - 1)), x.dtype), x * grid
    for _ in range(3):
        near_one = nearest(
            scaled * guess if degree == 1 else scaled * guess * guess
        )  # rounded, so that it is not fused
        guess *= (degree + 1) / degree - near_one * (1 / (degree * grid))
    return guess


def shifted(digits: Digits, places: Array) -> Digits:
    """The value over `2**places`, for places that are not negative, within half a unit. Far down, NaN too is zero."""
    bits, zero = digit_bits(digits[0].dtype), jnp.zeros_like(digits[0])
    for step in (1 << power for power in reversed(range(len(digits).bit_length()))):
        is_far = places >= step * bits
        moved = [zero] * step + digits[:-step]
        digits = [jnp.where(is_far, x, y) for x, y in zip(moved, digits, strict=True)]
        places = jnp.where(is_far, places - step * bits, places)
    factor = power_of_two(-jnp.minimum(places, bits), zero.dtype)
    wholes = [nearest(digit * factor) for digit in digits]
    rests = [(digit * factor - whole) * 2.0**bits for digit, whole in zip(digits, wholes, strict=True)]
    return [wholes[0], *map(jnp.add, wholes[1:], rests)]


def polynomial(x: Digits, coefficients: NDArray[Any], takes_second: Any = False) -> Digits:
    """By Horner's rule. The coefficients are (powers, digits, 2), the constant first, and each value takes one set."""

    @jax.disable_jit()
    def step(total: Array, own: Array) -> tuple[Array, None]:
        addend = [jnp.where(takes_second, second, first) for first, second in map(rows_of, rows_of(own))]
        # Tied to the total, the digits of x are not each stored before the loop.
        left, right = (of_pairs(rows_of(rows), len(x)) for rows in lax.optimization_barrier((total, given)))
        return as_rows(pairs(product(left, right, addend))), None

    given = as_rows(pairs(x))
    with jax.disable_jit(False):
        return of_pairs(rows_of(lax.scan(step, jnp.zeros_like(given), jnp.asarray(coefficients[::-1]))[0]), len(x))
