"""The derivatives of a solution, from the factors that gave it.

A tangent has a size of its own, unrelated to the right side's. So it stays in the caller's units, and is scaled only
inside the linear solve, by its own size.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._scaling import shifted, times_power
from ._refine import Goal, System, refine, right_side
from ._result import Status


class Equation(NamedTuple):
    """The equilibrated `K(a) z = f`. The callables close over no arrays."""

    apply: Callable[[Array, Array], Array]  # (a, z) to K z
    # From a, its factors, whether K's adjoint is meant, and f: z in units of 2**growth, and that growth.
    solve: Callable[[Array, Any, bool, Array], tuple[Array, Array | int]]


class Units(NamedTuple):
    """`f = b * 2**(rows - excess)` and `x = z * 2**(unknowns + excess)`, for the caller's b and x."""

    rows: Array
    unknowns: Array
    excess: Array


def by_refinement(
    system: Callable[[Array, Any, bool], System], tol: float, a: Array, factors: Any, is_adjoint: bool, f: Array
) -> tuple[Array, int]:
    attempt = refine(system(a, factors, is_adjoint), f, Goal(tol))
    has_value = (attempt.status == int(Status.CONVERGED)) | (attempt.status == int(Status.UNDERFLOW))
    return jnp.where(has_value, attempt.value, jnp.nan), 0


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_solution(equation: Equation, a: Array, b: Array, factors: Any, z: Array, units: Units) -> Array:
    """The x of `z`, with the derivatives of the exact solution."""
    return shifted(z, units.unknowns + units.excess)


@as_solution.defjvp
def _solution_jvp(equation: Equation, primals: Any, tangents: Any) -> tuple[Array, Array]:
    a, _, factors, _, (rows, unknowns, excess) = primals
    x = as_solution(equation, *primals)

    def solved(b: Array, before: Array, after: Array, is_adjoint: bool) -> Array:
        f, own_excess = right_side(b, before)
        z, growth = equation.solve(lax.stop_gradient(a), factors, is_adjoint, f)
        return shifted(z, after + own_excess + growth)

    _, moved = jax.jvp(lambda a: equation.apply(a, shifted(x, -unknowns - excess)), (a,), (tangents[0],))
    return x, lax.custom_linear_solve(
        lambda x: times_power(equation.apply(a, times_power(x, -unknowns)), -rows),
        tangents[1] - times_power(moved, excess - rows),
        solve=lambda _, b: solved(b, rows, unknowns, False),
        transpose_solve=lambda _, b: solved(b.conj(), unknowns, rows, True).conj(),
    )
