"""What `solve` and `lstsq` do once they have factors and a first answer."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array, lax

from .._products import Products
from .._scaling import shifted
from ._derivatives import Equation, Units, as_solution, by_refinement
from ._entrywise import Equations, refine_entrywise
from ._ladder import Attempt
from ._refine import Goal, System
from ._unbounded import Unbounded

Describe: TypeAlias = Callable[[Products, Array, Any, bool], tuple[System, Equations]]
"""K, from the equilibrated matrix, its factors, and whether K's adjoint is meant."""


class Options(NamedTuple):
    tol: float
    is_to_last_digit: bool
    products: Products
    dtype: np.dtype[Any]  # of the answer

    def goal(self, units: Units, is_answer: Array | bool) -> Goal:
        shifts, is_checked = units.unknowns + units.excess, self.products.scheme != "native"
        return Goal(self.tol, self.is_to_last_digit, shifts, is_answer, dtype=self.dtype, checks_answer=is_checked)


class Progress(NamedTuple):
    a: Array  # equilibrated. Only this and b have derivatives
    b: Array
    factors: Any
    f: Unbounded
    units: Units
    is_answer: Array | bool
    last: Attempt
    attempts: Array
    is_doubtful: Array  # for each column
    exponent: Array | int = 0  # of each entry of `last.value`


def without_doubt(progress: Progress, describe: Describe, options: Options) -> Progress:
    """Most problems leave none, and outside `jit` they need not wait for this stage to compile."""
    if isinstance(progress.is_doubtful, jax.core.Tracer) or np.any(jax.device_get(progress.is_doubtful)):
        last, exponent = _entrywise(progress, describe, options)
        return progress._replace(last=last, exponent=exponent)
    return progress


@functools.partial(jax.jit, static_argnames=("describe", "options"))
def _entrywise(progress: Progress, describe: Describe, options: Options) -> tuple[Attempt, Array]:
    described = describe(options.products, lax.stop_gradient(progress.a), progress.factors, False)
    goal = options.goal(progress.units, progress.is_answer)
    return refine_entrywise(*described, progress.f, goal, progress.last, progress.is_doubtful)


def solution(
    progress: Progress, apply: Callable[[Products, Array, Array], Array], describe: Describe, options: Options
) -> Array:
    """In the caller's units, with its derivatives."""
    solve = functools.partial(by_refinement, functools.partial(describe, options.products), options.tol)
    x = shifted(progress.last.value, progress.exponent + progress.units.unknowns + progress.units.excess)
    equation = Equation(functools.partial(apply, options.products), solve)
    return as_solution(equation, progress.a, progress.b, progress.factors, x, progress.units)
