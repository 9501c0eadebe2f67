"""Floats as integers: taken apart by their bits, scaled by powers of two, and put together again.

Float32 needs only 32-bit integers here. Shift amounts are always clamped, since a GPU leaves wider shifts undefined.
Subnormal numbers count everywhere. A CPU would take one for zero, so none goes through float arithmetic as it is.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

ABSENT = -(1 << 14)
"""An exponent, or an offset to one, far below any real one. It stands for zero."""


class Fields(NamedTuple):
    """A float's raw bits, for the passes in which every instruction counts. A 16-bit float first becomes float32."""

    bits: Array
    fraction_bits: int
    bias: int

    @property
    def magnitude(self) -> Array:
        """The bits without the sign, whose order is that of the absolute values."""
        return self.bits & int(np.iinfo(self.bits.dtype).max)

    @property
    def sign(self) -> Array:
        return self.bits & int(np.iinfo(self.bits.dtype).min)

    @property
    def field(self) -> Array:
        """INT32: the exponent plus `bias`. It is 0 for zero and subnormals, and 2 * bias + 1 for Inf and NaN."""
        return (self.magnitude >> self.fraction_bits).astype(jnp.int32)

    @property
    def fraction(self) -> Array:
        return self.bits & ((1 << self.fraction_bits) - 1)

    @property
    def significand(self) -> Array:
        """The integer m for which a finite magnitude is `m * 2**(field - bias - fraction_bits)`.

        A subnormal number has the field 0, so its m is twice its fraction.
        """
        return self.fraction + jnp.minimum(self.magnitude, 1 << self.fraction_bits)

    @property
    def is_nonzero(self) -> Array:
        """INT32: 0 for a zero, else 1. A CPU's compiler would turn a plain test of the bits into one of floats."""
        word = np.iinfo(self.bits.dtype)
        wrapped: Array = self.magnitude - (self.magnitude >> self.fraction_bits) + word.max
        return -(wrapped >> (word.bits - 1)).astype(jnp.int32)


class Decomposed(NamedTuple):
    """`(-1)**negative * significand * 2**(exponent - fraction_bits)`. Inf and NaN count as zero."""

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


def holder(dtype: DTypeLike) -> np.dtype[Any]:
    """Return the type in which `dtype` travels: itself, or under 32 bits float32, which every kernel can handle."""
    return np.dtype(dtype if np.dtype(dtype).itemsize >= 4 else np.float32)


def to_holder(values: Array) -> Array:
    if values.dtype != jnp.bfloat16:  # whose subnormal numbers are float32's
        return values.astype(holder(values.dtype))
    return lax.bitcast_convert_type(lax.bitcast_convert_type(values, jnp.int16).astype(jnp.int32) << 16, jnp.float32)


def from_holder(values: Array, dtype: DTypeLike) -> Array:
    if np.dtype(dtype) != jnp.bfloat16 or values.dtype == dtype:
        return values.astype(dtype)
    return lax.bitcast_convert_type((lax.bitcast_convert_type(values, jnp.int32) >> 16).astype(jnp.int16), dtype)


def fields(values: Array) -> Fields:
    info = jnp.finfo(holder(values.dtype))
    return Fields(lax.bitcast_convert_type(to_holder(values), integer_type(info.dtype)), info.nmant, info.maxexp - 1)


def decompose(values: Array) -> Decomposed:
    x = fields(values)
    significand = jnp.where(x.field != 2 * x.bias + 1, x.significand, 0)
    zeros = x.fraction_bits + 1 - bit_length(significand)
    return Decomposed(x.bits < 0, significand << zeros.astype(x.bits.dtype), x.field - x.bias - zeros, x.fraction_bits)


def holds_tiny(arrays: Sequence[Array], exponent: int | None = None) -> Array:
    """Mark where some array has a part that is not zero but under `2**exponent`, or by default subnormal."""
    parts = [fields(part) for x in arrays for part in real_parts(x)]
    unsigned = np.dtype(f"u{parts[0].bits.dtype.itemsize}")
    limit = (1 if exponent is None else exponent + parts[0].bias) << parts[0].fraction_bits
    # Doubling drops the sign. Negating leaves a zero the least, and makes the smallest of the others the largest.
    negated = functools.reduce(lax.max, ((x.bits * -2).astype(unsigned) for x in parts))
    return jnp.greater(negated, ~unsigned.type(2 * limit - 1))


def raised(values: Array) -> tuple[Array, Array]:
    """Return real values with the subnormal ones divided by eps, to make them normal, and the factors to undo that."""
    x, eps = fields(values), jnp.finfo(holder(values.dtype)).eps
    lead = jnp.where(x.field == 0, x.bits.dtype.type((x.fraction_bits + 1) << x.fraction_bits), 0)
    with_lead, alone = (lax.bitcast_convert_type(own | lead, eps.dtype) for own in (x.bits, x.sign))
    return with_lead - alone, jnp.where(x.field == 0, eps, 1)


def shift_right(x: Array, amount: Array) -> Array:
    """Shift by `amount` clamped to the width. A negative amount does nothing."""
    return x >> _clamped(amount, x)


def shift_left(x: Array, amount: Array) -> Array:
    return x << _clamped(amount, x)


def shift_far_right(x: Array, amount: Array) -> Array:
    """Shift like `shift_right`, with one instruction fewer, but count a negative amount as the width."""
    return x >> jnp.minimum(amount.astype(jnp.uint32), 8 * x.dtype.itemsize - 1).astype(x.dtype)


def _clamped(amount: Array, x: Array) -> Array:
    return jnp.minimum(jnp.maximum(amount, 0), 8 * x.dtype.itemsize - 1).astype(x.dtype)


def bit_length(x: Array) -> Array:
    """The count of bits in a non-negative integer, as INT32."""
    return 8 * x.dtype.itemsize - lax.clz(x).astype(jnp.int32)


def lowest_set_bit(x: Decomposed) -> Array:
    """The exponent of a nonzero value's lowest set bit."""
    lowest_bit = lax.bitcast_convert_type((x.significand & -x.significand).astype(jnp.float32), jnp.int32)
    return x.exponent + (lowest_bit >> 23) - (127 + x.fraction_bits)


def nearest_integer(x: Array) -> Array:
    """Round to an integer, ties to even, for a float32 within 2**22 or a float64 within 2**51.

    Adding 1.5 * 2**23, or 1.5 * 2**52, leaves that integer in the low bits.
    """
    shifter, word = 1.5 * 2 ** int(jnp.finfo(x.dtype).nmant), integer_type(x.dtype)
    return lax.bitcast_convert_type(x + shifter, word) - int(np.array(shifter, x.dtype).view(word))


def rounded_digits(values: Array, scale: Array, count: int, bits: int) -> list[Array]:
    """The integer nearest `values * 2**scale`, as signed INT32 digits in base `2**bits`, the lightest first.

    Ties go to even. Its magnitude must be under `2**(count * bits)`, and then no digit's is over `2**bits`.
    """
    if values.dtype.itemsize == 8:
        return _integer_digits(fields(values), scale, count, bits)
    return digits_by_floats(values, scale, count, bits)


def digits_by_floats(values: Array, scale: Array, count: int, bits: int) -> list[Array]:
    """Return `rounded_digits` by float arithmetic, in half the instructions of `_integer_digits`.

    Each step is exact, fused or not, and an underflow is far under 1/2.
    """
    x, dtype = fields(values), holder(values.dtype)
    places, last_field = x.fraction_bits, 2 * x.bias + 1
    field = x.bits & last_field << places
    significand = lax.bitcast_convert_type(x.fraction | (x.bias + places) << places, dtype)
    significand = jnp.where(field == 0, 2 * significand - 2.0 ** (places + 1), significand)
    # This adds a zero that LLVM sees and XLA does not. XLA would launch a kernel for steps on the scales alone.
    scale = scale + (field & x.sign).astype(jnp.int32)
    # The upper limit is only for a zero, beside which the scale may be of any size.
    shift = jnp.minimum(jnp.maximum(scale - places, -last_field), last_field - 1).astype(field.dtype) << places
    rest = significand * lax.bitcast_convert_type(jnp.maximum(field + shift, 0) | x.sign, dtype)
    digits = []
    for index in range(count - 1, 0, -1):
        digits.append(nearest_integer(rest * 2.0 ** (-bits * index)).astype(jnp.int32))
        rest -= digits[-1].astype(dtype) * 2.0 ** (bits * index)
    return [nearest_integer(rest).astype(jnp.int32), *reversed(digits)]


def rounded_word(values: Array, scale: Array) -> Array:
    """Return the INT64 nearest `values * 2**scale`, which must be under 2**51 in magnitude.

    The values have up to 32 bits, and the arithmetic is in float64.
    """
    power = lax.bitcast_convert_type((scale.astype(jnp.int64) + 1023) << 52, jnp.float64)
    return nearest_integer(cast_exactly(values, jnp.float64) * power)


def _integer_digits(x: Fields, scale: Array, count: int, bits: int) -> list[Array]:
    """Return `rounded_digits` without float64, which most GPUs are slow at. The magnitude is `head << zeros`."""
    significand, place = x.significand, x.field + scale - (x.bias + x.fraction_bits)
    # Past this width the value is under a quarter, and rounds to zero whatever the width.
    width = jnp.minimum(jnp.maximum(-place, 0), x.fraction_bits + 3).astype(significand.dtype)
    odd = (significand >> width) & 1
    head, zeros = (significand + (((jnp.ones_like(width) << width) - 1 + odd) >> 1)) >> width, jnp.maximum(place, 0)
    positions = (jnp.minimum(zeros - index * bits, bits) for index in range(count))
    digits = (shift_right(shift_left(head, at), -at).astype(jnp.int32) & ((1 << bits) - 1) for at in positions)
    return [jnp.where(x.bits < 0, -digit, digit) for digit in digits]


def narrow(values: Array, dtype: DTypeLike) -> Array:
    """Round to a type with fewer bits, and saturate as `nearest_float` can. Values under 2**-126 become zero."""
    if values.dtype == dtype:
        return values
    if jnp.iscomplexobj(values):
        return lax.complex(*(narrow(part, real_type(dtype)) for part in real_parts(values)))
    info = jnp.finfo(dtype)
    largest = float(info.max)
    next_power = min(largest / (1 - unit_roundoff(dtype)), float(jnp.finfo(values.dtype).max))
    values = jnp.where(jnp.abs(values) < 2.0**-126, 0, values)  # only some devices keep these in a conversion
    return jnp.where(jnp.abs(values) <= next_power, jnp.clip(values, -largest, largest), values).astype(dtype)


def promoted(values: Array, dtype: DTypeLike) -> Array:
    """Convert an operand to a type that holds it, keeping any rounding that the caller has done."""
    # Without the barrier, XLA on a GPU drops a caller's narrowing cast together with a widening one that follows it.
    return cast_exactly(lax.optimization_barrier(values), dtype)


def cast_exactly(values: Array, dtype: DTypeLike) -> Array:
    """Convert to a type that holds the values, subnormal ones included. A zero may lose its sign."""
    if values.dtype == dtype or not jnp.issubdtype(values.dtype, jnp.inexact):
        return values.astype(dtype)
    parts = [to_holder(x) for x in real_parts(values)]
    if jnp.finfo(values.dtype).nexp == 8 < jnp.finfo(dtype).nexp:
        parts = [x.astype(jnp.float64) * factor.astype(jnp.float64) for x, factor in map(raised, parts)]
    return joined(parts).astype(dtype)
