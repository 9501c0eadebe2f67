"""Square systems, by LU and refinement."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mixpert.blocked.tiles import adjoint, tiling

from .._input import Words
from .._products import Backend, Products, Scheme, native, roundoff
from .._scaling import exponents, shifted, top_exponents
from .._settings import own_settings
from ._arguments import as_columns, check_matrix, check_right_side, floats, tolerance
from ._derivatives import Units
from ._entrywise import Equations, doubtful_columns, has_low_words, magnitudes
from ._ladder import Attempt, Rung, climb, finite_status, int8_share, make_ladder, refinable_bound
from ._lu import LU, factor_lu, lu_work
from ._refine import System, ratio, refine
from ._regular import MOST_PROBE_STEPS, is_regular, smallest_singular_value
from ._residual import residual, residual_bound, residual_roundoff
from ._result import Result, narrowing_error, reported, settled
from ._stages import Options, Progress, solution, without_doubt
from ._unbounded import exact_residual_by_rows, residual_by_rows, right_side
from ._wide import solve as in_words
from ._wide.precision import has_words, taken_in


@own_settings()
def solve(
    a: Any,
    b: Any,
    tol: float | None = None,
    *,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
) -> Result:
    """Solve `a @ x = b`, with `|b - a @ x|[i] <= tol * (norm1(a[i]) * max|x| + |b[i]|)` checked on every row.

    The same is checked with the columns of `a` equilibrated. `b` is a vector or a matrix. Refinement goes on until x
    itself is right to `tol`. By default that is to its last digit, and it is converged within 16 roundoffs of each
    column's largest entry. A singular or non-finite system raises `numpy.linalg.LinAlgError`, or under `jit` has
    `converged` false. If an operand is a wide number, so is x.
    """
    if has_words(a, b):
        return reported(in_words.solve(*taken_in(scheme, backend, a, b), tol))
    (matrix, sides), dtype = floats(a, b)
    check_matrix(matrix.high, square=True)
    check_right_side(matrix.high, sides.high)
    goal = tolerance(tol, dtype, 16) - narrowing_error(matrix.high.dtype, dtype)
    options = Options(goal, tol is None, Products(scheme, backend), dtype)
    with own_settings(matrix.high.dtype):
        progress = without_doubt(_refined(matrix, sides, options), _described, options)
        result = _result(progress, (matrix.high.shape[1], *sides.high.shape[1:]), options)
    return reported(result)


class _Factored(NamedTuple):
    given: Words
    rows: Array  # the shifts that equilibrate it
    columns: Array
    lu: LU


def _system(products: Products, a: Array, factors: LU, is_adjoint: bool, column_shifts: Array | None = None) -> System:
    """`a` is equilibrated. Given its `column_shifts`, the error also holds for the unknowns without them."""
    a = adjoint(a) if is_adjoint else a
    n, u = len(a), roundoff(a.dtype)
    row_sums = jnp.abs(a).sum(1, keepdims=True)
    given_row_sums = row_sums if column_shifts is None else shifted(jnp.abs(a), -column_shifts).sum(1, keepdims=True)

    def check(b: Array, x: Array) -> tuple[Array, Array]:
        reach = row_sums * jnp.abs(x).max(0)
        if column_shifts is not None:
            reach = jnp.minimum(reach, given_row_sums * shifted(jnp.abs(x), column_shifts.T).max(0))
        rest = residual(products, [b], a, x)
        # The factor covers the rounding in these few lines.
        return rest, ratio(jnp.abs(rest), jnp.abs(b) + reach).max(0) * (1 + 2 * (n + 8) * u) + residual_bound(a.dtype)

    return System(
        functools.partial(products.working, a), factors.invert_adjoint if is_adjoint else factors.invert, check
    )


def _described(products: Products, a: Array, factored: _Factored, is_adjoint: bool) -> tuple[System, Equations]:
    given, rows, columns, factors = factored
    sizes = magnitudes(a, given.high)
    if is_adjoint:
        given, rows, columns, sizes = given.moved(adjoint), columns.T, rows.T, sizes.T
    return _system(products, a, factors, is_adjoint), Equations(
        lambda b, x: b + native(sizes, x),
        lambda b, x: residual_by_rows(products, [b], given, rows + columns, x),
        lambda b, x: exact_residual_by_rows(products, [b], given, rows + columns, x),
        residual_roundoff(products, a.dtype),
        has_low_words(given),
    )


def _ladder(a: Array, products: Products) -> list[Rung]:
    tiles = tiling(len(a))
    return make_ladder(products, tiles, [tiles.block], a.dtype, refinable_bound(len(a)))


@functools.partial(jax.jit, static_argnames="options")
def _refined(a: Words, b: Words, options: Options) -> Progress:
    n, products, working = len(a.high), options.products, a.high.dtype
    rows = -top_exponents(exponents(a.high), 1)
    columns = -top_exponents(exponents(a.high) + rows, 0)
    scaled, sides = shifted(a.high, rows + columns), b.moved(as_columns)
    matrix, (f, excess) = lax.stop_gradient(scaled), right_side(lax.stop_gradient(sides), rows)
    units = Units(rows, columns.T, excess)
    goal = options.goal(units, True)

    def attempt(factors: LU) -> Attempt:
        system = _system(products, matrix, factors, False, columns)
        smallest = smallest_singular_value(factors.invert, factors.invert_adjoint, matrix)
        regular = is_regular(system.apply, system.invert, n, matrix, smallest)
        noise = residual_roundoff(products, working) * jnp.linalg.norm(matrix) / smallest
        return refine(system, f.rounded(), goal._replace(noise=noise), regular)

    ladder = _ladder(matrix, products)
    factors, last, attempts = climb(ladder, matrix, factor_lu, attempt, finite_status(a.high, b.high))
    factored = _Factored(lax.stop_gradient(a), rows, columns, factors)
    is_doubtful = doubtful_columns(*_described(products, matrix, factored, False), f, goal, last)
    return Progress(scaled, sides.high, factored, f, units, True, last, attempts, is_doubtful)


@functools.partial(jax.jit, static_argnames=("shape", "options"))
def _result(progress: Progress, shape: tuple[int, ...], options: Options) -> Result:
    n, last, ladder = len(progress.a), progress.last, _ladder(progress.a, options.products)
    x = solution(progress, Products.working, _described, options)
    updates, panels = lu_work(tiling(n))
    sweeps = MOST_PROBE_STEPS + last.iterations * float(x.shape[1])
    return settled(
        Result(
            value=x.reshape(shape),
            status=last.status,
            error=last.error,
            forward_error=last.forward_error,
            iterations=last.iterations,
            attempts=progress.attempts,
            int8_share=int8_share(ladder, updates, panels + 2.0 * n * n * sweeps),
            ladder=tuple(rung.configs for rung in ladder),
            check=None,
        ),
        options.dtype,
    )
