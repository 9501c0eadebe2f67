"""Integers wider than a word, as lists of digits, least significant first, and their one rounding to a float."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from .floats import bit_length
from .rounding import nearest_float

DIGIT_BITS = 16
DIGIT_MASK = (1 << DIGIT_BITS) - 1


def digits_of_sum(terms: Sequence[tuple[Array, int]]) -> list[Array]:
    """Return uncarried digits of the sum of `term * 2**shift`. A shift is a multiple of 8."""
    digits = [jnp.zeros_like(terms[0][0])] * (max(shift for _, shift in terms) // DIGIT_BITS + 2)
    for term, shift in terms:
        index, within = divmod(shift, DIGIT_BITS)
        digits[index] += (term << within) & DIGIT_MASK
        digits[index + 1] += term >> (DIGIT_BITS - within)
    return digits


def to_float(digits: Sequence[Array], exponent: Array, dtype: DTypeLike, bits: int = DIGIT_BITS) -> Array:
    """Round `sum(digits[d] * 2**(bits * d)) * 2**exponent` once, as `nearest_float` does when it saturates.

    If there are several digits, each must leave the top two bits of its integer type free.
    """
    head, exponent = leading_word(digits, exponent, bits, is_long=np.dtype(dtype).itemsize == 8)
    return nearest_float(head, exponent, dtype, saturates=True)


def leading_word(digits: Sequence[Array], exponent: Array, bits: int, *, is_long: bool = True) -> tuple[Array, Array]:
    """Return one word and an exponent that round to the same float as the digits. The word is INT64 if `is_long`."""
    carried = []
    head = digits[0]
    for digit in digits[1:]:
        carried.append(head & ((1 << bits) - 1))
        head = digit + (head >> bits)

    # Shift digits into `head` until it is full, then keep only whether any bit was left out. That rounds to odd at a
    # few bits more than the float has, which makes the final rounding that of the exact value.
    if is_long:
        head = head.astype(jnp.int64)
    sign_bit = 8 * head.dtype.itemsize - 1
    left_out = jnp.zeros_like(head)
    for digit in reversed(carried):
        room = sign_bit - 1 - bit_length(head ^ (head >> sign_bit))
        unused = bits - jnp.minimum(room, bits)
        exponent += unused
        digit, unused = digit.astype(head.dtype), unused.astype(head.dtype)
        kept = digit >> unused
        head = (head << (bits - unused)) | kept
        left_out |= digit - (kept << unused)
    return head | jnp.minimum(left_out, 1), exponent
