"""Iterative refinement of `K z = f` with an approximate inverse M of K, and the test that K is not singular."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._products import Product, Products, roundoff
from .._scaling import exponents, line_scales, shifted, surviving, top_exponents
from ._ladder import Attempt, status_of
from ._result import Status

# A random start has a part this small along a given null vector about once in 2**24 / sqrt(order) matrices.
_VANISHED = 2.0**-24
# The start may grow by this much at first, and must then keep under an envelope that halves at each step.
_TRANSIENT = 2.0**8
MOST_PROBE_STEPS = 1 + math.log2(_TRANSIENT / _VANISHED)
# A correction that is more than this share of the one before has stalled.
_STALL = 0.75


class System(NamedTuple):
    apply: Callable[[Array], Array]  # K z, to working precision
    invert: Callable[[Array], Array]  # M f
    check: Callable[[Array, Array], tuple[Array, Array]]  # from f and z, an accurate residual and the backward error
    weights: Array | float = 1.0  # that make the entries of z comparable

    def size(self, z: Array) -> Array:
        return jnp.abs(self.weights * z).max(0)


def residual_product(products: Products, inner: int, dtype: np.dtype[Any]) -> Product:
    """Its error is a small part of a roundoff even in the largest norms, which are `inner` times the smallest."""
    return products.within(roundoff(dtype) / (16 * inner), inner, dtype)


def random_column(order: int, dtype: np.dtype[Any]) -> Array:
    return jnp.asarray(np.random.default_rng(0).standard_normal((order, 1)), dtype)


def smallest_singular_value(
    invert: Callable[[Array], Array], invert_adjoint: Callable[[Array], Array], like: Array
) -> Array:
    """Of the factored square matrix `like`, from above, by one step of inverse iteration."""
    first = invert(random_column(len(like), like.dtype))
    first *= line_scales(first, 0)
    ratio: Array = jnp.linalg.norm(first) / jnp.linalg.norm(invert_adjoint(first))
    return ratio


def is_regular(
    apply: Callable[[Array], Array],
    invert: Callable[[Array], Array],
    order: int,
    a: Array,
    smallest: Array,
    weights: Array | float = 1.0,
) -> Array:
    """Whether refinement takes a random z to the solution of `K z = 0`.

    A small backward error does not show this, since a singular system has huge solutions with tiny backward errors. But
    `z - M K z` leaves a null vector as it is, however inexact M is. Rounding could hide that only where the `smallest`
    singular value of the factors is itself at the level of the rounding in `a`.
    """

    def goes_on(state: tuple[Array, Array]) -> Array:
        size = jnp.abs(weights * state[0]).max()
        return (size > _VANISHED) & (size <= state[1])

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        z, envelope = state
        return z - invert(apply(z)), envelope / 2

    z, _ = lax.while_loop(goes_on, step, (random_column(order, a.dtype) / weights, jnp.float32(_TRANSIENT)))
    is_clear_of_rounding: Array = smallest > 2 * roundoff(a.dtype) * jnp.linalg.norm(a, axis=0).max()
    return is_clear_of_rounding & (jnp.abs(weights * z).max() <= _VANISHED)


def _correction(system: System, residual: Array, z: Array, tol: float) -> tuple[Array, Array]:
    """Solve `K d = residual` in working precision, until `z + d` stops changing by `tol` or the steps stall."""

    def step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        d, last, _, count = state
        change = system.invert(residual - system.apply(d))
        size = system.size(change)
        return d + change, size, ((size > tol / 4 * system.size(z + d)) & (size < _STALL * last)).any(), count + 1

    start = jnp.zeros_like(z), jnp.full_like(system.size(z), jnp.inf), jnp.bool(True), jnp.int32(0)
    d, _, _, count = lax.while_loop(lambda state: state[2], step, start)
    return d, count


class _Round(NamedTuple):
    z: Array
    residual: Array
    error: Array
    is_gaining: Array
    rounds: Array
    iterations: Array
    underflows: Array


def right_side(b: Array, row_shifts: Array) -> tuple[Array, Array]:
    """`b * 2**(row_shifts - excess)`, and each column's `excess`, which brings its largest entry into [1, 2)."""
    excess = top_exponents(exponents(b) + row_shifts, 0)
    return shifted(b, row_shifts - excess), excess


def is_loss(z: Array, kept: Array) -> Array:
    """Whether the two differ in some column by more than a rounding of its largest entry."""
    return (jnp.abs(z - kept).max(0) > roundoff(z.dtype) * jnp.abs(z).max(0)).any()


def refine(
    system: System,
    f: Array,
    tol: float,
    *,
    shifts: Array | int = 0,
    least_rounds: int = 1,
    is_worth_it: Array | bool = True,
) -> Attempt:
    """Each round corrects z with cheap residuals, and ends with an accurate one that gives the error.

    `f` comes from `right_side`. The caller's answer is `z * 2**shifts`, and what would underflow in that is dropped
    before the error is taken.
    """

    def goes_on(state: _Round) -> Array:
        return is_worth_it & (((state.error > tol) & state.is_gaining) | (state.rounds < least_rounds))

    def step(state: _Round) -> _Round:
        d, count = _correction(system, state.residual, state.z, tol)
        z = surviving(state.z + d, jnp.asarray(shifts))
        residual, error = system.check(f, z)
        counts = state.rounds + 1, state.iterations + count
        return _Round(z, residual, error, error < state.error / 2, *counts, is_loss(state.z + d, z))

    unknown = jnp.full((), jnp.inf, f.real.dtype)
    start = _Round(jnp.zeros_like(f), f, unknown, jnp.bool(True), jnp.int32(0), jnp.int32(0), jnp.bool(False))
    last = lax.while_loop(goes_on, step, start)
    status = status_of(
        (~jnp.asarray(is_worth_it), Status.SINGULAR),
        (last.error <= tol, Status.CONVERGED),
        (last.underflows, Status.UNDERFLOW),
    )
    return Attempt(last.z, status, last.error, last.iterations)


def ratio(numerator: Array, denominator: Array) -> Array:
    """With 0 / 0 as 0."""
    return jnp.where(numerator == 0, 0, numerator / denominator)
