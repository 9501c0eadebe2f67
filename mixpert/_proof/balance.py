"""Scale column k of `a` and row k of `b` by opposite powers of two, which changes neither `a b` nor `|a| |b|`.

The floats are left alone, where this could underflow: the powers are offsets that packing adds to their exponents.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import ABSENT, decompose, lowest_set_bit, real_parts
from .._engines.backends.interface import Backend, Terms, fusion_barrier, maxima, without_inner_jit
from .._engines.operand import Operand, Side, line_axis
from .._engines.schemes.common import NON_FINITE
from .measure import measure, summable

# Offsets that span no more binades than this are noise: they cost even input more than they save.
_EVEN_SPAN = 3


class Balance(NamedTuple):
    offsets: Array  # (batch, inner), of the left operand
    row_tops: Array  # (batch, lines), before balancing
    column_tops: Array
    row_depth: Array  # (batch,): how many binades under its line's top the lowest set bit lies, after balancing
    column_depth: Array
    spread: Array  # (batch,): about how many binades lie between the largest terms and a typical entry's largest


class _Profile(NamedTuple):
    """For each k, over the nonzero values there of the finite lines, in binades from each line's top."""

    weight: Array  # the largest exponent. Measuring from the top keeps one large line from setting the offsets of all
    typical: Array  # the mean exponent
    depth: Array  # how far down the lowest set bit lies


def balance(
    backend: Backend, a: Array, b: Array, row_tops: Array | None = None, column_tops: Array | None = None
) -> Balance:
    """Make each k weigh about as much in one operand as in the other.

    Where one of them is all zero the other cannot matter, and the offset is ABSENT, which removes both.
    """
    row_tops, left = _profile(backend, a, "left", row_tops)
    column_tops, right = _profile(backend, b, "right", column_tops)
    offsets, largest = _unless_even(
        backend,
        (right.weight - left.weight) >> 1,
        (left.weight, right.weight),
        term=left.weight + right.weight,
        typical_term=jnp.maximum(left.weight + right.typical, left.typical + right.weight),
        row_depth=left.depth,
        column_depth=right.depth,
    )
    depths = largest["row_depth"] + largest["negated offset"], largest["column_depth"] + largest["offset"]
    return Balance(offsets, row_tops, column_tops, *depths, largest["term"] - largest["typical_term"])


def evening_offsets(backend: Backend, values: Array, side: Side) -> Array:
    """The offsets that balance one operand when the other is not known."""
    weight = _profile(backend, values, side)[1].weight
    return _unless_even(backend, -weight, (weight,))[0]


def opposite(offsets: Array) -> Array:
    return jnp.where(offsets == ABSENT, ABSENT, -offsets)


def _profile(backend: Backend, values: Array, side: Side, tops: Array | None = None) -> tuple[Array, _Profile]:
    """Return the lines' tops, which are measured unless they are given, and the operand's profile."""
    axis = line_axis(side)
    lines = values.shape[axis]

    def terms(values: Array, tops: Array) -> Terms:
        parts = list(map(decompose, real_parts(values)))
        exponent = functools.reduce(lax.max, (jnp.where(x.significand == 0, ABSENT, x.exponent) for x in parts))
        lowest = functools.reduce(lax.min, (jnp.where(x.significand == 0, -ABSENT, lowest_set_bit(x)) for x in parts))
        counts = (exponent != ABSENT) & (tops != NON_FINITE)
        weight, depth = (jnp.where(counts, x, ABSENT) for x in (exponent - tops, tops - lowest))
        sums = {"total": jnp.where(counts, exponent - tops, 0), "count": counts}
        return Terms({"weight": weight, "depth": depth}, {name: summable([x], lines, 12) for name, x in sums.items()})

    tops = measure(backend, backend.load(values, side), True).top if tops is None else tops
    across = Operand((values,), "right" if side == "left" else "left", jnp.where(tops == NON_FINITE, ABSENT, -tops))
    if fields := backend.compiled_pass("profile", across, [jnp.int32] * 3):
        return tops, _Profile(*fields)
    found = backend.reduce(terms, fusion_barrier([values, jnp.expand_dims(tops, 3 - axis)]), axis)
    typical = lax.div(found["total"], jnp.maximum(found["count"], 1)).astype(jnp.int32)
    return tops, _Profile(found["weight"], typical, found["depth"])


@without_inner_jit
def _unless_even(
    backend: Backend, offsets: Array, weights: Sequence[Array], **more: Array
) -> tuple[Array, dict[str, Array]]:
    """The offsets to use. Then, over the k that have weight, the largest of them, of their negatives and of `more`."""

    def only_with_weight(x: Array, weights: Sequence[Array]) -> Array:
        return jnp.where(functools.reduce(lax.min, weights) == ABSENT, ABSENT, x)

    terms = {"offset": offsets, "negated offset": -offsets, **more}
    largest = maxima(backend, {name: only_with_weight(x, weights) for name, x in terms.items()}, 1)
    is_uneven = largest["offset"] + largest["negated offset"] > _EVEN_SPAN
    largest |= {name: largest[name] * is_uneven for name in ("offset", "negated offset")}
    return only_with_weight(offsets * is_uneven[:, None], fusion_barrier(weights)), largest
