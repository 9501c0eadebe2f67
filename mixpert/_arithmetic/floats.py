"""Floats as integers: taken apart by their bits, scaled by powers of two, and put together again.

Float32 needs only 32-bit integers here. Shift amounts are always clamped, since a GPU leaves wider shifts undefined.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

ABSENT = -(1 << 14)
"""An exponent, or an offset to one, far below any real one. It stands for zero."""


class Fields(NamedTuple):
    """A float's bits as they stand, for the passes that count their instructions. A 16-bit float is first widened."""

    bits: Array
    field: Array  # INT32: the exponent plus `bias`. It is 0 for zero and subnormals, and 2 * bias + 1 for Inf and NaN
    significand: Array  # with the leading bit set, whatever the field
    fraction_bits: int
    bias: int


class Decomposed(NamedTuple):
    """`(-1)**negative * significand * 2**(exponent - fraction_bits)`. Subnormals, Inf and NaN count as zero."""

    negative: Array
    significand: Array  # as wide as the float; zero, or with its leading bit at `fraction_bits`
    exponent: Array  # INT32: floor(log2 |x|)
    fraction_bits: int


def integer_type(dtype: DTypeLike) -> np.dtype[np.signedinteger]:
    return np.dtype(f"int{8 * np.dtype(dtype).itemsize}")


def real_type(dtype: DTypeLike) -> np.dtype[np.floating]:
    return np.dtype(jnp.finfo(dtype).dtype)


def precision(dtype: DTypeLike) -> int:
    """The bits in a significand."""
    return int(jnp.finfo(dtype).nmant) + 1


def unit_roundoff(dtype: DTypeLike) -> float:
    return float(jnp.finfo(dtype).eps) / 2


def real_parts(values: Array) -> tuple[Array, ...]:
    return (lax.real(values), lax.imag(values)) if jnp.iscomplexobj(values) else (values,)


def terms_by_part(multiply: Callable[[Array, Array], Array], x: Sequence[Array], y: Sequence[Array]) -> list[Array]:
    """The product of two real or complex values, each as its parts. Inf and NaN stay in the part that they reach."""
    if len(x) == 1:
        return [multiply(x[0], y[0])]
    return [multiply(x[0], y[0]) - multiply(x[1], y[1]), multiply(x[0], y[1]) + multiply(x[1], y[0])]


def joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else lax.complex(*parts)


def exponent_bias(dtype: DTypeLike) -> int:
    """The exponent's bias, after 16-bit floats are widened."""
    return max(int(jnp.finfo(dtype).maxexp) - 1, 127)


def fields(values: Array) -> Fields:
    if values.dtype.itemsize < 4:
        values = values.astype(jnp.float32)
    info = jnp.finfo(values.dtype)
    bits = lax.bitcast_convert_type(values, integer_type(values.dtype))
    field = (bits >> info.nmant).astype(jnp.int32) & ((1 << info.nexp) - 1)
    return Fields(bits, field, (bits & ((1 << info.nmant) - 1)) | (1 << info.nmant), info.nmant, info.maxexp - 1)


def decompose(values: Array) -> Decomposed:
    x = fields(values)
    is_normal = (x.field != 0) & (x.field != 2 * x.bias + 1)
    return Decomposed(x.bits < 0, jnp.where(is_normal, x.significand, 0), x.field - x.bias, x.fraction_bits)


def shift_right(x: Array, amount: Array) -> Array:
    """Shift by `amount` clamped to the width. A negative amount does nothing."""
    return x >> _clamped(amount, x)


def shift_left(x: Array, amount: Array) -> Array:
    return x << _clamped(amount, x)


def shift_far_right(x: Array, amount: Array) -> Array:
    """One instruction shorter: a negative amount counts as the width."""
    return x >> jnp.minimum(amount.astype(jnp.uint32), 8 * x.dtype.itemsize - 1).astype(x.dtype)


def _clamped(amount: Array, x: Array) -> Array:
    return jnp.minimum(jnp.maximum(amount, 0), 8 * x.dtype.itemsize - 1).astype(x.dtype)


def bit_length(x: Array) -> Array:
    """The count of bits in a non-negative integer, as INT32."""
    return 8 * x.dtype.itemsize - lax.clz(x).astype(jnp.int32)


def last_place(x: Decomposed) -> Array:
    """The exponent of a nonzero value's lowest set bit."""
    lowest_bit = lax.bitcast_convert_type((x.significand & -x.significand).astype(jnp.float32), jnp.int32)
    return x.exponent + (lowest_bit >> 23) - (127 + x.fraction_bits)


def nearest_integer(x: Array) -> Array:
    """Ties go to even. Adding 1.5 * 2**23 rounds a float32 within 2**22 into its low bits, and likewise a float64."""
    shifter, word = 1.5 * 2 ** int(jnp.finfo(x.dtype).nmant), integer_type(x.dtype)
    return lax.bitcast_convert_type(x + shifter, word) - int(np.array(shifter, x.dtype).view(word))


def rounded_digits(values: Array, scale: Array, count: int, bits: int) -> list[Array]:
    """The integer nearest `values * 2**scale`, as signed INT32 digits in base `2**bits`, the lightest first.

    Ties go to even. Its magnitude must be under `2**(count * bits)`, and then no digit's is over `2**bits`.
    """
    if values.dtype.itemsize == 8:
        return _integer_digits(decompose(values), scale, count, bits)
    return digits_by_floats(values, scale, count, bits)


def digits_by_floats(values: Array, scale: Array, count: int, bits: int) -> list[Array]:
    """Such digits in half the instructions. Each step is exact, fused or not, and an underflow is far under 1/2."""
    x, dtype = fields(values), jnp.float64 if values.dtype.itemsize == 8 else jnp.float32
    field = jnp.maximum(x.field + scale, 0).astype(x.bits.dtype)
    moved = field << x.fraction_bits | x.bits & ~(2 * x.bias + 1 << x.fraction_bits)
    rest = lax.bitcast_convert_type(jnp.where(x.field == 0, 0, moved), dtype)
    digits = []
    for index in range(count - 1, 0, -1):
        digits.append(nearest_integer(rest * 2.0 ** (-bits * index)).astype(jnp.int32))
        rest -= digits[-1].astype(dtype) * 2.0 ** (bits * index)
    return [nearest_integer(rest).astype(jnp.int32), *reversed(digits)]


def rounded_word(values: Array, scale: Array) -> Array:
    """The same integer as one INT64, for floats of up to 32 bits and a magnitude under 2**51. It uses float64."""
    power = lax.bitcast_convert_type((scale.astype(jnp.int64) + 1023) << 52, jnp.float64)
    return nearest_integer(_as_float32_holds(values.astype(jnp.float32)).astype(jnp.float64) * power)


def _integer_digits(x: Decomposed, scale: Array, count: int, bits: int) -> list[Array]:
    """The rounded digits, found without float64, which most GPUs are slow at. The magnitude is `head << zeros`."""
    place = x.exponent + scale - x.fraction_bits
    # Past this width the value is under a quarter, and rounds to zero whatever the width.
    width = jnp.minimum(jnp.maximum(-place, 0), x.fraction_bits + 3).astype(x.significand.dtype)
    odd = (x.significand >> width) & 1
    head, zeros = (x.significand + (((jnp.ones_like(width) << width) - 1 + odd) >> 1)) >> width, jnp.maximum(place, 0)
    positions = (jnp.minimum(zeros - index * bits, bits) for index in range(count))
    digits = (shift_right(shift_left(head, at), -at).astype(jnp.int32) & ((1 << bits) - 1) for at in positions)
    return [jnp.where(x.negative, -digit, digit) for digit in digits]


def narrow(values: Array, dtype: DTypeLike) -> Array:
    """Round to a type with fewer bits, and saturate as `rounding.nearest` can."""
    if values.dtype == dtype:
        return values
    if jnp.iscomplexobj(values):
        return lax.complex(*(narrow(part, real_type(dtype)) for part in real_parts(values)))
    info = jnp.finfo(dtype)
    largest = float(info.max)
    next_power = min(largest / (1 - unit_roundoff(dtype)), float(jnp.finfo(values.dtype).max))
    values = _as_float32_holds(values)
    return jnp.where(jnp.abs(values) <= next_power, jnp.clip(values, -largest, largest), values).astype(dtype)


def widen(values: Array, dtype: DTypeLike) -> Array:
    """Convert an operand to a type that holds it."""
    # Without the barrier, XLA on a GPU drops a caller's narrowing cast together with a widening one that follows it.
    values = lax.optimization_barrier(values)
    if jnp.issubdtype(values.dtype, jnp.inexact) and jnp.finfo(values.dtype).nexp == 8 < jnp.finfo(dtype).nexp:
        parts = [_as_float32_holds(part) for part in real_parts(values)]
        values = lax.complex(*parts) if len(parts) == 2 else parts[0]
    return values.astype(dtype)


def flushed(values: Array) -> Array:
    """Without its subnormal numbers."""
    return joined([jnp.where(fields(x).field != 0, x, jnp.zeros_like(x)) for x in real_parts(values)])


def _as_float32_holds(values: Array) -> Array:
    """Without what is subnormal in float32, which only some devices keep in a conversion."""
    return jnp.where(jnp.abs(values) < 2.0**-126, 0, values)
