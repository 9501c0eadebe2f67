"""A value that stands in for a product, and that JAX differentiates and transposes as that product.

The steps that computed it would not serve. A product that was joined to another seems to depend on the other's
operand, and so to be linear in it. And the transpose of a convolution's patches adds in floats.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from ..._jaxpr import jaxprs
from ..._jaxpr.jaxprs import Equation
from ..._jaxpr.walk import walk
from ..._options import Options
from .products import dot_params_of, on_int8

stand_in_p = Primitive("mixpert_stand_in")
"""Its operands are the value and the product's two. `native` is the product as a function of those two."""

_Native = Callable[[Array, Array], Array]


def standing_in(value: Array, eqn: Equation, lhs: Array, rhs: Array, options: Options) -> Array:
    native = functools.partial(eqn.primitive.bind, **dot_params_of(eqn.params))
    result: Array = stand_in_p.bind(value, lhs, rhs, native=native, options=options)
    return result


def moved(eqn: Equation, lhs: Array, rhs: Array, options: Options) -> Array:
    """A dot or a convolution on INT8, and its derivatives too."""
    value = on_int8(eqn, lhs, rhs, options)
    return value if eqn.primitive is lax.dot_general_p else standing_in(value, eqn, lhs, rhs, options)


def _alone(lhs: Array, rhs: Array, *, native: _Native, options: Options) -> Array:
    def run(eqn: Equation, args: list[Any]) -> list[Any]:
        is_product = eqn.primitive in (lax.dot_general_p, lax.conv_general_dilated_p)
        return [moved(eqn, args[0], args[1], options)] if is_product else jaxprs.rebind(eqn, args)

    result: Array = walk(jax.make_jaxpr(native)(lhs, rhs), [lhs, rhs], run)[0]
    return result


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
    result = stand_in_p.bind(*primals, **params)
    pairs = (tangents[1], primals[2]), (primals[1], tangents[2])
    terms = [_alone(x, y, **params) for x, y in pairs if ad.Zero not in (type(x), type(y))]
    return result, functools.reduce(lax.add, terms) if terms else ad.Zero(jax.typeof(result).to_tangent_aval())


def _transpose(cotangent: Any, _: Any, lhs: Any, rhs: Any, *, native: _Native, options: Options) -> list[Any]:
    is_left = ad.is_undefined_primal(lhs)
    linear, fixed = (lhs, rhs) if is_left else (rhs, lhs)

    def native_transpose(cotangent: Array, fixed: Array) -> Any:
        transposed = jax.linear_transpose(lambda x: native(x, fixed) if is_left else native(fixed, x), linear.aval)
        return transposed(cotangent)[0]

    result = None if type(cotangent) is ad.Zero else _alone(cotangent, fixed, native=native_transpose, options=options)
    return [None, result, None] if is_left else [None, None, result]


def _batch(
    _: Any, operands: Sequence[Array], axes: Sequence[Any], *, native: _Native, options: Options
) -> tuple[Array, int | None]:
    value, lhs, rhs = operands
    if axes[1] is None and axes[2] is None:
        own = value if axes[0] is None else _alone(lhs, rhs, native=native, options=options)
        return stand_in_p.bind(own, lhs, rhs, native=native, options=options), None
    mapped = jax.vmap(native, tuple(axes[1:]), axes[0] or 0)
    if axes[0] is None:  # an empty convolution, whose zeros depend on nothing
        return _alone(lhs, rhs, native=mapped, options=options), 0
    return stand_in_p.bind(*operands, native=mapped, options=options), axes[0]


def _split_tracers(trace: Any, *operands: Any, **params: Any) -> Any:
    """JAX is parting what is linear from what is known. A product of two known operands is known."""
    value, lhs, rhs = (trace.to_jaxpr_tracer(x).pval for x in operands)
    if not value.is_known() and lhs.is_known() and rhs.is_known():
        return _alone(lhs.get_known(), rhs.get_known(), **params)
    return trace.default_process_primitive(stand_in_p, operands, params)


def _split_equation(_: Any, unknown: Sequence[bool], present: Sequence[bool], eqn: Equation) -> tuple[Any, ...]:
    """The same under `remat`: the known and the staged equation, the result's two flags, and the values to save."""
    is_unknown, first = any(unknown[1:]), 0
    if unknown[0] and not is_unknown:
        alone = jax.jit(functools.partial(_alone, **eqn.params))
        [call] = jax.make_jaxpr(alone)(*(x.aval for x in eqn.invars[1:])).eqns
        eqn, first = eqn.replace(primitive=call.primitive, params=call.params, invars=eqn.invars[1:]), 1
    saved = [x for x, is_present in zip(eqn.invars, present[first:], strict=True) if not is_present]
    return None if is_unknown else eqn, eqn, [is_unknown], [True], jaxprs.variables(saved)


stand_in_p.def_impl(lambda value, *_, **__: value)
stand_in_p.def_abstract_eval(lambda value, *_, **__: value)
mlir.register_lowering(stand_in_p, lambda _, value, *__, **___: [value])
ad.primitive_jvps[stand_in_p] = _jvp
ad.primitive_transposes[stand_in_p] = _transpose
batching.fancy_primitive_batchers[stand_in_p] = _batch
partial_eval.custom_partial_eval_rules[stand_in_p] = _split_tracers
partial_eval.partial_eval_jaxpr_custom_rules[stand_in_p] = _split_equation
