"""The two passes over an operand that come before packing. Each finds maxima and integer sums, so its order is free."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import ABSENT, decompose, fields, holder, real_parts, shift_far_right, shift_right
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
    if found := backend.compiled_pass(
        "measure_and_clip" if clipped else "measure", operand, types if clipped else types[:4]
    ):
        return Measured(*found)

    [values] = operand.words
    inner = values.shape[inner_axis(operand.side)] * (2 if jnp.iscomplexobj(values) else 1)
    has_offsets, info = operand.offsets is not None, jnp.finfo(holder(values.dtype))
    first = backend.measure(operand.inputs(), functools.partial(_exponent_terms, inner, clipped, has_offsets))
    top, lift = _top_and_lift(first, info)
    clip = {}
    if clipped:
        exponents = first["fields"] - (info.maxexp - 1 + lift) * first["nonzeros"].astype(first["fields"].dtype)
        clip = {"clip_depth": _clip_depth(exponents, first["nonzeros"], inner)}
    second = backend.measure(operand.inputs(top, lift, *clip.values()), functools.partial(_size_terms, inner))
    return Measured(top, first["nonzeros"], -second.pop("negated total"), **clip, **second)


@without_inner_jit
def scales_of(configs: Sequence[Config], problem: Problem, lines: Lines, side: Side) -> Array:
    scales = scheme_of(configs[0]).scales(configs, problem.real_inner, lines, side)
    return jnp.where(lines.finite, jnp.where(lines.top == ABSENT, 0, scales), POISONED)


def summable(terms: Sequence[Array], count: int, bits: int) -> Array:
    """Their sum, in a type that holds `count` terms within `2**bits`."""
    return functools.reduce(lax.add, (x.astype(jnp.int32 if count << bits < 2**31 else jnp.int64) for x in terms))


def _exponent_terms(inner: int, clipped: bool, has_offsets: bool, values: Array, offsets: Array) -> Terms:
    """In `shifted`, a subnormal value stands as the smallest normal one."""
    parts = list(map(fields, real_parts(values)))
    counted = [jnp.where(offsets != ABSENT, x.is_nonzero, 0) for x in parts]
    maxima = {"largest": functools.reduce(lax.max, (x.magnitude for x in parts))}
    sums = {"nonzeros": summable(counted, inner, 0)}
    if has_offsets:
        sizes = (jnp.maximum(_leading(x.magnitude, x.fraction_bits), 1 << _LEADING_BITS) for x in parts)
        shifts = (jnp.where(counts != 0, offsets, ABSENT) << _LEADING_BITS for counts in counted)
        maxima["shifted"] = functools.reduce(lax.max, map(lax.add, sizes, shifts))
    if clipped:
        shifted = [jnp.where(offsets != ABSENT, x.field, 0) + n * offsets for x, n in zip(parts, counted, strict=True)]
        sums["fields"] = summable(shifted, inner, 17)
    return Terms(maxima, sums)


def _leading(bits: Array, fraction_bits: int) -> Array:
    return (bits >> (fraction_bits - _LEADING_BITS)).astype(jnp.int32)


@without_inner_jit
def _top_and_lift(first: dict[str, Array], info: Any) -> tuple[Array, Array]:
    """The *lift* is the left shift that gives the line's largest significand its leading bit, so mostly 0."""
    value = lax.bitcast_convert_type(first["largest"], info.dtype)
    largest, bias = decompose(value), info.maxexp - 1
    top = largest.exponent + ((_leading(largest.significand, info.nmant) + 1) >> _LEADING_BITS)
    if "shifted" in first:
        top = ((first["shifted"] + 1) >> _LEADING_BITS) + (1 - bias) + jnp.minimum(top - (info.minexp + 1), 0)
    top = jnp.where(first["nonzeros"] == 0, ABSENT, top)
    top = jnp.where(fields(value).field == 2 * bias + 1, NON_FINITE, top)
    return top, jnp.maximum(-bias - largest.exponent, 0)


def _clip_depth(exponents: Array, count: Array, inner: int) -> Array:
    """Any clip gives a true bound. Heavy tails do best about 1.7 binades above the mean exponent.

    A line with zeros is uneven already, so its clip is lower by the share of zeros.
    """
    sixteenths = (count.astype(jnp.int64) * (2**36 // inner) >> 32).astype(exponents.dtype) + 11
    count = jnp.maximum(count, 1).astype(exponents.dtype)
    return lax.div(-16 * exponents - sixteenths * count, count).astype(jnp.int32)


def _size_terms(inner: int, values: Array, offsets: Array, top: Array, lift: Array, *depths: Array) -> Terms:
    """The sums of a line with Inf or NaN mean nothing."""
    negated, clipped = [], []
    for x in map(fields, real_parts(values)):
        significand = jnp.where(offsets != ABSENT, x.significand << lift.astype(x.bits.dtype), 0)
        places, exponent = lift + (x.fraction_bits + x.bias), x.field + offsets
        # Shifting the negated significand rounds its magnitude up.
        negated.append(shift_far_right(-significand, top + (places - NORM_BITS) - exponent).astype(jnp.int32))
        for depth in depths:
            # A shift that is cut short only rounds down. The limit runs from 2**_CLIP_BITS down to just over half.
            scaled = shift_right(significand, places + clip_unit(depth) - exponent)
            clipped.append(jnp.minimum(scaled, (32 - (depth & 15)) << (_CLIP_BITS - 5)).astype(jnp.int32))
    sums = {
        "squares": functools.reduce(lax.add, (x.astype(jnp.int64) * x.astype(jnp.int64) for x in negated)),
        "negated total": summable(negated, inner, NORM_BITS),
    }
    if clipped:
        size = functools.reduce(lax.max, clipped)  # the larger part of a complex value is at most its modulus
        sums["clipped_total"] = summable([size], inner, _CLIP_BITS)
        sums["clipped_squares"] = summable([size * size], inner, 2 * _CLIP_BITS)
    return Terms(sums=sums)
