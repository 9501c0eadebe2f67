"""Refinement of `r + t x = f`, `t^H r = g` for a tall t, to the last word.

With g = 0, x is the least-squares solution of `t x = f`. With f = 0, r is the shortest solution of `t^H r = g`. A
square system is the second equation alone.

The unknowns are held in twice their words, so that an unknown far smaller than the rest gets all its digits.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mixpert import MultiWord, wide

from ..._products import Products, native
from ..._scaling import exponents, shifted, top_exponents
from .._refine import ratio
from .arithmetic import U, adjoint, each_word, exact_product, first, from_words, random_signs
from .preconditioner import Preconditioned

_FEWEST_TOGETHER = 64  # right sides in one product
_FLUSHED = 2.0**-1000  # covers what scaling and the steps lose to underflow
_STALL = 0.75  # a step that is more than this share of both of the two before has stalled


class Solution(NamedTuple):
    z: MultiWord  # r above x, or r alone for a square t
    residual: Array  # of z
    doubt: Array  # an estimate of each entry's error
    iterations: Array


class _Iterate(NamedTuple):
    z: MultiWord
    low: MultiWord  # what z leaves of the unknowns
    change: MultiWord  # to be made next
    residual: Array
    doubt: Array
    steps: tuple[Array, Array]  # for each column, the sizes of the last two
    is_active: Array  # for each column
    taken: Array


def share_of_answer(errors: Array, z: MultiWord, shifts: Array, is_answer: Array) -> Array:
    """For each column, the largest error over the largest entry of the answer, which is `z * 2**shifts`."""
    errors, answer = (jnp.where(is_answer, jnp.abs(x), 0) for x in (errors, first(z)))
    shifts = shifts - top_exponents(exponents(answer) + shifts, 0)
    return ratio(shifted(errors, shifts).max(0), shifted(answer, shifts).max(0))


def refined(
    products: Products,
    t: MultiWord,
    factors: Preconditioned,
    sides: MultiWord,
    eps: float,
    shifts: Array,
    is_answer: Array,
    is_worth_it: Array,
) -> Solution:
    """`sides` is f above g, or g alone for a square t. Its largest entry in each column is near 1, or zero."""
    rows, is_square, count = len(t), len(sides) == len(t), len(t.words)
    exact = functools.partial(exact_product, products)
    floor = _FLUSHED * first(sides).any(0)

    def residuals(z: MultiWord, low: MultiWord) -> tuple[MultiWord, MultiWord]:
        """That of z, and what `low` adds to it."""
        if is_square:
            return _residuals(products, [(sides, None)], adjoint(t), z, low)
        upper = _residuals(products, [(sides[:rows], None), (-z[:rows], -low[:rows])], t, z[rows:], low[rows:])
        lower = _residuals(products, [(sides[rows:], None)], adjoint(t), z[:rows], low[:rows])
        return wide.concat([upper[0], lower[0]]), wide.concat([upper[1], lower[1]])

    def correction(rest: MultiWord, noise: Array) -> tuple[MultiWord, Array, Array]:
        """The change in z, the size of its own error given that of `rest`, and its size beside y."""
        split = 0 if is_square else rows
        f, g = first(rest)[:split], first(factors.times_adjoint_levels(exact, rest[split:]))
        dr, dy = _solved(factors, f, g)
        noise_f, noise_g = _rounding(factors, f, dr, dy)
        noise = (noise * random_signs(len(noise))).astype(t.dtype)
        noise_g += factors.times_adjoint_levels(native, noise[split:])
        doubt_r, doubt_y = _solved(factors, noise_f + noise[:split], noise_g)
        if is_square:
            return from_words(count, dr), jnp.abs(doubt_r), jnp.abs(dr).max(0)
        dx = factors.times_levels(exact, from_words(count, dy))
        doubt = jnp.abs(jnp.vstack([doubt_r, factors.times_levels(native, doubt_y)]))
        return wide.concat([dr, dx]), doubt, jnp.abs(dr).max(0) + jnp.abs(native(factors.r, dy)).max(0)

    def step(last: _Iterate) -> _Iterate:
        moved = last.low + wide.where(last.is_active, last.change, 0)
        z = last.z + moved
        low = (last.z - z) + moved
        own, added = residuals(z, low)
        change, doubt, size = correction(own + added, U**count * (jnp.abs(first(own)) + jnp.abs(first(added))) + floor)
        doubt += 2 * jnp.abs(first(change))
        # A column stays stalled. Among many, rounding alone would always shrink some column's step.
        is_active = last.is_active & (size < _STALL * jnp.maximum(*last.steps))
        is_active &= ~(share_of_answer(doubt, z, shifts, is_answer) <= eps)
        return _Iterate(z, low, change, first(own), doubt, (last.steps[1], size), is_active, last.taken + 1)

    zeros, unknown = each_word(jnp.zeros_like, sides), jnp.full(sides.shape[1], jnp.inf)
    # Starting from r = f finds an x that is exactly zero at once.
    guess = zeros if is_square else wide.where(jnp.arange(len(sides))[:, None] < rows, sides, 0)
    is_active = jnp.full(sides.shape[1], is_worth_it)
    start = _Iterate(
        guess, zeros, zeros, first(sides), jnp.abs(first(sides)), (unknown, unknown), is_active, jnp.int32(0)
    )
    last = lax.while_loop(lambda last: last.is_active.any(), step, start)
    return Solution(last.z, last.residual, last.doubt + jnp.abs(first(last.low)), last.taken - 1)


def _solved(factors: Preconditioned, f: Array, g: Array) -> tuple[Array, Array]:
    """The system with y in place of t, in floats. A square one has no rows of f, and gets none of x."""
    h = factors.invert_r_adjoint(g)
    if not len(f):
        return native(factors.q, h), f
    inside = native(factors.q.conj().T, f) - h
    return f - native(factors.q, inside), factors.invert_r(inside)


def _rounding(factors: Preconditioned, f: Array, r: Array, x: Array) -> tuple[Array, Array]:
    """Changes in f and g that stand for the rounding in `_solved`. Where the factors have zeros, they leave those."""
    q, triangle = jnp.abs(factors.q), jnp.abs(factors.r)
    of_g = U * random_signs(len(triangle)) * native(triangle.T, native(q.T, jnp.abs(r)))
    if not len(f):
        return f, of_g.astype(f.dtype)
    of_f = U * random_signs(len(f)) * (jnp.abs(f) + native(q, native(triangle, jnp.abs(x))))
    return of_f.astype(f.dtype), of_g.astype(f.dtype)


def _residuals(
    products: Products, terms: Sequence[tuple[MultiWord, MultiWord | None]], a: MultiWord, x: MultiWord, low: MultiWord
) -> tuple[MultiWord, MultiWord]:
    """The sum of the terms' first parts minus `a @ x`, and that of their second parts minus `a @ low`, rounded once.

    A term enters the product as more columns of `a`, so many right sides go in groups.
    """
    columns = x.shape[1]
    groups = -(-columns // max(a.shape[1], _FEWEST_TOGETHER))
    width = -(-columns // groups)

    def grouped(word: Array) -> Array:
        return jnp.pad(word, ((0, 0), (0, groups * width - columns))).reshape(len(word), groups, width).swapaxes(0, 1)

    def of_group(group: tuple[Sequence[tuple[MultiWord, MultiWord | None]], MultiWord, MultiWord]) -> MultiWord:
        parts = [(part, side) for term in group[0] for side, part in enumerate(term) if part is not None]
        ones = [jnp.eye(width, 2 * width, side * width) for _, side in parts]
        right = wide.concat([-wide.concat(group[1:], axis=1), *ones])
        return exact_product(products, wide.concat([a, *(part for part, _ in parts)], axis=1), right)

    found = lax.map(of_group, jax.tree.map(grouped, (terms, x, low))).reshape(groups, len(a), 2, width)
    own, added = found.transpose(2, 1, 0, 3).reshape(2, len(a), groups * width)[..., :columns]
    return own, added
