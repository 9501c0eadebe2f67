"""The run that `tune` measures errors against: float32 widened to float64, and float64 products at their tightest."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jax.lowering import platform_of
from ..._jax.primitive import product_p
from ..._jax.summed import summed_p, summed_product
from ..._jax.word_primitive import words_p
from ..._options import Options, tightest_tol
from ..._ways.platforms import require_ieee
from ..emulate import jaxprs
from ..emulate.jaxprs import Equation
from ..emulate.outline import Step
from ..emulate.products import avals, dot_params_of, on_int8
from ..emulate.program import Program
from ..emulate.stepwise import Stepwise
from .metric import is_floating

_WIDER: dict[Any, Any] = {np.dtype(np.float32): np.dtype(np.float64), np.dtype(np.complex64): np.dtype(np.complex128)}
# Primitives that depend on the exact type of an operand, or hand it to code that does.
_TYPE_BOUND = frozenset(
    {"mixpert_late_call", "bitcast_convert_type", "nextafter", "pure_callback", "ffi_call", "linear_solve", "new_ref"}
)


def _wide(x: Any) -> Any:
    return x.astype(_WIDER[x.dtype]) if isinstance(x, Array) and not isinstance(x, jax.Ref) and x.dtype in _WIDER else x


def _wide_operands(eqn: Equation, args: Sequence[Any]) -> list[Any]:
    declared: list[Any] = [atom.aval for atom in eqn.invars]
    return [
        jnp.asarray(x if isinstance(x, Array) else np.asarray(x, aval.dtype), _WIDER[aval.dtype])
        if getattr(aval, "dtype", None) in _WIDER
        else x
        for x, aval in zip(args, declared, strict=True)
    ]


def _wide_params(params: dict[str, Any]) -> dict[str, Any]:
    return {name: _WIDER.get(x, x) if isinstance(x, np.dtype) else x for name, x in params.items()}


def _at_tightest(eqn: Equation, args: Sequence[Any]) -> Array:
    options = Options(tol=tightest_tol(dtype := avals(eqn)[2].dtype))
    if eqn.primitive is summed_p:
        return summed_product(args[0], args[1], dtype, options)
    return on_int8(eqn, args[0], args[1], options)


def accurate_product(eqn: Equation, args: Sequence[Any]) -> Array:
    """Of a dot or a convolution, in float64. x64 must be on."""
    operands = _wide_operands(eqn, args)[:2]
    if eqn.primitive is summed_p:
        return summed_product(operands[0], operands[1], _wide_params(eqn.params)["dtype"], Options(tol=0))
    if avals(eqn)[2].dtype not in _WIDER:
        return _at_tightest(eqn, operands)
    primitive = lax.dot_general_p if eqn.primitive is product_p else eqn.primitive
    result: Array = primitive.bind(*operands, **_wide_params(dot_params_of(eqn.params)))
    return result


class _Wide(Stepwise):
    def product(self, name: str, step: Step, args: list[Any]) -> Sequence[Any]:
        return [accurate_product(step.eqn, args)] if _can_widen(step) else self.plain(step.eqn, args)

    def traced_product(self, name: str, step: Step, args: list[Any]) -> Sequence[Any]:
        return [_at_tightest(step.eqn, args)] if _can_widen(step) else jaxprs.rebind(step.eqn, args)

    def enters(self, step: Step) -> bool:
        return True

    def plain(self, eqn: Equation, args: list[Any]) -> Sequence[Any]:
        inner = {key: x for key, x in jaxprs.inner_jaxprs(eqn.params).items() if not self._is_combiner(key, eqn)}
        if inner or eqn.effects or eqn.primitive.name in _TYPE_BOUND or "_prim" in eqn.params or _has_refs(args):
            return [_wide(x) for x in super().plain(eqn, self.as_declared(eqn, args))]
        operands, params = _wide_operands(eqn, args), _wide_params(eqn.params)
        if combiner := params.get("update_jaxpr"):
            scalar = jax.ShapeDtypeStruct((), operands[0].dtype)
            params["update_jaxpr"] = jax.make_jaxpr(functools.partial(self.run, combiner, ""))(scalar, scalar).jaxpr
        return jaxprs.rebind(eqn, operands, params)

    @staticmethod
    def _is_combiner(key: str, eqn: Equation) -> bool:
        return key == "update_jaxpr" and not eqn.params["update_consts"]

    def as_declared(self, eqn: Equation, args: list[Any]) -> list[Any]:
        declared: list[Any] = [getattr(atom.aval, "dtype", None) for atom in eqn.invars]
        return [
            jnp.asarray(x, dtype) if dtype in _WIDER and not isinstance(x, jax.Ref) else x
            for x, dtype in zip(args, declared, strict=True)
        ]


def _has_refs(args: Sequence[Any]) -> bool:
    return any(isinstance(x, jax.Ref) for x in args)


def _can_widen(step: Step) -> bool:
    """Not a product of wide numbers or one that is rounded correctly, which only needs wider operands."""
    assert step.product is not None
    if step.eqn.primitive is words_p or (step.eqn.primitive is product_p and step.eqn.params["options"].tol == 0):
        return False
    return (
        step.product.is_visible and step.product.native_because is None and bool(avals(step.eqn)[2].dtype.itemsize >= 4)
    )


def reference_run(program: Program) -> tuple[Any, int]:
    """The result, with its floats as NumPy arrays so that no later step narrows them, and its `while_loop` steps."""
    require_ieee(platform_of(*program.inputs), np.float64)
    runner = _Wide()
    with jax.enable_x64(True):
        outputs = runner.run(program.jaxpr, "", *program.inputs)
    return program.result([np.asarray(x) if is_floating(x) else x for x in outputs]), runner.loop_steps
