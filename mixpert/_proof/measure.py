"""The two passes over an operand that come before packing. Each finds maxima and integer sums, so its order is free."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import ABSENT, exponent_bias, fields, real_parts, shift_far_right, shift_right
from .._arithmetic.levels import BINADE, log2_above, root_above
from .._engines.backends.interface import Backend, Terms, without_inner_jit
from .._engines.operand import Operand, Side, inner_axis
from .._engines.problem import Problem
from .._engines.schemes import Config, scheme_of
from .._engines.schemes.common import NON_FINITE, NORM_BITS, POISONED, Lines

_CLIP_BITS = 9
_LEADING_BITS = 6  # of a fraction. If all are set, the value may be over 127/128 of the next power of two


class Measured(NamedTuple):
    """Fields are (batch, lines)."""

    top: Array  # as in Lines
    nonzeros: Array  # how many real values are not zero
    total: Array  # of their magnitudes, each rounded up to a whole number of 2**(top - NORM_BITS)
    squares: Array  # of the same
    clip_depth: Array | None = None  # about `-16 * log2` of the size at which the angle bound clips magnitudes
    clipped_total: Array | None = None  # of those magnitudes, each rounded down to a whole number of 2**clip_unit
    clipped_squares: Array | None = None

    @without_inner_jit
    def lines(self) -> Lines:
        unit = (self.top - NORM_BITS) * BINADE
        norm, norm1 = root_above(log2_above(self.squares)) + unit, log2_above(self.total) + unit
        return Lines(self.top, norm, norm1, log2_above(self.nonzeros))


def clip_unit(clip_depth: Array) -> Array:
    return -_CLIP_BITS - (clip_depth >> 4)


# Both ways call this alike, so it is traced and compiled once.
@functools.partial(jax.jit, static_argnums=(0, 2))
def measure(backend: Backend, operand: Operand, clipped: bool) -> Measured:
    types = [jnp.int32 if name in ("top", "clip_depth") else jnp.int64 for name in Measured._fields]
    if found := backend.compiled_pass("measure", operand, types):
        return Measured(*found)

    [values] = operand.words
    inner = values.shape[inner_axis(operand.side)] * (2 if jnp.iscomplexobj(values) else 1)
    zero_offset = 0 if operand.offsets is None else ABSENT
    first = backend.measure(operand.inputs(), functools.partial(_exponent_terms, inner, clipped, zero_offset))
    bias, nonzeros = exponent_bias(values.dtype), first["nonzeros"]
    top = jnp.where(nonzeros == 0, ABSENT, ((first["top"] + 1) >> _LEADING_BITS) + (1 - bias))
    top = jnp.where(first["largest"] >> _LEADING_BITS == 2 * bias + 1, NON_FINITE, top)
    clip = {"clip_depth": _clip_depth(first["fields"], bias, nonzeros, inner)} if clipped else {}
    second = backend.measure(operand.inputs(top, *clip.values()), functools.partial(_size_terms, inner))
    return Measured(top, nonzeros, **clip, **second)


@without_inner_jit
def scales_of(configs: Sequence[Config], problem: Problem, lines: Lines, side: Side) -> Array:
    scales = scheme_of(configs[0]).scales(configs, problem.real_inner, lines, side)
    return jnp.where(lines.finite, jnp.where(lines.top == ABSENT, 0, scales), POISONED)


def summable(terms: Sequence[Array], count: int, bits: int) -> Array:
    """Their sum, in a type that holds `count` terms within `2**bits`."""
    return functools.reduce(lax.add, (x.astype(jnp.int32 if count << bits < 2**31 else jnp.int64) for x in terms))


def _exponent_terms(inner: int, clipped: bool, zero_offset: int, values: Array, offsets: Array) -> Terms:
    """`zero_offset` keeps a zero under every other value. Without offsets it is 0, which halves a kernel's work."""
    sizes, tops, counted, shifted_fields = [], [], [], []
    for x in map(fields, real_parts(values)):
        size = (x.bits >> (x.fraction_bits - _LEADING_BITS)).astype(jnp.int32) & ((2 * x.bias + 2 << _LEADING_BITS) - 1)
        field = jnp.where(offsets != ABSENT, size >> _LEADING_BITS, 0)
        sizes.append(size)
        counted.append((field + (2**12 - 1)) >> 12)  # 0 or 1
        tops.append(size + (jnp.where(field != 0, offsets, zero_offset) << _LEADING_BITS))
        shifted_fields.append(field + counted[-1] * offsets)
    sums = {"nonzeros": summable(counted, inner, 0)}
    sums |= {"fields": summable(shifted_fields, inner, 17)} if clipped else {}
    return Terms({"largest": functools.reduce(lax.max, sizes), "top": functools.reduce(lax.max, tops)}, sums)


def _clip_depth(total: Array, bias: int, count: Array, inner: int) -> Array:
    """Any clip gives a true bound. Heavy tails do best about 1.7 binades above the mean exponent.

    A line with zeros is uneven already, so its clip is lower by the share of zeros.
    """
    exponents = total - bias * count.astype(total.dtype)
    sixteenths = (count.astype(jnp.int64) * (2**36 // inner) >> 32).astype(exponents.dtype) + 11
    count = jnp.maximum(count, 1).astype(exponents.dtype)
    return lax.div(-16 * exponents - sixteenths * count, count).astype(jnp.int32)


def _size_terms(inner: int, values: Array, offsets: Array, top: Array, *depths: Array) -> Terms:
    """The sums of a line with Inf or NaN mean nothing."""
    sizes, clipped = [], []
    for x in map(fields, real_parts(values)):
        significand, exponent = jnp.where((x.field != 0) & (offsets != ABSENT), x.significand, 0), x.field + offsets
        places = x.fraction_bits + x.bias
        # Shifting the negated significand rounds its magnitude up.
        sizes.append(-shift_far_right(-significand, top + (places - NORM_BITS) - exponent).astype(jnp.int32))
        for depth in depths:
            # A shift that is cut short only rounds down. The limit runs from 2**_CLIP_BITS down to just over half.
            scaled = shift_right(significand, places + clip_unit(depth) - exponent)
            clipped.append(jnp.minimum(scaled, (32 - (depth & 15)) << (_CLIP_BITS - 5)).astype(jnp.int32))
    sums = {
        "squares": functools.reduce(lax.add, (x.astype(jnp.int64) * x.astype(jnp.int64) for x in sizes)),
        "total": summable(sizes, inner, NORM_BITS),
    }
    if clipped:
        size = functools.reduce(lax.max, clipped)  # the larger part of a complex value is at most its modulus
        sums["clipped_total"] = summable([size], inner, _CLIP_BITS)
        sums["clipped_squares"] = summable([size * size], inner, 2 * _CLIP_BITS)
    return Terms(sums=sums)
