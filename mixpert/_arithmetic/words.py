"""Values that are the sum of several floats, their *words*, and the exact steps that put those in order.

Words are *normalized* if each is the float nearest to itself plus the next. Subnormal words count on every device.
"""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .floats import fields, integer_type, real_parts

Words: TypeAlias = tuple[Array, ...]
"""The words of an array of values, the largest first."""

_MOST_PASSES = 16  # a guard: the loop ends as soon as a pass changes nothing


def as_rounded(values: Array) -> Array:
    """Return the values behind a barrier, or XLA on a GPU would cancel a narrowing cast with a later widening one."""
    kept: Array = lax.optimization_barrier(values)
    return kept


def two_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its rounding error."""
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def parts_of(words: Words) -> list[Words]:
    """The real part and, if they are complex, the imaginary part."""
    return list(zip(*map(real_parts, words), strict=True))


def complex_of(real: Words, imaginary: Words) -> Words:
    return tuple(map(lax.complex, real, imaginary))


def by_part(function: Callable[..., Words], *operands: Words) -> Words:
    """Apply a function of real words to each part. The operands are all real or all complex."""
    parts = [function(*own) for own in zip(*map(parts_of, operands), strict=True)]
    return parts[0] if len(parts) == 1 else complex_of(*parts)


def padded(words: Sequence[Array], count: int) -> Words:
    return (*words, *[jnp.zeros_like(words[0])] * (count - len(words))) if len(words) < count else tuple(words)


def bits_of(x: Array) -> Array:
    return lax.bitcast_convert_type(x, integer_type(x.dtype))


def normalized(words: Words, *, is_unique: bool = False) -> Words:
    """Return normalized words with the same real value. Beside Inf or NaN the other words are zero.

    With `is_unique`, each word is the nearest to itself plus all that follow. Only one choice of words is like that.
    """

    def one_pass(given: Words) -> Words:
        own = list(given)
        for index in reversed(range(len(own) - 1)):
            own[index : index + 2] = _exact_pair(own[index], own[index + 1])
            if is_unique and index + 2 < len(own):
                own[index : index + 2] = _with_tie_broken(*own[index : index + 3])
        return tuple(own)

    def step(state: tuple[Words, Array, Array]) -> tuple[Words, Array, Array]:
        before, _, passes = state
        after = one_pass(before)
        changes = ((bits_of(x) != bits_of(y)) & (x == x) for x, y in zip(before, after, strict=True))
        return after, functools.reduce(lax.bitwise_or, changes), passes + 1

    if len(words) <= 2:
        return one_pass(words)
    start = tuple(words), jnp.ones_like(words[0], bool), jnp.int32(0)
    first, *others = lax.while_loop(lambda state: state[1].any() & (state[2] < _MOST_PASSES), step, start)[0]
    return first, *(jnp.where(lax.is_finite(first), x, 0) for x in others)


def _exact_pair(x: Array, y: Array) -> tuple[Array, Array]:
    """`two_sum` at any size. Small pairs are raised clear of the subnormal numbers."""
    info = jnp.finfo(x.dtype)
    is_small = jnp.maximum(jnp.abs(x), jnp.abs(y)) < info.smallest_normal * info.dtype.type(4 / info.eps) ** 2
    # The selection also keeps XLA from cancelling a constant word, or fusing a product into only one use of a word.
    high, low = _ordered_sum(*(jnp.where(is_small, _raised(z), z) for z in lax.optimization_barrier((x, y))))
    low = jnp.where(lax.is_finite(high), low, 0)
    return jnp.where(is_small, _lowered(high), high), jnp.where(is_small, _lowered(low), low)


def _ordered_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """Like `two_sum`, but no step overflows unless the sum does, and a subnormal number beside a large one stays."""
    is_first = jnp.abs(x) >= jnp.abs(y)
    large, small = jnp.where(is_first, x, y), jnp.where(is_first, y, x)
    total = jnp.where(y == 0, x, x + y)  # a zero keeps its sign beside a low word of +0
    taken = total - large
    return total, jnp.where(total == large, small, jnp.where(taken == 0, 0, small - taken))


def _with_tie_broken(high: Array, low: Array, rest: Array) -> tuple[Array, Array]:
    """Move `high` to the next float where `low` reaches exactly half way to it, and `rest` takes it further."""
    other = high + 2 * low
    is_nearer = (low != 0) & (other - high == 2 * low) & (_raised(rest) * jnp.sign(low) > 0)
    return jnp.where(is_nearer, other, high), jnp.where(is_nearer, -low, low)


def _raised(x: Array) -> Array:
    """`x / eps`, which makes a subnormal number normal."""
    info, own = jnp.finfo(x.dtype), fields(x)
    magnitude = own.fraction.astype(x.dtype) * info.smallest_normal
    return jnp.where(own.field == 0, jnp.where(own.bits < 0, -magnitude, magnitude), x / info.eps)


def _lowered(x: Array) -> Array:
    """`x * eps`, which must be exact."""
    info, bits = jnp.finfo(x.dtype), fields(x).bits
    subnormal = (jnp.abs(x) / info.smallest_normal).astype(bits.dtype) | bits & int(np.iinfo(bits.dtype).min)
    is_subnormal = jnp.abs(x) < info.smallest_normal / info.eps
    return jnp.where(is_subnormal, lax.bitcast_convert_type(subnormal, x.dtype), x * info.eps)


def order_keys(words: Words) -> list[Array]:
    """Return integers whose lexicographic order is that of the real values. NaN is last, and both zeros are equal."""
    unique, largest = normalized(words, is_unique=True), int(np.iinfo(integer_type(words[0].dtype)).max)
    keys = (jnp.where(bits < 0, -(bits & largest), bits) for bits in map(bits_of, unique))
    return [jnp.where(unique[0] != unique[0], largest, key) for key in keys]
