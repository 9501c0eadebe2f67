"""Iterative refinement of all the columns of a system at once, with each entry measured against the largest."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._arithmetic.scaling import exponents, shifted, top_exponents
from ..._words.array import WordArray, each, where
from ..matrices import only_if, ratio
from .system import System

# A step has stalled if it exceeds this share of the larger of the last two. With poor factors, one step may grow.
_STALL = 0.75
# A correction is worked out until its steps are this share of what would matter.
_FINER = 1 / 8


class Goal(NamedTuple):
    """When refinement may stop. The caller's answer is `z * 2**shifts`, in the rows that `is_answer` marks."""

    tol: float  # for the backward error
    is_to_last_digit: bool = False  # in each entry of the answer. Otherwise z need only be right to `tol` of its size
    shifts: Array | int = 0
    is_answer: Array | bool = True
    checks_answer: bool = False  # whether `tol` must hold for the forward error too

    def share_of_answer(self, sizes: Array, z: Array) -> Array:
        """For each column, the largest of `sizes` over the largest entry of the answer, both in the caller's units."""
        sizes, answer = (jnp.where(self.is_answer, x, 0) for x in (sizes, jnp.abs(z)))
        shifts = self.shifts - top_exponents(exponents(answer) + self.shifts, 0)
        return ratio(shifted(sizes, shifts).max(0), shifted(answer, shifts).max(0))

    def is_met(self, error: Array, forward_error: Array) -> Array:
        return (error <= self.tol) & ((forward_error <= self.tol) | (not self.checks_answer))


class Solution(NamedTuple):
    """The unknowns are `z * 2**exponent`. The other fields are for each column."""

    z: WordArray
    exponent: Array
    error: Array  # backward
    forward_error: Array
    iterations: Array


def _matters(system: System, goal: Goal, d: Array, z: Array) -> Array:
    """For each column, whether z still needs the change d."""
    eps, share = system.eps, ratio(jnp.abs(system.weights * d), system.size(z))
    is_seen = (jnp.abs(d) > 2 * eps * jnp.abs(z)) & (share > jnp.where(goal.is_answer, eps * eps, eps))
    if goal.is_to_last_digit:
        return is_seen.any(0)
    # The forward error is estimated as twice d and a little more, and must be under `tol`.
    seen = jnp.where(is_seen, jnp.abs(d), 0)
    return (system.size(seen) > goal.tol * system.size(z)) | (goal.share_of_answer(seen, z) > goal.tol / 4)


class _Steps(NamedTuple):
    total: WordArray
    rest: WordArray  # the residual of `total`
    sizes: tuple[Array, Array]  # of the last two steps
    is_active: Array  # for each column
    taken: Array


def correction(system: System, goal: Goal, residual: WordArray, z: Array) -> tuple[WordArray, Array]:
    """The d with `K d = residual`, and the count of *inner steps*, which end once they stall or `z + d` needs none."""
    if system.needs_inner_steps is False:
        return system.invert(residual), jnp.int32(1)

    def step(last: _Steps) -> _Steps:
        change = system.invert(last.rest)
        total, size = last.total + change, system.size(change.first)
        # A column stays stalled. Among many, rounding alone would always shrink some column's step.
        is_active = last.is_active & (size < _STALL * jnp.maximum(*last.sizes)) & system.needs_inner_steps
        # A step can be small only because its own error cancels it.
        is_unsure = system.error_of_inverse(last.rest.first) > _FINER * system.eps * system.size(z + total.first)
        is_active &= is_unsure | _matters(system, goal, change.first / _FINER, z + total.first)
        rest = only_if(is_active.any(), lambda: system.cheap_residual(residual, total), last.rest)
        return _Steps(total, rest, (last.sizes[1], size), is_active, last.taken + 1)

    unknown, zeros = jnp.full_like(system.size(z), jnp.inf), each(jnp.zeros_like, residual)
    start = _Steps(zeros, residual, (unknown, unknown), jnp.ones(z.shape[1], bool), jnp.int32(0))
    last = lax.while_loop(lambda last: last.is_active.any(), step, start)
    return last.total, last.taken


class _Iterate(NamedTuple):
    z: WordArray
    residual: WordArray
    error: Array
    is_gaining: Array  # whether the last correction halved the largest `error`


class _Round(NamedTuple):
    iterate: _Iterate
    correction: Array
    is_active: Array  # for each column, whether every correction so far has added digits
    goes_on: Array
    iterations: Array


class Refined(NamedTuple):
    solution: Solution
    residual: Array
    lacks_digits: Array  # whether better factors might give more digits, though the backward error is small


def refine(system: System, f: WordArray, goal: Goal, is_needed: Array | bool = True) -> Refined:
    """Solve `K z = f` by iterative refinement, for an `f` scaled to about 1.

    Each round works out a correction, applies it, and takes an accurate residual. The last correction is not applied,
    and estimates the forward error.
    """
    eps, noise = system.eps, system.noise

    def corrected(last: _Iterate, d: WordArray) -> _Iterate:
        z = last.z + d
        # An entry that a correction wipes out, and leaves under its own noise, is most likely an exact zero.
        is_wiped = jnp.where(last.z.first == 0, last.error < jnp.inf, jnp.abs(z.first) < jnp.abs(last.z.first) / 2)
        is_noise = jnp.abs(system.weights * z.first) < jnp.minimum(16 * noise, 2.0**-10) * system.size(d.first)
        z = where(is_wiped & is_noise, 0, z)
        residual = system.residual(f, z)
        error = system.backward_error(f.first, z.first, residual.first)
        return _Iterate(z, residual, error, error.max(initial=0) < last.error.max(initial=0) / 2)

    def step(state: _Round) -> _Round:
        last = state.iterate
        d, count = correction(system, goal, last.residual, last.z.first)
        is_halved = system.size(d.first) < system.size(state.correction) / 2
        is_active = state.is_active & is_halved & _matters(system, goal, d.first, last.z.first)
        goes_on = is_active.any() | ((last.error > goal.tol).any() & last.is_gaining)
        iterate = only_if(goes_on, lambda: corrected(last, d), last)
        return _Round(iterate, d.first, is_active, goes_on, state.iterations + count)

    columns, own = f.shape[1], f.in_words(system.count)
    first = _Iterate(each(jnp.zeros_like, own), own, jnp.full(columns, jnp.inf, f.real.dtype), jnp.bool(True))
    start = _Round(
        first, jnp.full_like(f.first, jnp.inf), jnp.ones(columns, bool), jnp.asarray(is_needed), jnp.int32(0)
    )
    last, d, _, _, iterations = lax.while_loop(lambda state: state.goes_on, step, start)
    z = last.z.first
    # Twice the correction allows for its own error.
    seen = goal.share_of_answer(2 * jnp.abs(d), z)
    unseen = system.method.products.residual_roundoff(eps) / eps * noise
    hidden = goal.share_of_answer(unseen * system.size(z) / system.weights, z)
    lacks_digits = (seen > 2 * (2 * eps if goal.is_to_last_digit else goal.tol) + 4 * hidden).any()
    # The steps that the correction left out add up to this.
    unresolved = max(2 * eps, goal.tol / 2 * (not goal.is_to_last_digit)) * _FINER / (1 - _STALL)
    # This error is relative to z, which may itself be mostly error.
    doubt = seen + 4 * hidden + unresolved
    forward_error, exponent = doubt / jnp.maximum(1 - doubt, 0), jnp.zeros(z.shape, jnp.int32)
    solution = Solution(last.z, exponent, last.error, forward_error, jnp.full(columns, iterations))
    return Refined(solution, last.residual.first, lacks_digits)
