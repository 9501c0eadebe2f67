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

from .._input import Words
from .._scaling import shifted, times_power
from .._settings import own_settings
from ._entrywise import Equations, doubtful_columns, refine_entrywise
from ._refine import Goal, System, refine
from ._result import Status
from ._unbounded import Unbounded, right_side


class Equation(NamedTuple):
    """The equilibrated `K(a) z = f`. The callables close over no arrays."""

    apply: Callable[[Array, Array], Array]  # (a, z) to K z
    # From a, its factors, whether K's adjoint is meant, f, and the shifts that make z the caller's: z so shifted.
    solve: Callable[[Array, Any, bool, Unbounded, Array], Array]


class Units(NamedTuple):
    """`f = b * 2**(rows - excess)` and `x = z * 2**(unknowns + excess)`, for the caller's b and x."""

    rows: Array
    unknowns: Array
    excess: Array


def by_refinement(
    described: Callable[[Array, Any, bool], tuple[System, Equations]],
    tol: float,
    a: Array,
    factors: Any,
    is_adjoint: bool,
    f: Unbounded,
    shifts: Array,
) -> Array:
    (system, equations), goal = described(a, factors, is_adjoint), Goal(tol, shifts=shifts)
    last = refine(system, f.rounded(), goal)
    is_doubtful = doubtful_columns(system, equations, f, goal, last)
    last, exponent = refine_entrywise(system, equations, f, goal, last, is_doubtful)
    return jnp.where(last.status != int(Status.STALLED), shifted(last.value, exponent + shifts), jnp.nan)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def as_solution(equation: Equation, a: Array, b: Array, factors: Any, x: Array, units: Units) -> Array:
    """`x`, with the derivatives of the exact solution."""
    return x


@as_solution.defjvp
def _solution_jvp(equation: Equation, primals: Any, tangents: Any) -> tuple[Array, Array]:
    a, _, factors, _, (rows, unknowns, excess) = primals

    def solved(b: Array, before: Array, after: Array, is_adjoint: bool) -> Array:
        f, own_excess = right_side(Words(b), before)
        return equation.solve(*lax.stop_gradient((a, factors)), is_adjoint, f, after + own_excess)

    with own_settings(a.dtype):
        x = as_solution(equation, *primals)
        _, moved = jax.jvp(lambda a: equation.apply(a, shifted(x, -unknowns - excess)), (a,), (tangents[0],))
        return x, lax.custom_linear_solve(
            lambda x: times_power(equation.apply(a, times_power(x, -unknowns)), -rows),
            tangents[1] - times_power(moved, excess - rows),
            solve=lambda _, b: solved(b, rows, unknowns, False),
            transpose_solve=lambda _, b: solved(b.conj(), unknowns, rows, True).conj(),
        )
