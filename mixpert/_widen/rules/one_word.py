"""In one word of float64 the device has each primitive itself, so one rule serves nearly all."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..._jaxpr import jaxprs
from ..interpreter import Step
from ..values import type_of_words

# These primitives depend on the exact type of an operand, or hand it to code that does.
_TYPE_BOUND = frozenset(
    {"mixpert_late_call", "bitcast_convert_type", "pure_callback", "ffi_call", "linear_solve", "new_ref"}
)


def can_run_natively(step: Step) -> bool:
    has_refs = not all(isinstance(x, jax.core.ShapedArray) for x in step.avals)
    inner = jaxprs.inner_jaxprs(step.params).keys() - (
        {"update_jaxpr"} if not step.params.get("update_consts") else set()
    )
    has_effects = any("NamedAxis" not in type(x).__name__ for x in step.eqn.effects)
    return not (inner or has_refs or has_effects or step.name in _TYPE_BOUND or "_prim" in step.params)


def widened_params(step: Step) -> dict[str, Any]:
    def widened(x: Any) -> Any:
        is_float = isinstance(x, np.dtype) and step.widens(jax.core.ShapedArray((), x))
        return type_of_words(step.real, x) if is_float else x

    return {name: widened(x) for name, x in step.params.items()}


def first_words(step: Step) -> list[Any]:
    return [x[0] if isinstance(x, tuple) else x for x in step.as_words()]


def natively(step: Step) -> Sequence[Any]:
    operands, params = first_words(step), widened_params(step)
    if "precision" in params:
        params["precision"] = None  # which may name an algorithm for narrower floats
    if combiner := params.get("update_jaxpr"):
        scalar = (jax.ShapeDtypeStruct((), operands[0].dtype),)
        run = functools.partial(step.interpreter.in_own_trace, combiner, pads=0)
        params["update_jaxpr"] = jax.make_jaxpr(run)([scalar, scalar]).jaxpr
    return jaxprs.rebind(step.eqn, operands, params)
