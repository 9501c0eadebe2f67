"""The one rounding of an exact product: to the nearest float, ties to even, with subnormal results kept.

It is all integer arithmetic, since some devices flush subnormal floats and most GPUs are slow at float64.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .floats import bit_length, holder, integer_type


def nearest_float(head: Array, exponent: Array, dtype: DTypeLike, *, saturates: bool = False) -> Array:
    """The real `dtype` nearest `head * 2**exponent`, in its holder. An exact zero is +0.

    If it `saturates`, a magnitude past the largest float and up to the next power of two gives that float. That is
    within one roundoff, and it is what the largest float itself becomes when its line is rounded to fewer bits.
    """
    info, held = jnp.finfo(dtype), jnp.finfo(holder(dtype))
    word = integer_type(held.dtype)
    head = head.astype(np.promote_types(head.dtype, word))
    magnitude = jnp.abs(head)
    length, head_bits = bit_length(magnitude), 8 * head.dtype.itemsize

    # One word with its leading bit two under the sign, and its last one set if any bit was left out.
    raised = magnitude << (head_bits - 1 - length).astype(head.dtype)
    left_out = (raised >> (head_bits - held.bits)).astype(word) & 1
    if head.dtype != word:
        left_out = _unsigned_minimum(left_out | raised.astype(word), 1)
    raised = (raised >> (head_bits - held.bits + 1)).astype(word) | left_out

    # `lower_field` is one under the exponent's field, since the significand's leading bit adds the 1 back.
    lower_field, last_field = exponent + length - (info.minexp + 1), info.maxexp - info.minexp
    field = jnp.maximum(lower_field, 0)
    dropped = jnp.minimum(field - lower_field + (held.bits - 3 - info.nmant), held.bits - 1).astype(word)
    under_half = jnp.full_like(raised, (1 << (held.bits - 2)) - 1) >> (held.bits - 1 - dropped)
    significand = (raised + under_half + (raised >> dropped & 1)) >> dropped

    limit = jnp.full_like(raised, (last_field + 1) << info.nmant)  # the bits of Inf
    if saturates:  # with no comparison, which would take a GPU more instructions
        is_past_a_power = ((raised + ((1 << (held.bits - 3)) - 1)) >> (held.bits - 2)).astype(jnp.int32)
        limit += ((lower_field + is_past_a_power - (last_field + 1)) >> 31).astype(word)
    bits = _unsigned_minimum((jnp.minimum(field, last_field).astype(word) << info.nmant) + significand, limit)

    if info.minexp == held.minexp:
        bits <<= held.nmant - info.nmant
    else:  # every value is normal in the holder, and Inf is the power of two that stands in its place
        field = jnp.maximum((bits >> info.nmant) - 1, 0)
        unit = lax.bitcast_convert_type((field + (info.minexp - info.nmant + 127)) << 23, jnp.float32)
        bits = lax.bitcast_convert_type((bits - (field << info.nmant)).astype(jnp.float32) * unit, word)
    sign = (head >> (head_bits - 1)).astype(word) & int(np.iinfo(word).min)
    return lax.bitcast_convert_type(jnp.where(raised != 0, bits | sign, jnp.zeros_like(bits)), held.dtype)


def _unsigned_minimum(x: Array, y: Array | int) -> Array:
    unsigned = np.dtype(f"uint{8 * x.dtype.itemsize}")
    return jnp.minimum(x.astype(unsigned), jnp.asarray(y).astype(unsigned)).astype(x.dtype)
