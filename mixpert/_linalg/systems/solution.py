"""`solve` and `lstsq`: from the caller's units to a system, through its refinement, and back."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._arithmetic.scaling import top_exponents
from ..._words.array import Tree, WordArray, adjoint, each
from ...blocked.tiles import tiling
from ..ladder import Rung, climb, ladder_fields, make_ladder, refinable_bound
from ..lu import lu_work
from ..matrices import as_columns, equilibrating_shifts
from ..method import Method
from ..preconditioner import Preconditioned, needs_levels
from ..qr import qr_work
from ..regular import MOST_PROBE_STEPS
from ..result import Result, Status, finished, status_of
from ..stages import may_hold, stage
from ..unbounded import Unbounded, right_side
from .entrywise import doubtful_columns, refine_entrywise, share
from .refinement import Goal, Refined, Solution, refine
from .system import Factored, System, factors_of, factors_with_levels

DEFAULT_ROUNDOFFS = 16


class Units(NamedTuple):
    """Exponents with `f = b * 2**(rows - excess)` and `x = z * 2**(unknowns + excess)`, for the caller's b and x."""

    rows: Array
    unknowns: Array
    excess: Array


class _Equilibrated(NamedTuple):
    matrix: WordArray  # square or tall
    rows: Array  # the shifts that equilibrated it
    columns: Array
    factors: Preconditioned | None  # for words, whose ladder has one rung. Floats are factored in each attempt
    needs_levels: Array


class _Attempt(NamedTuple):
    refined: Refined
    is_regular: Array


class _Progress(NamedTuple):
    factored: Factored
    f: Unbounded
    units: Units
    is_answer: Array | bool
    last: Solution
    is_finite: Array
    is_regular: Array
    attempts: Array
    is_doubtful: Array  # for each column


def as_tall(a: Tree, shape: tuple[int, ...]) -> Tree:
    return adjoint(a) if shape[0] < shape[1] else a


def stacked(b: Tree, shape: tuple[int, ...]) -> Tree:
    """The right sides f of the system for a matrix of this shape: `b` in columns, with a block of zeros for a fit."""

    def with_zeros(b: Array) -> Array:
        # JAX cannot transpose a float64 `pad` where the caller has x64 off.
        zeros = jnp.zeros((shape[1], b.shape[1]), b.dtype)
        return jnp.concatenate([zeros, b] if shape[0] < shape[1] else [b, zeros])

    return as_columns(b) if shape[0] == shape[1] else each(with_zeros, as_columns(b))


def answer_of(z: Tree, shape: tuple[int, ...], of_b: tuple[int, ...]) -> Tree:
    """The caller's x out of the system's unknowns z, given the shapes of the matrix and of b."""
    rows = slice(shape[0], None) if shape[0] > shape[1] else slice(shape[1])
    return each(lambda x: x[rows].reshape(shape[1], *of_b[1:]), z)


def solution(
    a: WordArray, b: WordArray, method: Method, tol: float | None = None
) -> tuple[Result, tuple[Factored, Units]]:
    """Solve a square system or a fit, and return the `Result` and what `solved_again` needs.

    The value is the whole of z, in columns. With no `tol`, it is refined to its last digit.
    """
    scaled = _equilibrated(a, method)
    if scaled.factors is not None and may_hold(scaled.needs_levels):
        scaled = scaled._replace(factors=_with_levels(scaled, method))
    progress = _refined(a, b, scaled, method, tol)
    if may_hold(progress.is_doubtful):
        progress = progress._replace(last=_entrywise(progress, method, tol))
    return _result(progress, a.shape, method, tol), (progress.factored, progress.units)


def _goal(method: Method, tol: float | None, shifts: Array, is_answer: Array | bool) -> Goal:
    own = method.before_narrowing(tol or DEFAULT_ROUNDOFFS * method.eps)
    return Goal(own, tol is None, shifts, is_answer, method.products.scheme != "native")


def _ladder(shape: tuple[int, ...], method: Method) -> list[Rung]:
    tiles = tiling(min(shape))
    inners = [tiles.block] if shape[0] == shape[1] else [max(shape), tiles.block]
    return make_ladder(method, tiles, inners, refinable_bound(min(shape)))


@stage("method")
def _equilibrated(a: WordArray, method: Method) -> _Equilibrated:
    tall = as_tall(a, a.shape)
    if len(tall) == tall.shape[1]:
        rows, columns = equilibrating_shifts(tall)
    else:
        rows, columns = jnp.zeros((len(tall), 1), jnp.int32), -top_exponents(tall.exponents, 0)
    matrix = tall.scaled(rows + columns)
    factors = factors_of(matrix.first, Rung(a.dtype)) if method.working_words > 1 else None
    return _Equilibrated(matrix, rows, columns, factors, a.is_finite & (factors is not None and needs_levels(factors)))


@stage("method")
def _with_levels(scaled: _Equilibrated, method: Method) -> Preconditioned:
    assert scaled.factors is not None
    return factors_with_levels(scaled.matrix, scaled.factors, method, scaled.needs_levels)


@stage("method", "tol")
def _refined(a: WordArray, b: WordArray, scaled: _Equilibrated, method: Method, tol: float | None) -> _Progress:
    tall, is_finite, (matrix, rows, columns, own_factors, _) = as_tall(a, a.shape), a.is_finite & b.is_finite, scaled
    is_answer: Array | bool = True
    if len(tall) == tall.shape[1]:
        before, after = rows, columns.T
    else:
        # The columns' shifts act on g where it is given, and on x where it is the answer.
        on_lower, is_short = jnp.concatenate([rows, columns.T]), len(a) < a.shape[1]
        before, after = (on_lower, 0 * on_lower) if is_short else (0 * on_lower, on_lower)
        is_answer = (jnp.arange(sum(a.shape))[:, None] < len(tall)) == is_short
    f, excess = right_side(stacked(b, a.shape), before)
    goal = _goal(method, tol, after + excess, is_answer)

    def system_of(factors: Preconditioned) -> System:
        return System(method, tall, rows, columns, matrix, factors, is_adjoint=False)

    def attempt(factors: Preconditioned) -> tuple[_Attempt, Array]:
        is_regular = system_of(factors).is_regular()
        last = refine(system_of(factors), f.over(0), goal, is_finite & is_regular)
        return _Attempt(last, is_regular), (last.solution.error <= goal.tol).all() & is_regular & ~last.lacks_digits

    def factor(rung: Rung) -> Preconditioned:
        return own_factors or factors_of(matrix.first, rung)

    factors, final, attempts = climb(_ladder(a.shape, method), factor, attempt, is_finite)
    last, is_regular = final
    is_doubtful = doubtful_columns(system_of(factors), f, goal, last) & is_finite & is_regular
    factored, units = Factored(tall, rows, columns, factors), Units(before, after, excess)
    return _Progress(
        factored, f, units, is_answer, last.solution, is_finite, is_regular, attempts + factors.depth, is_doubtful
    )


@stage("method", "tol")
def _entrywise(progress: _Progress, method: Method, tol: float | None) -> Solution:
    goal = _goal(method, tol, progress.units.unknowns + progress.units.excess, progress.is_answer)
    return refine_entrywise(System.of(progress.factored, method), progress.f, goal, progress.last, progress.is_doubtful)


@stage("shape", "method", "tol")
def _result(progress: _Progress, shape: tuple[int, ...], method: Method, tol: float | None) -> Result:
    last, shifts = progress.last, progress.units.unknowns + progress.units.excess
    goal = _goal(method, tol, shifts, progress.is_answer)._replace(tol=tol or DEFAULT_ROUNDOFFS * method.eps)
    value, lost = method.answer(last.z, last.exponent + shifts)
    pair = Unbounded.of(lost, last.exponent), Unbounded.of(last.z.first, last.exponent)
    equilibrated, as_given = (share(*pair, own, progress.is_answer) for own in (0, shifts))
    loss = jnp.maximum(equilibrated, as_given)
    error, forward_error = last.error + 2 * loss, last.forward_error + as_given
    is_met = goal.is_met(error, forward_error)
    underflows = ~is_met & (loss > jnp.maximum(2 * method.eps, last.forward_error * goal.checks_answer))
    status = status_of(
        (~progress.is_finite, Status.NON_FINITE),
        (~progress.is_regular, Status.SINGULAR),
        (underflows.any(), Status.UNDERFLOW),
        (is_met.all(), Status.CONVERGED),
    )
    rows, n, iterations = max(shape), min(shape), last.iterations.max(initial=0)
    updates, panels = lu_work(tiling(n)) if rows == n else qr_work(rows, tiling(n))
    sweeps = (2.0 * n if rows == n else 6.0 * rows + n) * n * (MOST_PROBE_STEPS + iterations * float(last.z.shape[1]))
    record = ladder_fields(method, _ladder(shape, method), updates, panels + sweeps)
    answer = answer_of(value, shape, value.shape)
    return finished(
        method,
        value,
        status,
        error,
        iterations,
        progress.attempts,
        forward_error=forward_error,
        answer=answer,
        **record,
    )


@stage("method", "tol", "is_adjoint")
def solved_again(
    b: WordArray, kept: tuple[Factored, Units], method: Method, tol: float | None, is_adjoint: bool
) -> WordArray:
    """Solve the whole system, or its adjoint, for other right sides with the same factors. A failure gives NaN."""
    system, (before, after, _) = System.of(kept[0], method, is_adjoint=is_adjoint), kept[1]
    before, after = (after, before) if is_adjoint else (before, after)
    f, excess = right_side(b, before)
    goal = _goal(method, tol, after + excess, True)._replace(is_to_last_digit=False, checks_answer=False)
    first = refine(system, f.over(0), goal)
    last = refine_entrywise(system, f, goal, first.solution, doubtful_columns(system, f, goal, first))
    value = method.narrowed(last.z.scaled(last.exponent + goal.shifts))
    return each(lambda word: jnp.where(last.error <= goal.tol, word, jnp.nan), value)
