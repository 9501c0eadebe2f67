"""The cheapest float product that keeps the promise, for what INT8 does not serve."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.floats import converted, holds_tiny, narrow, real_parts, to_holder, unit_roundoff
from ..._arithmetic.levels import ZERO
from ..._engines.backends.interface import Backend, Scratch
from ..._engines.operand import Inputs
from ..._engines.panels import in_panels, plan_panels
from ..._engines.problem import Problem
from ..way import Way
from . import trees
from .compensated import COMPENSATED_ERROR, compensated_product

# The copies of a, b and c that each holds. One real product of the device's own fits the memory limit whole.
_COPIES = {"trees": (0, 0, 5), "compensated": (3, 3, 7)}


class Fallback(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    error: float  # of the final result, over `|a| |b|`
    stand_in: Way | None = None  # runs in place of floats, on a platform whose own cannot keep a bound
    for_subnormals: "Fallback | None" = None  # runs if an operand has one, which a CPU's floats would take for zero

    def product(self, backend: Backend, problem: Problem, a: Array, b: Array) -> Array:
        """Multiply in floats, and return the holder of the result's type."""
        if self.stand_in is not None:
            lines = replace(problem, rows=a.shape[1], columns=b.shape[2])
            return jnp.asarray(replace(self.stand_in, problem=lines).run(a, b, None, jnp.int32(ZERO))[0])
        in_floats = functools.partial(self._in_floats, backend, problem, a, b)
        if (other := self.for_subnormals) is None:
            return in_floats()
        with_care = functools.partial(other._in_floats, backend, problem, a, b)
        return jnp.asarray(lax.cond(holds_tiny([a]).any() | holds_tiny([b]).any(), with_care, in_floats))

    def _in_floats(self, backend: Backend, problem: Problem, a: Array, b: Array) -> Array:
        by_trees = functools.partial(trees.fallback_product, is_sharded=backend.devices > 1)
        products: dict[str, Callable[[Array, Array], Array]] = {"trees": by_trees, "compensated": compensated_product}
        multiply = products.get(self.name, _float_product)
        copies = _COPIES.get(self.name, (1, 1, 2) if problem.parts == 2 else (0, 0, 0))

        def panel(left: Inputs, right: Inputs) -> Array:
            product = multiply(converted(left.first, self.dtype), converted(right.first, self.dtype))
            return to_holder(narrow(narrow(product, problem.working_type), problem.result_type))

        panels = plan_panels(backend, a, b, Scratch(*(self.dtype.itemsize * count for count in copies)))
        return in_panels(panel, Inputs((a,), "left"), Inputs((b,), "right"), panels)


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
    twice_rounded = (wide != problem.working_type) * 2.0**-53

    def plain(name: str, dtype: np.dtype[Any]) -> Fallback:
        error = math.sqrt(problem.parts) * problem.real_inner * unit_roundoff(dtype)
        return Fallback(name, dtype, error if dtype == problem.result_type else problem.with_rounding(error))

    fallbacks = [
        plain("native", problem.working_type),
        plain("float64", wide),
        Fallback("trees", wide, problem.with_rounding(trees.fallback_error(problem.parts) + twice_rounded)),
        compensated := Fallback("compensated", wide, problem.with_rounding(COMPENSATED_ERROR + twice_rounded)),
    ]
    chosen = next((x for x in fallbacks if x.error <= tol), compensated)
    if chosen is compensated or jnp.finfo(problem.operand_type).minexp > jnp.finfo(chosen.dtype).minexp:
        return chosen
    other = compensated if chosen.dtype == wide else fallbacks[1]
    return chosen._replace(error=max(chosen.error, other.error), for_subnormals=other)
