"""Least squares, by QR and Björck's refinement of the augmented system `r + a x = f`, `a^H r = g`.

With g = 0, x is the least-squares solution of `a x = f`. With f = 0, r is the shortest solution of `a^H r = g`.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from mixpert.blocked.tiles import adjoint, tiling

from .._input import Words
from .._products import Backend, Products, Scheme, native
from .._scaling import exponents, shifted, top_exponents, unit_scale
from .._settings import own_settings
from ._arguments import as_columns, check_matrix, check_right_side, floats, tolerance
from ._derivatives import Units
from ._entrywise import Equations, doubtful_columns, has_low_words, magnitudes
from ._ladder import Attempt, Rung, climb, finite_status, int8_share, make_ladder, refinable_bound
from ._qr import QR, factor_qr, qr_work
from ._refine import System, ratio, refine
from ._regular import MOST_PROBE_STEPS, is_regular, smallest_singular_value
from ._residual import residual, residual_roundoff
from ._result import Result, narrowing_error, reported, settled
from ._stages import Options, Progress, solution, without_doubt
from ._unbounded import Unbounded, exact_residual_by_rows, residual_by_rows, right_side
from ._wide import solve as in_words
from ._wide.precision import has_words, taken_in


@own_settings()
def lstsq(
    a: Any,
    b: Any,
    tol: float | None = None,
    *,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
) -> Result:
    """Minimise `norm2(a @ x - b)` to a backward error of `tol`, or find the shortest solution if `a` is wide.

    The error is in the Frobenius norm of the equilibrated `a`. Refinement goes on until x itself is right to `tol`. By
    default that is to its last digit, and it is converged within 16 roundoffs of each column's largest entry. A
    rank-deficient or non-finite problem raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false. If an
    operand is a wide number, so is x.
    """
    if has_words(a, b):
        return reported(in_words.lstsq(*taken_in(scheme, backend, a, b), tol))
    (matrix, sides), dtype = floats(a, b)
    check_matrix(matrix.high, square=False)
    check_right_side(matrix.high, sides.high)
    goal = tolerance(tol, dtype, 16) - narrowing_error(matrix.high.dtype, dtype)
    options = Options(goal, tol is None, Products(scheme, backend), dtype)
    with own_settings(matrix.high.dtype):
        progress = without_doubt(_refined(matrix, sides, options), _described, options)
        result = _result(progress, (matrix.high.shape[1], *sides.high.shape[1:]), options)
    return reported(result)


class _Factored(NamedTuple):
    given: Words  # the tall matrix
    columns: Array  # the shifts that equilibrate it
    qr: QR


def _apply(products: Products, a: Array, z: Array) -> Array:
    r, x = jnp.split(z, [len(a)])
    return jnp.concatenate([r + products.working(a, x), products.working(adjoint(a), r)])


def _smallest(factors: QR) -> Array:
    return smallest_singular_value(factors.invert_r, factors.invert_r_adjoint, factors.r)


def _system(products: Products, a: Array, factors: QR) -> System:
    rows, columns = a.shape
    norm = functools.partial(jnp.linalg.norm, axis=0)

    def invert(rhs: Array) -> Array:
        f, g = jnp.split(rhs, [rows])
        h, d = factors.invert_r_adjoint(g), factors.times_q(f, is_adjoint=True)
        return jnp.concatenate([factors.times_q(d.at[:columns].set(h)), factors.invert_r(d[:columns] - h)])

    def check(rhs: Array, z: Array) -> tuple[Array, Array]:
        (f, g), (r, x), size = jnp.split(rhs, [rows]), jnp.split(z, [rows]), jnp.linalg.norm(a)
        upper, lower = residual(products, [f, -r], a, x), residual(products, [g], adjoint(a), r)
        unit = size * norm(x) + norm(f)
        # Changing `a` along r mends the second equation. Where g = 0, so does moving all of r into f.
        mended = ratio(norm(lower), size * norm(r) + norm(g))
        mended = jnp.where(norm(g) == 0, jnp.minimum(mended, ratio(norm(r), unit)), mended)
        return jnp.concatenate([upper, lower]), ratio(norm(upper), unit) + mended

    # A change in r moves x by up to its size over the smallest singular value.
    weights = jnp.where(jnp.arange(rows + columns)[:, None] < rows, unit_scale(_smallest(factors)), 1)
    return System(functools.partial(_apply, products, a), invert, check, weights)


def _described(products: Products, a: Array, factored: _Factored, _is_adjoint: bool) -> tuple[System, Equations]:
    """The system is its own adjoint."""
    (given, columns, factors), rows = factored, len(a)
    entries = magnitudes(a, given.high)

    def sizes(rhs: Array, z: Array) -> Array:
        (f, g), (r, x) = jnp.split(rhs, [rows]), jnp.split(z, [rows])
        # With g = 0, a good fit makes the second equation small. Its errors are then small beside the first's too.
        return jnp.concatenate([f + r + native(entries, x), jnp.where(g.any(0), g + native(entries.T, r), 0)])

    def by_rows(residual_of: Callable[..., Any], rhs: Unbounded, z: Unbounded) -> Any:
        (f, g), (r, x) = rhs.split(rows), z.split(rows)
        upper = residual_of(products, [f, r.negated()], given, columns, x)
        lower = residual_of(products, [g], given.moved(adjoint), columns.T, r)
        return jax.tree.map(lambda *halves: jnp.concatenate(halves), upper, lower)

    equations = Equations(
        sizes,
        functools.partial(by_rows, residual_by_rows),
        functools.partial(by_rows, exact_residual_by_rows),
        residual_roundoff(products, a.dtype),
        has_low_words(given),
    )
    return _system(products, a, factors), equations


def _ladder(tall: Array, products: Products) -> list[Rung]:
    (rows, columns), tiles = tall.shape, tiling(tall.shape[1])
    return make_ladder(products, tiles, [rows, tiles.block], tall.dtype, refinable_bound(columns))


@functools.partial(jax.jit, static_argnames="options")
def _refined(a: Words, b: Words, options: Options) -> Progress:
    is_wide, products, working = a.high.shape[0] < a.high.shape[1], options.products, a.high.dtype
    tall = a.moved(adjoint) if is_wide else a
    (rows, columns), column_shifts = tall.high.shape, -top_exponents(exponents(tall.high), 0)
    scaled = shifted(tall.high, column_shifts)

    def with_zeros(b: Array) -> Array:
        # JAX cannot transpose a float64 `pad` where the caller has x64 off.
        zeros = jnp.zeros((a.high.shape[1], b.shape[1]), working)
        return jnp.concatenate([zeros, b] if is_wide else [b, zeros])

    sides = b.moved(as_columns).moved(with_zeros)
    # The columns' shifts act on g where it is given, and on x where it is the answer.
    on_lower = jnp.pad(column_shifts.T, ((rows, 0), (0, 0)))
    before, after = (on_lower, 0 * on_lower) if is_wide else (0 * on_lower, on_lower)
    matrix, (f, excess) = lax.stop_gradient(scaled), right_side(lax.stop_gradient(sides), before)
    is_answer = (jnp.arange(rows + columns)[:, None] < rows) == is_wide
    units = Units(before, after, excess)
    goal = options.goal(units, is_answer)

    def attempt(factors: QR) -> Attempt:
        system, smallest = _system(products, matrix, factors), _smallest(factors)
        regular = is_regular(system.apply, system.invert, rows + columns, matrix, smallest, system.weights)
        noise = residual_roundoff(products, working) * jnp.linalg.norm(matrix) / smallest
        return refine(system, f.rounded(), goal._replace(noise=noise), regular)

    ladder = _ladder(matrix, products)
    factors, last, attempts = climb(ladder, matrix, factor_qr, attempt, finite_status(a.high, b.high))
    factored = _Factored(lax.stop_gradient(tall), column_shifts, factors)
    is_doubtful = doubtful_columns(*_described(products, matrix, factored, False), f, goal, last)
    return Progress(scaled, sides.high, factored, f, units, is_answer, last, attempts, is_doubtful)


@functools.partial(jax.jit, static_argnames=("shape", "options"))
def _result(progress: Progress, shape: tuple[int, ...], options: Options) -> Result:
    (rows, columns), last, ladder = progress.a.shape, progress.last, _ladder(progress.a, options.products)
    r, x = jnp.split(solution(progress, _apply, _described, options), [rows])
    updates, panels = qr_work(rows, tiling(columns))
    sweeps = MOST_PROBE_STEPS + last.iterations * float(x.shape[1])
    return settled(
        Result(
            value=(x if shape[0] == columns else r).reshape(shape),
            status=last.status,
            error=last.error,
            forward_error=last.forward_error,
            iterations=last.iterations,
            attempts=progress.attempts,
            int8_share=int8_share(ladder, updates, panels + (6.0 * rows + columns) * columns * sweeps),
            ladder=tuple(rung.configs for rung in ladder),
            check=None,
        ),
        options.dtype,
    )
