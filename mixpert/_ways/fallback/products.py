"""The cheapest float product that keeps the promise, for what INT8 does not serve."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.floats import cast_exactly, narrow, real_parts, to_holder, unit_roundoff
from ..._arithmetic.levels import ZERO
from ..._engines.backends.interface import Backend, Scratch
from ..._engines.operand import Inputs
from ..._engines.panels import in_panels, plan_panels
from ..._engines.problem import Problem
from ..way import Way
from . import trees
from .compensated import COMPENSATED_ERROR, compensated_product
from .subnormals import has_subnormals, in_round, over_rounds

_Product: TypeAlias = Callable[[Array, Array], Array]


class Fallback(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    error: float  # of the final result, over `|a| |b|`
    stand_in: Way | None = None  # runs in place of floats, on a platform whose own cannot keep a bound

    def for_operands(self, backend: Backend, problem: Problem, a: Array, b: Array) -> _Product:
        """A function that multiplies any lines of these operands, and returns the holder of the result's type."""
        if (stand_in := self.stand_in) is not None:
            return functools.partial(_by_way, stand_in, problem)

        def using(multiply: _Product, copies: tuple[int, int, int]) -> _Product:
            return functools.partial(_in_panels, backend, problem, self.dtype, multiply, copies)

        if self.name == "compensated":
            return using(compensated_product, (3, 3, 7))
        can_flush = jnp.finfo(problem.operand_type).minexp <= jnp.finfo(self.dtype).minexp
        in_rounds = can_flush and has_subnormals(backend, a, b)
        if self.name == "trees":
            return using(
                lambda x, y: trees.fallback_product(x, y, in_rounds, is_sharded=backend.devices > 1), (0, 0, 5)
            )
        # One real product of the device's own fits the memory limit whole.
        whole = using(_float_product, (1, 1, 2) if problem.parts == 2 else (0, 0, 0))
        return functools.partial(lax.cond, in_rounds, using(_in_rounds, (3, 3, 4)), whole) if can_flush else whole


def _by_way(way: Way, problem: Problem, a: Array, b: Array) -> Array:
    lines = replace(problem, rows=a.shape[1], columns=b.shape[2])
    return jnp.asarray(replace(way, problem=lines).run(a, b, None, jnp.int32(ZERO))[0])


def _in_panels(
    backend: Backend,
    problem: Problem,
    dtype: np.dtype[Any],
    multiply: _Product,
    copies: tuple[int, int, int],
    a: Array,
    b: Array,
) -> Array:
    """`multiply` holds so many `copies` of a, b and c."""

    def panel(left: Inputs, right: Inputs) -> Array:
        product = multiply(cast_exactly(left.first, dtype), cast_exactly(right.first, dtype))
        return to_holder(narrow(narrow(product, problem.working_type), problem.result_type))

    panels = plan_panels(backend, a, b, Scratch(*(dtype.itemsize * count for count in copies)))
    return in_panels(panel, Inputs((a,), "left"), Inputs((b,), "right"), panels)


def _in_rounds(a: Array, b: Array) -> Array:
    def add(index: Array, total: Array) -> Array:
        return total + _float_product(in_round(index, a, "left"), in_round(index, b, "right"))

    return over_rounds(add, jnp.zeros((*a.shape[:2], b.shape[2]), a.dtype), True)


def _float_product(a: Array, b: Array) -> Array:
    if not jnp.iscomplexobj(a):
        return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)  # or a GPU would use TF32
    # By parts, since a library's complex product ends by multiplying with 1 + 0j, which turns Inf into NaN.
    (a_real, a_imaginary), (b_real, b_imaginary) = real_parts(a), real_parts(b)
    return lax.complex(
        _float_product(a_real, b_real) - _float_product(a_imaginary, b_imaginary),
        _float_product(a_real, b_imaginary) + _float_product(a_imaginary, b_real),
    )


def choose_fallback(problem: Problem, tol: float) -> Fallback:
    """A float sum of n products, in any order, is off by at most `n * u` times the sum of their magnitudes."""
    wide = np.dtype(np.complex128 if problem.parts == 2 else np.float64)
    for dtype in (problem.working_type, wide):
        error = math.sqrt(problem.parts) * problem.real_inner * unit_roundoff(dtype)
        error = error if dtype == problem.result_type else problem.with_rounding(error)
        if error <= tol:
            return Fallback("native" if dtype == problem.working_type else "float64", dtype, error)
    twice_rounded = (wide != problem.working_type) * 2.0**-53
    error = problem.with_rounding(trees.fallback_error(problem.parts) + twice_rounded)
    if error <= tol:
        return Fallback("trees", wide, error)
    return Fallback("compensated", wide, problem.with_rounding(COMPENSATED_ERROR + twice_rounded))
