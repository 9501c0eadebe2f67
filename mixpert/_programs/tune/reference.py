"""The run that `tune` measures errors against: `widen` to one word of float64, with float64 products at their tightest.

Unlike `widen`, it keeps the program's own constants and its 16-bit floats, and runs what has no rule as it is.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jax.lowering import platform_of
from ..._jax.primitive import product_p
from ..._jax.summed import summed_p, summed_product
from ..._jaxpr.jaxprs import Equation
from ..._jaxpr.program import Program
from ..._options import Options, tightest_tol
from ..._ways.platforms import require_ieee
from ..._widen.interpreter import Interpreter, Rule, Step, Widening, is_floating
from ..._widen.rules.one_word import first_words
from ..._widen.running import evaluate, widening_settings
from ..._widen.table import known_rule
from ..emulate.products import avals, dot_params_of, on_int8, product_in


def _widens(aval: Any) -> bool:
    return is_floating(aval) and jnp.finfo(aval.dtype).bits >= 32


def accurate_product(eqn: Equation, operands: Sequence[Any]) -> Array:
    """Of a dot or a convolution, in float64. x64 must be on."""
    result = avals(eqn)[2].dtype
    dtype = np.promote_types(result, np.float64)
    lhs, rhs = (jnp.asarray(x, dtype if jnp.iscomplexobj(x) else np.float64) for x in operands[:2])
    if eqn.primitive is summed_p:
        return summed_product(lhs, rhs, dtype, Options(tol=0))
    if result == dtype:
        return on_int8(eqn, lhs, rhs, Options(tol=tightest_tol(dtype)))
    primitive = lax.dot_general_p if eqn.primitive is product_p else eqn.primitive
    found: Array = primitive.bind(lhs, rhs, **dot_params_of(eqn.params) | {"preferred_element_type": dtype})
    return found


def _rule_for(step: Step) -> Rule:
    product = product_in(step.eqn)
    is_open = product and product.is_visible and product.native_because is None and len(step.results) == 1
    is_exact = step.eqn.primitive is product_p and step.params["options"].tol == 0
    if is_open and not is_exact and step.widens(step.results[0]):
        return lambda step: [accurate_product(step.eqn, first_words(step))]
    return known_rule(step) or Step.as_declared


_HOW = Widening(np.dtype(np.float64), 1, _rule_for, reads_constants=False, widens=_widens)


def reference_result(program: Program) -> Any:
    """With its floats as NumPy arrays, so that no later step narrows them."""
    require_ieee(platform_of(*program.inputs), np.float64)
    operands = [(x,) if _widens(aval) else x for x, aval in zip(program.inputs, program.jaxpr.in_avals, strict=True)]
    with widening_settings(_HOW):
        found = jax.jit(lambda given: evaluate(Interpreter(_HOW), program.jaxpr, 1, given))(operands)
    outputs = zip(jax.tree.leaves(found), program.jaxpr.out_avals, strict=True)
    return program.result([np.asarray(x) if is_floating(aval) else x for x, aval in outputs])
