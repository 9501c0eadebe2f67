"""Square systems, by LU and refinement."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from mixpert.blocked.tiles import adjoint, tiling

from .._products import Backend, Products, Scheme, roundoff
from .._scaling import exponents, shifted, top_exponents
from ._arguments import check_matrix, check_right_side, floats, tolerance
from ._derivatives import Equation, Units, as_solution, by_refinement
from ._ladder import Attempt, climb, finite_status, int8_share, make_ladder, refinable_bound
from ._lu import LU, factor_lu, lu_work
from ._refine import Goal, System, ratio, refine, right_side
from ._regular import MOST_PROBE_STEPS, is_regular, smallest_singular_value
from ._residual import residual, residual_bound, residual_roundoff
from ._result import Result, reported, settled


def solve(
    a: ArrayLike,
    b: ArrayLike,
    tol: float | None = None,
    *,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
) -> Result:
    """Solve `a @ x = b`, with `|b - a @ x|[i] <= tol * (norm1(a[i]) * max|x| + |b[i]|)` checked on every row.

    The same is checked with the columns of `a` equilibrated. `b` is a vector or a matrix. Refinement goes on until x
    itself is right to `tol`. By default that is to its last digit, with 16 roundoffs for the check. A singular or
    non-finite system raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    a, b = floats(a, b)
    check_matrix(a, square=True)
    check_right_side(a, b)
    return reported(_solve(a, b, tolerance(tol, a.dtype, 16), tol is None, Products(scheme, backend)))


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
        return rest, ratio(jnp.abs(rest), jnp.abs(b) + reach).max(initial=0) * (1 + 2 * (n + 8) * u) + residual_bound(
            a.dtype
        )

    return System(
        functools.partial(products.working, a), factors.invert_adjoint if is_adjoint else factors.invert, check
    )


@functools.partial(jax.jit, static_argnames=("tol", "is_to_last_digit", "products"))
def _solve(a: Array, b: Array, tol: float, is_to_last_digit: bool, products: Products) -> Result:
    n, tiles = len(a), tiling(len(a))
    input_status = finite_status(a, b)
    rows = -top_exponents(exponents(a), 1)
    columns = -top_exponents(exponents(a) + rows, 0)
    scaled, sides = shifted(a, rows + columns), b if b.ndim == 2 else b[:, None]
    matrix, (rhs, excess) = lax.stop_gradient(scaled), right_side(lax.stop_gradient(sides), rows)

    def attempt(factors: LU) -> Attempt:
        system = _system(products, matrix, factors, False, columns)
        smallest = smallest_singular_value(factors.invert, factors.invert_adjoint, matrix)
        regular = is_regular(system.apply, system.invert, n, matrix, smallest)
        noise = residual_roundoff(products, a.dtype) * jnp.linalg.norm(matrix) / smallest
        return refine(system, rhs, Goal(tol, is_to_last_digit, columns.T + excess, noise=noise), regular)

    ladder = make_ladder(products, tiles, [tiles.block], a.dtype, refinable_bound(n))
    factors, last, attempts = climb(ladder, matrix, factor_lu, attempt, input_status)
    equation = Equation(products.working, functools.partial(by_refinement, functools.partial(_system, products), tol))
    x = as_solution(equation, scaled, sides, factors, last.value, Units(rows, columns.T, excess))

    updates, panels = lu_work(tiles)
    sweeps = MOST_PROBE_STEPS + last.iterations * float(rhs.shape[1])
    return settled(
        Result(
            value=x.reshape(b.shape),
            status=last.status,
            error=last.error,
            forward_error=last.forward_error,
            iterations=last.iterations,
            attempts=attempts,
            int8_share=int8_share(ladder, updates, panels + 2.0 * n * n * sweeps),
            ladder=tuple(rung.configs for rung in ladder),
            check=None,
        )
    )
