"""A float64 product in double-word arithmetic, off by one rounding and at most `COMPENSATED_ERROR * |a| |b|`.

Each entry carries its own exponent, so no term overflows and no low word underflows. Every product that decides the
high word is exact, so it does not matter whether the compiler fuses it with an addition.
"""

import functools

import jax.numpy as jnp
from jax import Array, lax

from ..._arithmetic.floats import ABSENT, decompose, raised, real_parts
from ..._arithmetic.words import two_sum

_TERMS_PER_STEP = 4
_LOW_BITS = 27

# A step rounds its low word 4 times per term. That word is at most 2**-23 of the step's terms plus 2**-49 of all the
# terms so far, and there are at most 2**29 steps. The rest is room for the two parts of a complex entry.
COMPENSATED_ERROR = 2.0**-67


def compensated_product(a: Array, b: Array) -> Array:
    if not jnp.iscomplexobj(a):
        return _real_product(a, b)
    real, imaginary = real_parts(b)
    stacked = jnp.concatenate(real_parts(a), 2)
    return lax.complex(
        *(_real_product(stacked, jnp.concatenate(x, 1)) for x in ((real, -imaginary), (imaginary, real)))
    )


def _power_of_two(exponent: Array) -> Array:
    """Zero below the normal range."""
    return lax.bitcast_convert_type(jnp.clip(exponent + 1023, 0, 2046).astype(jnp.int64) << 52, jnp.float64)


def _split(values: Array, is_new: Array) -> tuple[Array, Array, Array]:
    """`(high + low) * 2**exponent`, with 26 bits in `high`."""
    x = decompose(values)
    significand = jnp.where(is_new, x.significand, 0)
    high = significand >> _LOW_BITS << _LOW_BITS
    unit = jnp.where(x.negative, -(2.0**-52), 2.0**-52)
    return high * unit, (significand - high) * unit, jnp.where(significand == 0, ABSENT, x.exponent)


def _real_product(a: Array, b: Array) -> Array:
    inner = a.shape[2]
    width = min(_TERMS_PER_STEP, inner)

    def step(index: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        high, low, old_exponent = state
        is_new = jnp.arange(width) >= (index + 1) * width - inner  # the last slice is moved back to fit
        a_high, a_low, a_exponent = _split(lax.dynamic_slice_in_dim(a, index * width, width, 2), is_new)
        b_high, b_low, b_exponent = _split(lax.dynamic_slice_in_dim(b, index * width, width, 1), is_new[:, None])
        exponents = [a_exponent[:, :, k, None] + b_exponent[:, None, k] for k in range(width)]
        exponent = functools.reduce(jnp.maximum, exponents, old_exponent)
        shrink = _power_of_two(old_exponent - exponent)
        high, low = high * shrink, low * shrink
        for k in range(width):
            x, dx, y, dy = a_high[:, :, k, None], a_low[:, :, k, None], b_high[:, None, k], b_low[:, None, k]
            weight = _power_of_two(exponents[k] - exponent)
            high, error = two_sum(high, x * y * weight)
            low += error + (x * dy + dx * (y + dy)) * weight
        return *two_sum(high, low), exponent

    zeros = jnp.zeros((*a.shape[:2], b.shape[2]), jnp.float64)
    start = zeros, zeros, jnp.full(zeros.shape, 2 * ABSENT, jnp.int32)
    high, _, exponent = lax.fori_loop(0, -(-inner // width), step, start)
    finite = high * _power_of_two(exponent >> 1) * _power_of_two(exponent - (exponent >> 1))

    # With each finite value replaced by its sign, only the non-finite terms can make an entry non-finite.
    signs = [jnp.where(jnp.isfinite(x), jnp.sign(raised(x)[0]), x).astype(jnp.float32) for x in (a, b)]
    non_finite = jnp.matmul(*signs, precision=lax.Precision.HIGHEST)
    return jnp.where(jnp.isfinite(non_finite), finite, non_finite)
