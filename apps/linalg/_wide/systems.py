"""Refinement of `r + t x = f`, `t^H r = g` for a tall t, to the last word.

With g = 0, x is the least-squares solution of `t x = f`. With f = 0, r is the shortest solution of `t^H r = g`. A
square system is the second equation alone.

The unknowns are held in twice their words, so that an unknown far smaller than the rest gets all its digits.
"""

import functools
from collections.abc import Callable, Sequence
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


class Goal(NamedTuple):
    """The caller's answer is `z * 2**shifts`, in the rows that `is_answer` marks."""

    eps: float
    shifts: Array
    is_answer: Array
    backward_error: Callable[[Array, Array, Array], Array]  # of each column, from the right sides, z and its residual
    has_tiny: Array | bool = False  # whether underflow in the data could hide an answer that seems to be zero

    def share_of_answer(self, errors: Array, z: MultiWord) -> Array:
        """For each column, the largest error over the largest entry of the answer."""
        errors, answer = (jnp.where(self.is_answer, jnp.abs(x), 0) for x in (errors, first(z)))
        shifts = self.shifts - top_exponents(exponents(answer) + self.shifts, 0)
        share = ratio(shifted(errors, shifts).max(0), shifted(answer, shifts).max(0))
        return jnp.where(answer.any(0), share, ratio(errors.max(0), answer.max(0)))


class Solution(NamedTuple):
    z: MultiWord  # r above x, or r alone for a square t
    error: Array  # backward, of each column
    doubt: Array  # an estimate of each entry's error
    iterations: Array


class _Iterate(NamedTuple):
    z: MultiWord
    low: MultiWord  # what z leaves of the unknowns
    change: MultiWord  # to be made next
    offset: Array  # in a fit, about the residual of z that `low` cancels
    error: Array
    doubt: Array
    steps: tuple[Array, Array]  # for each column, the sizes of the last two
    is_active: Array  # for each column
    taken: Array


def refined(
    products: Products,
    t: MultiWord,
    factors: Preconditioned,
    sides: MultiWord,
    goal: Goal,
    is_worth_it: Array,
) -> Solution:
    """`sides` is f above g, or g alone for a square t. Its largest entry in each column is near 1, or zero."""
    rows, is_square, count = len(t), len(sides) == len(t), len(t.words)
    exact = functools.partial(exact_product, products)
    inverse_sizes = jnp.abs(factors.invert_r(jnp.eye(t.shape[1], dtype=t.dtype)))

    def residuals(z: MultiWord, low: MultiWord, offset: Array) -> tuple[MultiWord, MultiWord]:
        """That of z less `offset`, and the rest of the whole. Both are small, as a fit magnifies their rounding."""
        if is_square:
            return _residuals(products, [(sides, None)], adjoint(t), z, low)
        f, g = ((from_words(count, -x), from_words(count, x)) for x in jnp.split(offset, [rows]))
        upper = _residuals(products, [(sides[:rows], None), (-z[:rows], -low[:rows]), f], t, z[rows:], low[rows:])
        lower = _residuals(products, [(sides[rows:], None), g], adjoint(t), z[:rows], low[:rows])
        return wide.concat([upper[0], lower[0]]), wide.concat([upper[1], lower[1]])

    def correction(rest: MultiWord, noise: Array) -> tuple[MultiWord, Array, Array]:
        """The change in z, an estimate of what it misses given the `noise` in `rest`, and its size beside y."""
        split = 0 if is_square else rows
        f, g = first(rest)[:split], first(factors.times_adjoint_levels(exact, rest[split:]))
        dr, dy = _solved(factors, f, g)
        noise = (noise * random_signs(len(noise))).astype(t.dtype)
        noise_f, noise_g = jnp.abs(noise[:split]), jnp.abs(factors.times_adjoint_levels(native, noise[split:]))
        left_f, left_g = _left_unsolved(first(factors.y), f, g, dr, dy)
        doubt_r, doubt_y = _effect(jnp.abs(factors.q), inverse_sizes, noise_f + left_f, noise_g + left_g)
        if is_square:
            return from_words(count, dr), doubt_r, jnp.abs(dr).max(0)
        dx = factors.times_levels(exact, from_words(count, dy))
        doubt_x = jnp.abs(factors.times_levels(native, (doubt_y * random_signs(len(dy))).astype(t.dtype)))
        size = jnp.abs(dr).max(0) + jnp.abs(native(factors.r, dy)).max(0)
        return wide.concat([dr, dx]), jnp.vstack([doubt_r, doubt_x]), size

    def step(last: _Iterate) -> _Iterate:
        moved = last.low + wide.where(last.is_active, last.change, 0)
        z = last.z + moved
        low = (last.z - z) + moved
        own, added = residuals(z, low, last.offset)
        floor = _FLUSHED * first(sides).any(0) * (goal.has_tiny | jnp.where(goal.is_answer, first(z), 0).any(0))
        change, doubt, size = correction(own + added, U**count * (jnp.abs(first(own)) + jnp.abs(first(added))) + floor)
        doubt += 2 * jnp.abs(first(change))
        # A column stays stalled. Among many, rounding alone would always shrink some column's step.
        is_active = last.is_active & (size < _STALL * jnp.maximum(*last.steps))
        error = goal.backward_error(first(sides), first(z), first(own) + last.offset)
        is_active &= ~((goal.share_of_answer(doubt, z) <= goal.eps) & (error <= 2 * goal.eps))
        offset = last.offset if is_square else last.offset - first(added)
        return _Iterate(z, low, change, offset, error, doubt, (last.steps[1], size), is_active, last.taken + 1)

    zeros, unknown = each_word(jnp.zeros_like, sides), jnp.full(sides.shape[1], jnp.inf)
    # Starting from r = f finds an x that is exactly zero at once.
    guess = zeros if is_square else wide.where(jnp.arange(len(sides))[:, None] < rows, sides, 0)
    is_active = jnp.full(sides.shape[1], is_worth_it)
    doubt, steps = jnp.abs(first(sides)), (unknown, unknown)
    start = _Iterate(guess, zeros, zeros, first(zeros), unknown, doubt, steps, is_active, jnp.int32(0))
    last = lax.while_loop(lambda last: last.is_active.any(), step, start)
    return Solution(last.z, last.error, last.doubt + jnp.abs(first(last.low)), jnp.maximum(last.taken - 1, 0))


def _solved(factors: Preconditioned, f: Array, g: Array) -> tuple[Array, Array]:
    """The system with y in place of t, in floats. A square one has no rows of f, and gets none of x."""
    h = factors.invert_r_adjoint(g)
    if not len(f):
        return native(factors.q, h), f
    inside = native(factors.q.conj().T, f) - h
    return f - native(factors.q, inside), factors.invert_r(inside)


def _left_unsolved(y: Array, f: Array, g: Array, r: Array, x: Array) -> tuple[Array, Array]:
    """The size of each equation's residual after `_solved`, with what rounding may hide of it."""
    of_g = jnp.abs(g - native(r.conj().T, y).conj().T) + 2 * U * native(jnp.abs(r).T, jnp.abs(y)).T
    if not len(f):
        return jnp.abs(f), of_g
    return jnp.abs(f - r - native(y, x)) + 2 * U * (jnp.abs(r) + native(jnp.abs(y), jnp.abs(x))), of_g


def _effect(q: Array, inverse: Array, f: Array, g: Array) -> tuple[Array, Array]:
    """`_solved` on the sizes of Q, of R's inverse and of the right sides. With signs, a large term that cancels would
    hide a small one that does not."""
    h = native(g.T, inverse).T
    if not len(f):
        return native(q, h), f
    inside = native(f.T, q).T + h
    return f + native(q, inside), native(inverse, inside)


def _residuals(
    products: Products, terms: Sequence[tuple[MultiWord, MultiWord | None]], a: MultiWord, x: MultiWord, low: MultiWord
) -> tuple[MultiWord, MultiWord]:
    """The sum of the terms' first parts minus `a @ x`, and that of their second parts minus `a @ low`, rounded once.

    A term enters the product as more columns of `a`, so many right sides go in groups.
    """
    columns = x.shape[1]
    groups = max(-(-columns // max(a.shape[1], _FEWEST_TOGETHER)), 1)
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
