"""Least squares, by QR and Björck's refinement of the augmented system `r + a x = f`, `a^H r = g`.

With g = 0, x is the least-squares solution of `a x = f`. With f = 0, r is the shortest solution of `a^H r = g`.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from mixpert.blocked.tiles import adjoint, tiling

from .._products import Backend, Products, Scheme
from .._scaling import exponents, shifted, top_exponents, unit_scale
from ._arguments import check_matrix, check_right_side, floats, tolerance
from ._derivatives import Equation, Units, as_solution, by_refinement
from ._ladder import Attempt, climb, finite_status, int8_share, make_ladder, refinable_bound
from ._qr import QR, factor_qr, qr_work
from ._refine import Goal, System, ratio, refine, right_side
from ._regular import MOST_PROBE_STEPS, is_regular, smallest_singular_value
from ._residual import residual, residual_roundoff
from ._result import Result, reported, settled


def lstsq(
    a: ArrayLike,
    b: ArrayLike,
    tol: float | None = None,
    *,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
) -> Result:
    """Minimise `norm2(a @ x - b)` to a backward error of `tol`, or find the shortest solution if `a` is wide.

    The error is in the Frobenius norm of the equilibrated `a`. Refinement goes on until x itself is right to `tol`. By
    default that is to its last digit, with 16 roundoffs for the backward error. A rank-deficient or non-finite problem
    raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    a, b = floats(a, b)
    check_matrix(a, square=False)
    check_right_side(a, b)
    return reported(_lstsq(a, b, tolerance(tol, a.dtype, 16), tol is None, Products(scheme, backend)))


def _apply(products: Products, a: Array, z: Array) -> Array:
    r, x = jnp.split(z, [len(a)])
    return jnp.concatenate([r + products.working(a, x), products.working(adjoint(a), r)])


def _smallest(factors: QR) -> Array:
    return smallest_singular_value(factors.invert_r, factors.invert_r_adjoint, factors.r)


def _system(products: Products, a: Array, factors: QR, is_adjoint: bool = False) -> System:
    """The system is its own adjoint."""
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
        return jnp.concatenate([upper, lower]), (ratio(norm(upper), unit) + mended).max(initial=0)

    # A change in r moves x by up to its size over the smallest singular value.
    weights = jnp.where(jnp.arange(rows + columns)[:, None] < rows, unit_scale(_smallest(factors)), 1)
    return System(functools.partial(_apply, products, a), invert, check, weights)


@functools.partial(jax.jit, static_argnames=("tol", "is_to_last_digit", "products"))
def _lstsq(a: Array, b: Array, tol: float, is_to_last_digit: bool, products: Products) -> Result:
    is_wide = a.shape[0] < a.shape[1]
    tall, sides = adjoint(a) if is_wide else a, b if b.ndim == 2 else b[:, None]
    (rows, columns), column_shifts = tall.shape, -top_exponents(exponents(tall), 0)
    scaled, sides = shifted(tall, column_shifts), jnp.pad(sides, ((rows, 0) if is_wide else (0, columns), (0, 0)))
    # The columns' shifts act on g where it is given, and on x where it is the answer.
    on_lower = jnp.pad(column_shifts.T, ((rows, 0), (0, 0)))
    before, after = (on_lower, 0 * on_lower) if is_wide else (0 * on_lower, on_lower)
    matrix, (rhs, excess) = lax.stop_gradient(scaled), right_side(lax.stop_gradient(sides), before)
    is_answer = (jnp.arange(rows + columns)[:, None] < rows) == is_wide

    def attempt(factors: QR) -> Attempt:
        system, smallest = _system(products, matrix, factors), _smallest(factors)
        regular = is_regular(system.apply, system.invert, rows + columns, matrix, smallest, system.weights)
        noise = residual_roundoff(products, a.dtype) * jnp.linalg.norm(matrix) / smallest
        return refine(system, rhs, Goal(tol, is_to_last_digit, after + excess, is_answer, noise), regular)

    tiles = tiling(columns)
    ladder = make_ladder(products, tiles, [rows, tiles.block], a.dtype, refinable_bound(columns))
    factors, last, attempts = climb(ladder, matrix, factor_qr, attempt, finite_status(a, b))
    solve = functools.partial(by_refinement, functools.partial(_system, products), tol)
    equation, units = Equation(functools.partial(_apply, products), solve), Units(before, after, excess)
    r, x = jnp.split(as_solution(equation, scaled, sides, factors, last.value, units), [rows])

    updates, panels = qr_work(rows, tiles)
    sweeps = MOST_PROBE_STEPS + last.iterations * float(rhs.shape[1])
    return settled(
        Result(
            value=(r if is_wide else x).reshape(a.shape[1], *b.shape[1:]),
            status=last.status,
            error=last.error,
            forward_error=last.forward_error,
            iterations=last.iterations,
            attempts=attempts,
            int8_share=int8_share(ladder, updates, panels + (6.0 * rows + columns) * columns * sweeps),
            ladder=tuple(rung.configs for rung in ladder),
            check=None,
        )
    )
