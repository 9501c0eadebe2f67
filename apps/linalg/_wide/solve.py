"""`solve` and `lstsq` for wide numbers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mixpert import MultiWord, wide

from ..._products import native
from ..._scaling import ZERO, shifted, top_exponents
from .._arguments import check_matrix, check_right_side, tolerance
from .._ladder import status_of
from .._refine import ratio
from .._result import Result, Status
from .arithmetic import adjoint, first, is_finite, largest_column, scaled, sizes
from .outcome import Found, computed, found_by
from .precision import Method, leading
from .preconditioner import preconditioned
from .systems import Goal, refined

_ANSWER_ROUNDOFFS = 16


def solve(operands: Sequence[Any], method: Method, tol: float | None) -> Result:
    check_matrix(leading(operands[0]), square=True)
    return lstsq(operands, method, tol)


def lstsq(operands: Sequence[Any], method: Method, tol: float | None) -> Result:
    """The answer is refined to its last word, whatever `tol` is."""
    a, b = map(leading, operands)
    check_matrix(a, square=False)
    check_right_side(a, b)
    goal = tolerance(tol, method.precision.dtype, _ANSWER_ROUNDOFFS, method.precision.words)
    find, rule = (solution, _solution_tangent) if a.shape[0] == a.shape[1] else (_fit, _fit_tangent)
    return computed(method, functools.partial(find, tol=goal), rule, *operands)


def equilibrating_shifts(a: MultiWord) -> tuple[Array, Array]:
    rows = -top_exponents(sizes(a), 1)
    return rows, -top_exponents(sizes(a) + rows, 0)


def is_singular(smallest: Array, a: MultiWord, method: Method) -> Array:
    """Rounding the data then decides the answer."""
    return ~(smallest > 2 * method.data_eps * largest_column(first(a)))


@functools.partial(jax.jit, static_argnames="method")
def solution(a: MultiWord, b: MultiWord, method: Method, tol: float) -> Found:
    rows, columns = equilibrating_shifts(a)
    matrix = scaled(a, rows + columns)
    row_sums, given_row_sums = (
        shifted(jnp.abs(first(matrix)), x).sum(1, keepdims=True) for x in (0 * columns, -columns)
    )

    def backward_error(b: Array, x: Array, residual: Array) -> Array:
        reach = jnp.fmin(row_sums * jnp.abs(x).max(0), given_row_sums * shifted(jnp.abs(x), columns.T).max(0))
        return ratio(jnp.abs(residual), jnp.abs(b) + reach).max(0)

    goal = Goal(method.eps, columns.T, jnp.bool(True), backward_error)
    found = _found(adjoint(matrix), b.reshape(len(b), b.size // len(b)), rows, goal, method, tol)
    return found._replace(value=found.value.reshape(b.shape))


@functools.partial(jax.jit, static_argnames="method")
def _fit(a: MultiWord, b: MultiWord, method: Method, tol: float) -> Found:
    is_wide, zeros = a.shape[0] < a.shape[1], jnp.zeros((a.shape[1], b.size // len(b)))
    given = b.reshape(len(b), zeros.shape[1])
    is_answer = (jnp.arange(sum(a.shape)) < max(a.shape))[:, None] == is_wide
    sides = wide.concat([zeros, given] if is_wide else [given, zeros])
    found: Found = _augmented(adjoint(a) if is_wide else a, sides, is_answer, method, tol)
    x = found.value[: a.shape[1]] if is_wide else found.value[len(a) :]
    return found._replace(value=x.reshape(a.shape[1], *b.shape[1:]))


@functools.partial(jax.jit, static_argnames="method")
def _augmented(tall: MultiWord, sides: MultiWord, is_answer: Array, method: Method, tol: float) -> Found:
    rows, columns = len(tall), -top_exponents(sizes(tall), 0)
    matrix, shifts = scaled(tall, columns), jnp.pad(columns.T, ((rows, 0), (0, 0)))
    size = jnp.linalg.norm(first(matrix))

    def backward_error(*columns: Array) -> Array:
        (f, g), (r, x), (upper, lower) = ([jnp.linalg.norm(y, axis=0) for y in jnp.split(z, [rows])] for z in columns)
        # Changing the matrix along r mends the second equation. Where g = 0, so does moving all of r into f.
        mended = jnp.minimum(ratio(lower, size * r + g), jnp.where(g == 0, ratio(r, size * x + f), jnp.inf))
        return ratio(upper, size * x + f + r) + mended

    in_sides = sizes(sides) + shifts
    has_tiny = _are_tiny(sizes(tall) + columns).any() | _are_tiny(in_sides - top_exponents(in_sides, 0)).any(0)
    return _found(matrix, sides, shifts, Goal(method.eps, shifts, is_answer, backward_error, has_tiny), method, tol)


def _are_tiny(exponents: Array) -> Array:
    """Whether a product of two such values, none of them zero, could lose a word."""
    return (exponents < -400) & (exponents > ZERO // 2)


def _found(t: MultiWord, b: MultiWord, shifts: Array, goal: Goal, method: Method, tol: float) -> Found:
    """The right sides are `b * 2**shifts`."""
    are_finite, excess = is_finite(t, b), top_exponents(sizes(b) + shifts, 0)
    goal = goal._replace(shifts=goal.shifts + excess)
    factors = preconditioned(method.products, t, are_finite, is_fit=len(t) > t.shape[1])
    singular = is_singular(factors.smallest_singular_value(), t, method)
    last = refined(method.products, t, factors, scaled(b, shifts - excess), goal, are_finite & ~singular)
    value, lost = method.precision.answer(wide.where(goal.is_answer, last.z, 0), goal.shifts)
    doubt, loss = (goal.share_of_answer(x, last.z).max(initial=0) for x in (last.doubt, lost))
    error = last.error.max(initial=0) + loss
    status = status_of(
        (~are_finite, Status.NON_FINITE),
        (singular, Status.SINGULAR),
        ((loss > tol / 2) & jnp.isfinite(loss), Status.UNDERFLOW),
        ((doubt + loss <= tol) & (error <= tol), Status.CONVERGED),
    )
    forward_error = jnp.maximum(doubt / jnp.maximum(1 - doubt, 0) + loss, method.eps)
    return Found(value, status, error, last.iterations, factors.depth + 1, forward_error)


def inverse_times(a: Array, b: Array, method: Method) -> Array:
    """With the derivatives of the exact value."""
    x: Array = lax.custom_linear_solve(
        functools.partial(native, a),
        b,
        lambda _, b: _usable(method, solution, a, b),
        lambda _, b: _usable(method, solution, a.T, b),
    )
    return x


def _usable(method: Method, find: Callable[..., Found], a: Array, b: Array) -> Array:
    found = found_by(method, functools.partial(find, tol=_ANSWER_ROUNDOFFS * method.eps), a, b)
    return jnp.where(found.status == int(Status.CONVERGED), found.value, jnp.nan)


def _solution_tangent(method: Method, operands: Sequence[Array], changes: Sequence[Array], x: Array) -> Array:
    return inverse_times(operands[0], changes[1] - native(changes[0], x), method)


def _fit_tangent(method: Method, operands: Sequence[Array], changes: Sequence[Array], _: Array) -> Array:
    """That of the augmented system's solution."""
    (a, b), (height, width) = operands, operands[0].shape
    is_wide, rows = height < width, max(height, width)
    tall = a.conj().T if is_wide else a

    def stacked(b: Array) -> Array:
        given = b.reshape(height, -1)
        zeros = jnp.zeros((width, given.shape[1]), b.dtype)
        return jnp.concatenate([zeros, given] if is_wide else [given, zeros])

    def coupling(t: Array, z: Array) -> Array:
        return jnp.concatenate([native(t, z[rows:]), native(t.conj().T, z[:rows])])

    def whole(t: MultiWord, sides: MultiWord, method: Method, tol: float) -> Any:
        return _augmented(t, sides, jnp.bool(True), method, tol)

    def inverse(sides: Array) -> Array:
        is_r = (jnp.arange(height + width) < rows)[:, None]
        z: Array = lax.custom_linear_solve(
            lambda z: is_r * z + coupling(tall, z),
            sides,
            lambda _, y: _usable(method, whole, tall, y),
            lambda _, y: _usable(method, whole, tall, y.conj()).conj(),
        )
        return z

    moved = coupling(changes[0].conj().T if is_wide else changes[0], inverse(stacked(b)))
    change = inverse(stacked(changes[1]) - moved)
    return (change[:rows] if is_wide else change[rows:]).reshape(width, *b.shape[1:])
