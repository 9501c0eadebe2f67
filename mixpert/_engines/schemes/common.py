"""What the schemes share. Each rounds `line * 2**scale` to integers and multiplies those.

docs/bounds.md derives the errors, with the same names.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from numpy.typing import NDArray

from ..._arithmetic import long_integers
from ..._arithmetic.floats import ABSENT
from ..._arithmetic.levels import Upper

Bound: TypeAlias = Any
"""An `Upper` on the device, or NumPy floats for a worst case. The leading axis runs over configurations."""

NORM_BITS = 15
"""Norms are summed from magnitudes rounded up to this many bits, so that a square fits an INT32."""

NON_FINITE = 1 << 20

POISONED = -(1 << 20)
"""The scale of a line with an Inf or NaN. It packs as zeros and rebuilds as NaN."""


class Lines(NamedTuple):
    """The measured rows or columns of one operand. Fields are (batch, lines)."""

    top: Array  # every real magnitude is at most 127/128 * 2**top. It is ABSENT for zeros, or NON_FINITE
    norm: Array  # a level at or above that of the 2-norm
    norm1: Array  # likewise, of the real values' 1-norm
    nonzeros: Array  # likewise, of how many of those are nonzero

    @property
    def finite(self) -> Array:
        return self.top != NON_FINITE

    @property
    def usable(self) -> Array:
        """Whether the line needs a proof and has norms: zeros are exact, and Inf or NaN always falls back."""
        return self.finite & (self.top != ABSENT)


class Rounding(NamedTuple):
    """Upper bounds on one line and its rounding to integers. All but `sqrt_nonzeros` are in one unit, of any size."""

    step: Bound  # what the integer 1 stands for
    rounding_error: Bound  # the most that rounding moves a real value: half a step, or zero
    norm: Bound
    norm1: Bound  # the 1-norm of the real values, times sqrt(2) if they are the parts of complex ones
    sqrt_nonzeros: Bound  # the square root of the number of nonzero real values


def error_of_product(a: Rounding, b: Rounding) -> Bound:
    """Bound `a b - (a - da)(b - db) = da b + a db - da db`, by Cauchy-Schwarz or by Hölder, whichever gives less."""
    from_a = a.rounding_error * _smaller(a.sqrt_nonzeros * b.norm, b.norm1)
    from_b = b.rounding_error * _smaller(b.sqrt_nonzeros * a.norm, a.norm1)
    return a.rounding_error * a.sqrt_nonzeros * (b.rounding_error * b.sqrt_nonzeros) + (from_a + from_b)


def _smaller(x: Bound, y: Bound) -> Bound:
    return Upper(jnp.minimum(x.level, y.level)) if isinstance(x, Upper) else np.minimum(x, y)


def per_config(values: Sequence[float]) -> NDArray[np.float64]:
    """One constant per configuration, shaped to broadcast against (batch, lines)."""
    return np.array(values, np.float64).reshape(-1, 1, 1)


def unscale(digits: Sequence[Array], exponent: Array, dtype: DTypeLike, bits: int) -> Array:
    """The one rounding of an integer product, where `exponent` undoes the two lines' scales."""
    return jnp.where(exponent > -POISONED // 2, jnp.nan, long_integers.to_float(digits, exponent, dtype, bits))
