"""Bounds as fixed-point logarithms, so that a proof needs only integers and comes out the same on every device.

The *level* of x is an INT32 near `4096 * log2(x)`, on the side of it that each function states.
"""

from dataclasses import dataclass
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

FRACTION_BITS = 12
BINADE = 1 << FRACTION_BITS
ZERO = -(1 << 27)
"""The level of zero: far below the product of any few real quantities, yet a few such still add without overflow."""

LOG_OVERSHOOT = 3
"""`log2_above` is too high by less than this many levels."""

Constant: TypeAlias = float | NDArray[np.float64]


def level_above(x: Constant) -> NDArray[np.int32]:
    """Return a constant's level, rounded up.

    The 1e-3 moves a power of two off the boundary between two levels, where logarithms could differ.
    """
    with np.errstate(divide="ignore"):
        return np.asarray(np.maximum(np.ceil(np.log2(x) * BINADE + 1e-3), ZERO), np.int32)


def level_below(x: Constant) -> NDArray[np.int32]:
    return np.asarray(np.floor(np.log2(x) * BINADE - 1e-3), np.int32)


def value_at(level: int) -> float:
    return float(2.0 ** (level / BINADE))


# Tables compile quicker than polynomials. Each entry holds for all that is rounded down to its index.
_INDEX = np.arange(BINADE, dtype=np.int32)
_SUM_SHIFT = 4
_LOG_CORRECTION = level_above((1 + (_INDEX + 1) / BINADE) * (1 + 2.0**-18)) - _INDEX  # with room for a rounding or two
_EXP_FRACTION = np.ceil((np.exp2(_INDEX / BINADE) - 1) * 2**16 + 1e-3).astype(np.int32) << 7
_SUM_EXCESS = level_above(1 + np.exp2(-(_INDEX << _SUM_SHIFT) / BINADE))


def _look_up(table: NDArray[np.int32], index: Array) -> Array:
    numbers = lax.GatherDimensionNumbers(offset_dims=(), collapsed_slice_dims=(0,), start_index_map=(0,))
    return lax.gather(table, lax.expand_dims(index, [-1]), numbers, (1,), mode="promise_in_bounds")


def _linear(x: Array) -> Array:
    """Interpolate the level from a float's bits: `2**e * (1 + f)` gives `e + f` binades, rounded down.

    Zero counts as 2**-bias.
    """
    x = x if x.dtype == jnp.float64 else x.astype(jnp.float32)
    info = jnp.finfo(x.dtype)
    bits = lax.bitcast_convert_type(x, f"int{info.bits}")
    return (bits >> (info.nmant - FRACTION_BITS)).astype(jnp.int32) - (info.maxexp - 1) * BINADE


def log2_above(x: Array) -> Array:
    """A level no lower than that of `x`, a non-negative integer or float."""
    linear = _linear(x)
    return linear + _look_up(_LOG_CORRECTION, linear & (BINADE - 1))


def log2_below(x: Array) -> Array:
    """A level no higher than that of `x`, an integer above zero or a positive normal float."""
    return log2_above(x) - LOG_OVERSHOOT


def rough_log2_below(x: Array) -> Array:
    """Return a level up to 6% below `x`, with no table, so that a kernel can run it. Zero and subnormals give ZERO."""
    linear = _linear(x)
    smallest = -1022 if x.dtype == jnp.float64 else -126
    return jnp.where(linear >= smallest * BINADE, linear - 1, ZERO)  # converting an integer may have rounded it up


def root_above(level: Array) -> Array:
    """A level no lower than that of the square root."""
    return (level + 1) >> 1


def exp2_above(level: Array) -> Array:
    """A float32 no smaller than the value at `level`, which must lie in its normal range."""
    exponent = ((level >> FRACTION_BITS) + 127) << 23
    return lax.bitcast_convert_type(exponent + _look_up(_EXP_FRACTION, level & (BINADE - 1)), jnp.float32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Upper:
    """An upper bound on non-negative numbers. Its sums and products round up.

    It takes constants on either side of an operator, so a formula can be written once for these and for NumPy floats.
    """

    level: Array

    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    def __mul__(self, other: "Upper | Constant") -> "Upper":
        return Upper(jnp.maximum(self.level + _level(other), ZERO))

    def __add__(self, other: "Upper | Constant") -> "Upper":
        gap = jnp.minimum(jnp.abs(self.level - _level(other)) >> _SUM_SHIFT, BINADE - 1)
        return Upper(jnp.maximum(self.level, _level(other)) + _look_up(_SUM_EXCESS, gap))

    __rmul__ = __mul__
    __radd__ = __add__


def _level(x: Upper | Constant) -> Array | NDArray[np.int32]:
    return x.level if isinstance(x, Upper) else level_above(x)
