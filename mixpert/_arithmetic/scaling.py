"""Scaling by powers of two, which loses no digit.

The powers are held as exponents and applied to the bits, so that no step on the way overflows or underflows.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .floats import integer_type
from .settings import unchecked

ZERO = -(1 << 20)
"""The exponent of zero."""


def unit_scale(size: Array) -> Array:
    """The power of two that brings each size into [1, 2), as far as the type's range allows. Zero gets 1."""
    size = lax.stop_gradient(size)
    info = jnp.finfo(size.dtype)
    bits = lax.bitcast_convert_type(jnp.minimum(size, 1 / info.smallest_normal), f"int{info.bits}")
    power = lax.bitcast_convert_type(bits >> info.nmant << info.nmant, size.dtype)
    return jnp.where(power > 0, 1 / power, 1)


def line_scales(x: Array, axis: int | None) -> Array:
    """The `unit_scale` of the largest magnitude along `axis`, shaped to multiply `x`."""
    return unit_scale(jnp.abs(x).max(axis, keepdims=True, initial=0))


def exponents(x: Array) -> Array:
    """`floor(log2 |x|)` as INT32, subnormal numbers included. A complex value has that of its larger part."""
    x = lax.stop_gradient(x)
    if jnp.iscomplexobj(x):
        return jnp.maximum(exponents(x.real), exponents(x.imag))
    found: Array = _split_bits(x)[2]
    return found


def top_exponents(exponents: Array, axis: int | None) -> Array:
    """Return the largest exponent along `axis`, which is kept with length 1. A line of zeros gets 0."""
    top = exponents.max(axis, keepdims=True, initial=ZERO)
    return jnp.where(top < ZERO // 2, 0, top)


@jax.custom_jvp
def shifted(x: Array, shift: Array) -> Array:
    """`x * 2**shift`, exactly, for a subnormal `x` too. Past the normal range it is Inf or zero."""
    return _by_parts(_shifted_real, x, shift)


@shifted.defjvp
def _shifted_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    with unchecked(primals[0].dtype):
        return shifted(*primals), times_power(tangents[0], primals[1])


def times_power(x: Array, shift: Array) -> Array:
    """Return `x * 2**shift` by products, which JAX can transpose and `widen` can follow. Three span the range."""
    info = jnp.finfo(x.dtype)
    for _ in range(3):
        step = jnp.clip(shift, info.minexp, -info.minexp)
        bits = (step + (1 - info.minexp)).astype(integer_type(info.dtype)) << info.nmant
        x, shift = x * lax.bitcast_convert_type(bits, info.dtype), shift - step
    return x


def _by_parts(function: Callable[[Array, Array], Array], x: Array, shift: Array) -> Array:
    return lax.complex(function(x.real, shift), function(x.imag, shift)) if jnp.iscomplexobj(x) else function(x, shift)


@functools.partial(jax.jit, inline=True)  # which traces it once
def _split_bits(x: Array) -> tuple[Array, Array, Array]:
    """The sign bit and the fraction, each in its place, and the exponent."""
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{info.bits}")
    magnitude = bits & ((1 << info.bits - 1) - 1)
    lacking = jnp.maximum(lax.clz(magnitude) - info.nexp, 0)  # the places by which a subnormal number falls short
    normal = magnitude << lacking
    exponent = ((normal >> info.nmant) - lacking).astype(jnp.int32) + (info.minexp - 1)
    return bits ^ magnitude, normal & ((1 << info.nmant) - 1), jnp.where(magnitude == 0, ZERO, exponent)


@functools.partial(jax.jit, inline=True)
def _shifted_real(x: Array, shift: Array) -> Array:
    info, (sign, fraction, exponent) = jnp.finfo(x.dtype), _split_bits(x)
    field = jnp.clip(exponent + shift - (info.minexp - 1), 0, 2 * info.maxexp - 1).astype(sign.dtype)
    is_normal = (field > 0) & (field < 2 * info.maxexp - 1)
    moved = lax.bitcast_convert_type(sign | field << info.nmant | jnp.where(is_normal, fraction, 0), x.dtype)
    return jnp.where((exponent == info.maxexp) | (exponent == ZERO), x, moved)
