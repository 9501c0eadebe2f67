"""The careful way's lower bounds on `|a| |b|`, entry by entry.

An entry's *overlap* is `|a| |b| / (norm2(row) * norm2(column))`, held as a level. An entry is proven when the scheme's
error, which is relative to the same norms, is at most `tol` times its overlap.
"""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from .._arithmetic.floats import ABSENT, decompose, fields, real_parts, shift_right, unit_roundoff
from .._arithmetic.levels import BINADE, FRACTION_BITS, Upper, level_above, level_below, rough_log2_below
from .._engines.backends.interface import Backend, Recipe, fusion_barrier, without_inner_jit
from .._engines.int8.stages import multiply
from .._engines.operand import Inputs, Operand
from .._engines.schemes.common import POISONED, Lines

PROOF_PRODUCTS = 2

# Magnitudes are clipped at 4 to 8 times their line's mean. Clipping at the maximum would round a heavy-tailed line's
# ordinary values down to nothing.
_CLIP_OVER_MEAN = 4

# Overlaps are stored in 16 bits, by dropping this many. That spans 2**-512 to 2**512, and no error bound lies between
# zero and the lower end, so that end says nothing false.
_COARSE_BITS = 6
EXACT = 2**15 - 1
_UNKNOWN = -EXACT
_NEVER_PROVEN = _UNKNOWN - 1


def _coarse(level: Array) -> Array:
    return jnp.minimum(jnp.maximum(level >> _COARSE_BITS, _UNKNOWN), EXACT).astype(jnp.int16)


def level_of(overlaps: Array) -> Array:
    return overlaps << _COARSE_BITS


def needed(errors: Array, allowed: Array) -> Array:
    """The least stored overlap at which errors at these levels are within `allowed`."""
    return jnp.maximum(-((allowed - errors) >> _COARSE_BITS), _UNKNOWN)


def _magnitude_and_pattern(values: Array, offsets: Array, scale: Array, _norm: Array) -> list[Array]:
    x, shift = decompose(values), offsets + scale
    magnitude = jnp.minimum(shift_right(x.significand, x.fraction_bits - x.exponent - shift), 127)
    return [magnitude.astype(jnp.int8), ((x.significand != 0) & (shift > ABSENT // 2)).astype(jnp.int8)]


def _overlap(
    sums: Sequence[Array], row_scale: Array, row_norm: Array, column_scale: Array, column_norm: Array
) -> Array:
    magnitudes, terms = sums
    level = rough_log2_below(magnitudes) - (row_scale + column_scale) * BINADE - row_norm - column_norm
    return jnp.where(terms == 0, EXACT, _coarse(level))


_RECIPE = Recipe(_magnitude_and_pattern, _magnitude_and_pattern, (((0, 0),), ((1, 1),)), _overlap)


def by_magnitudes(backend: Backend, operands: Sequence[Operand], lines: Sequence[Lines]) -> Array:
    """Bound the overlaps by two INT8 products: of the magnitudes rounded down, and of 0/1 patterns.

    The second finds the entries that have no terms and so are exact. A line with Inf or NaN counts as empty.
    """

    def magnitudes(operand: Operand, lines: Lines) -> Inputs:
        mean = lines.norm1 - lines.nonzeros
        scale = jnp.maximum((level_below(127 / _CLIP_OVER_MEAN) - mean) >> FRACTION_BITS, 7 - lines.top)
        # The larger part of a complex value is at most its modulus.
        values, *imaginary = real_parts(operand.words[0])
        for part in imaginary:
            values = lax.bitcast_convert_type(jnp.maximum(fields(values).magnitude, fields(part).magnitude), part.dtype)
        scale = fusion_barrier(jnp.where(lines.usable, scale, POISONED))
        return operand.inputs(scale, lines.norm).with_arrays([values])

    return fusion_barrier(multiply(backend, _RECIPE, *map(magnitudes, operands, lines)))


@without_inner_jit
def raised_by_result(
    overlaps: Array, result: Array, dtype: DTypeLike, rows: Lines, columns: Lines, error: Array
) -> Array:
    """Wherever `result` is within the level `error` of `|a| |b|`, that is at least `|result| / (1 + error)`.

    It was rounded to `dtype`. Lines with Inf or NaN rebuild as NaN, and get an overlap that proves nothing.
    """
    size = functools.reduce(lax.max, map(lax.abs, real_parts(result)))
    discount = (Upper(error) + 1.0).level + level_above(1 / (1 - unit_roundoff(dtype)))
    level = rough_log2_below(size) - discount - rows.norm[:, :, None] - columns.norm[:, None, :]
    is_normal = (size >= float(jnp.finfo(dtype).smallest_normal)) & (size <= float(jnp.finfo(dtype).max))
    raised = jnp.where(is_normal, jnp.maximum(overlaps, _coarse(level)), overlaps)
    return fusion_barrier(jnp.where(jnp.isnan(size), _NEVER_PROVEN, raised))
