"""The pass that finds, for each line, the bits that its values span."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.exact import unpacked
from .._arithmetic.floats import ABSENT, bit_length, real_parts
from .._arithmetic.levels import ZERO
from .._engines.backends.interface import Backend, Terms
from .._engines.operand import Operand
from .._engines.schemes.common import NON_FINITE, POISONED


class Span(NamedTuple):
    """Fields are (batch, lines)."""

    top: Array  # magnitudes are under 2**top. It is ABSENT for zeros, or NON_FINITE
    scale: Array  # the least that makes every value an integer
    may_overlap: Array | None = None  # from a compiled pass alone. It is 0 where `normalized` changes no word

    @property
    def has_digits(self) -> Array:
        return (self.top != ABSENT) & (self.top != NON_FINITE)

    @property
    def lengths(self) -> Array:
        """The bits in each line's longest integer."""
        return jnp.where(self.has_digits, self.top + self.scale, ABSENT)

    def largest(self, per_line: Array) -> Array:
        return jnp.where(self.has_digits, per_line, ZERO).max()

    def applied_to(self, operand: Operand) -> Operand:
        blank = jnp.where(self.top == NON_FINITE, POISONED, 0)
        return operand.scaled_by(jnp.where(self.has_digits, self.scale, blank))


def span(backend: Backend, operand: Operand, kept_bits: int | None) -> Span:
    """With `kept_bits`, a value's bits that far under its own top do not count."""
    if fields := backend.compiled_pass("span", operand, [jnp.int32] * 3, kept_bits=kept_bits or 0):
        return Span(*fields)

    def terms(*arguments: Array) -> Terms:
        tops, scales = [], []
        for x in map(unpacked, arguments[:-1]):
            counts = x.significand != 0
            tops.append(jnp.where(x.is_finite, jnp.where(counts, x.top, ABSENT), NON_FINITE))
            lowest = x.place + bit_length(x.significand & -x.significand) - 1
            scales.append(jnp.where(counts, -lowest, ABSENT))
        top, scale = functools.reduce(lax.max, tops), functools.reduce(lax.max, scales)
        return Terms({"top": top, "scale": jnp.minimum(scale, (kept_bits or -ABSENT) - top)})

    parts = [x for word in operand.words for x in real_parts(word)]
    return Span(**backend.measure(operand.inputs().with_arrays(parts), terms))
