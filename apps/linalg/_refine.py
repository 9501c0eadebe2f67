"""Iterative refinement of `K z = f` with an approximate inverse M of K."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._products import roundoff
from .._scaling import exponents, shifted, surviving, top_exponents
from ._ladder import Attempt, status_of
from ._result import Status

# A step that is more than this share of both of the two before has stalled. With poor factors, one step may grow.
_STALL = 0.75
# A correction is worked out until its steps are this share of what would matter.
_FINER = 1 / 8


class System(NamedTuple):
    apply: Callable[[Array], Array]  # K z, to working precision
    invert: Callable[[Array], Array]  # M f
    check: Callable[[Array, Array], tuple[Array, Array]]  # from f and z, an accurate residual and each column's error
    weights: Array | float = 1.0  # that make the entries of z comparable

    def size(self, z: Array) -> Array:
        return jnp.abs(self.weights * z).max(0)


class Goal(NamedTuple):
    """The caller's answer is `z * 2**shifts`, in the rows that `is_answer` marks."""

    tol: float  # of the backward error
    is_to_last_digit: bool = False  # in each entry of the answer. Otherwise z need only be right to `tol` of its size
    shifts: Array | int = 0
    is_answer: Array | bool = True
    noise: Array | float = 0.0  # the share of z's size that the residual's own error hides
    dtype: np.dtype[Any] | None = None  # of the answer, if that is not z's
    checks_answer: bool = False  # whether `tol` must hold for the forward error too


def _share_of_answer(goal: Goal, sizes: Array, z: Array) -> Array:
    """For each column, the largest of `sizes` over the largest entry of the answer, both in the caller's units."""
    sizes, answer = (jnp.where(goal.is_answer, x, 0) for x in (sizes, jnp.abs(z)))
    shifts = goal.shifts - top_exponents(exponents(answer) + goal.shifts, 0)
    return ratio(shifted(sizes, shifts).max(0), shifted(answer, shifts).max(0))


def _matters(system: System, goal: Goal, d: Array, z: Array) -> Array:
    """For each column, whether z still needs the change d."""
    u, share = roundoff(z.dtype), ratio(jnp.abs(system.weights * d), system.size(z))
    seen = jnp.where((jnp.abs(d) > 2 * u * jnp.abs(z)) & (share > jnp.where(goal.is_answer, u * u, u)), jnp.abs(d), 0)
    if goal.is_to_last_digit:
        return (seen > 0).any(0)
    # The forward error is estimated as twice d and a little more, and must be under `tol`.
    return (system.size(seen) > goal.tol * system.size(z)) | (_share_of_answer(goal, seen, z) > goal.tol / 4)


class _Steps(NamedTuple):
    total: Array
    sizes: tuple[Array, Array]  # of the last two
    is_active: Array  # for each column
    taken: Array


def correction(system: System, goal: Goal, residual: Array, z: Array) -> tuple[Array, Array]:
    """Solve `K d = residual` in working precision, until the steps no longer matter to `z + d` or stall."""

    def step(last: _Steps) -> _Steps:
        change = system.invert(residual - system.apply(last.total))
        total, size = last.total + change, system.size(change)
        # A column stays stalled. Among many, rounding alone would always shrink some column's step.
        is_active = last.is_active & (size < _STALL * jnp.maximum(*last.sizes))
        is_active &= _matters(system, goal, change / _FINER, z + total)
        return _Steps(total, (last.sizes[1], size), is_active, last.taken + 1)

    unknown = jnp.full_like(system.size(z), jnp.inf)
    start = _Steps(jnp.zeros_like(z), (unknown, unknown), jnp.ones(z.shape[1], bool), jnp.int32(0))
    last = lax.while_loop(lambda last: last.is_active.any(), step, start)
    return last.total, last.taken


class _Iterate(NamedTuple):
    z: Array
    residual: Array
    error: Array
    is_gaining: Array  # in `error`


class _Round(NamedTuple):
    iterate: _Iterate
    correction: Array
    is_active: Array  # for each column, whether every correction so far has added digits
    goes_on: Array
    iterations: Array


def is_loss(z: Array, kept: Array, dtype: np.dtype[Any]) -> Array:
    """Whether the two differ in some column by more than a rounding of its largest entry to `dtype`."""
    return (jnp.abs(z - kept).max(0) > roundoff(dtype) * jnp.abs(z).max(0)).any()


def refine(system: System, f: Array, goal: Goal, is_worth_it: Array | bool = True) -> Attempt:
    """Each round works out a correction with cheap residuals, applies it, and takes an accurate residual.

    The last correction is not applied, and estimates the forward error. `f` is near 1. What would
    underflow in the caller's answer is dropped before the errors are taken, which are for each column.
    """

    def corrected(last: _Iterate, d: Array) -> _Iterate:
        z = surviving(last.z + d, jnp.where(goal.is_answer, goal.shifts, 0), goal.dtype or f.dtype)
        residual, error = system.check(f, z)
        return _Iterate(z, residual, error, error.max(initial=0) < last.error.max(initial=0) / 2)

    def step(state: _Round) -> _Round:
        last = state.iterate
        d, count = correction(system, goal, last.residual, last.z)
        is_halved = system.size(d) < system.size(state.correction) / 2
        is_active = state.is_active & is_halved & _matters(system, goal, d, last.z)
        goes_on = is_active.any() | ((last.error > goal.tol).any() & last.is_gaining)
        iterate = lax.cond(goes_on, corrected, lambda last, _: last, last, d)
        return _Round(iterate, d, is_active, goes_on, state.iterations + count)

    first = _Iterate(jnp.zeros_like(f), f, jnp.full(f.shape[1], jnp.inf, f.real.dtype), jnp.bool(True))
    start = _Round(first, jnp.full_like(f, jnp.inf), jnp.ones(f.shape[1], bool), jnp.asarray(is_worth_it), jnp.int32(0))
    last, d, _, _, iterations = lax.while_loop(lambda state: state.goes_on, step, start)
    status = status_of((~jnp.asarray(is_worth_it), Status.SINGULAR), ((last.error <= goal.tol).all(), Status.CONVERGED))
    # Twice the correction allows for its own error.
    seen = _share_of_answer(goal, 2 * jnp.abs(d), last.z)
    hidden = _share_of_answer(goal, goal.noise * system.size(last.z) / system.weights, last.z)
    lacks_digits = (seen > 2 * (2 * roundoff(f.dtype) if goal.is_to_last_digit else goal.tol) + 4 * hidden).any()
    # The steps that the correction left out add up to this.
    unresolved = max(2 * roundoff(f.dtype), goal.tol / 2 * (not goal.is_to_last_digit)) * _FINER / (1 - _STALL)
    # This is over the size of z, which may itself be mostly error.
    doubt = seen + 4 * hidden + unresolved
    return Attempt(
        last.z, status, last.error, iterations, doubt / jnp.maximum(1 - doubt, 0), last.residual, lacks_digits
    )


def ratio(numerator: Array, denominator: Array) -> Array:
    """With 0 / 0 as 0."""
    return jnp.where(numerator == 0, 0, numerator / denominator)
