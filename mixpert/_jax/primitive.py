"""The product as a JAX primitive. It has `dot_general`'s parameters, and borrows that primitive's rules by tracing them
and swapping each `dot_general` that they emit.

Its operands are `lhs`, `rhs` and then the leaves of a prepared operand's packing, if there is one.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from .._jaxpr.jaxprs import Equation, Jaxpr, rebind
from .._jaxpr.walk import walk
from .._options import Options, WordOptions
from .._ways.choice import check_options
from .._ways.packing import Packing
from .contraction import Contraction, contraction, without_transposes
from .integers import integer_product
from .lowering import PlannedCall, device_of_rule, own_settings, plan_call, plan_eager_call, target_of
from .nominal import for_dot, nominal
from .sharding import layout_of

product_p = core.Primitive("mixpert_dot_general")


def bind(lhs: Array, rhs: Array, options: Options, packing: Packing | None, dot_params: dict[str, Any]) -> Array:
    preferred = dot_params.get("preferred_element_type")
    if preferred is not None and not jnp.issubdtype(preferred, jnp.inexact):
        in_floats = functools.partial(
            bind, lhs, rhs, options, None, dot_params | {"preferred_element_type": np.dtype("float32")}
        )
        return integer_product(lhs, rhs, dot_params, in_floats if options.tol == 0 else None)
    is_complex = any(jnp.issubdtype(jax.typeof(x).dtype, jnp.complexfloating) for x in (lhs, rhs))
    if is_complex and preferred is not None and not jnp.issubdtype(preferred, jnp.complexfloating):
        whole = dot_params | {"preferred_element_type": np.promote_types(preferred, np.complex64)}
        return bind(lhs, rhs, options, packing, whole).real.astype(preferred)  # as `dot_general` gives
    if packing is None:
        (lhs,), (rhs,), dot_params = without_transposes((lhs,), (rhs,), dot_params)
    leaves, structure = jax.tree.flatten(packing)
    result: Array = product_p.bind(lhs, rhs, *leaves, options=options, packing=structure, **dot_params)
    return result


def is_floating_dot(eqn: core.JaxprEqn) -> bool:
    return eqn.primitive is lax.dot_general_p and jnp.issubdtype(eqn.outvars[0].aval.dtype, jnp.inexact)  # type: ignore[attr-defined]


def with_dots_replaced(
    fn: Callable[..., Any], replace: Callable[..., Array], *args: Any, stand_in: Callable[[Any], Any] = nominal
) -> Any:
    """Call `fn`, with `replace(lhs, rhs, dot_params)` in place of each `dot_general`, under `jit` too.

    It is traced on `stand_in(x)` for each argument, and so must not convert one before it is multiplied.
    """
    traced, shapes = jax.make_jaxpr(fn, return_shape=True)(*jax.tree.map(stand_in, args))
    return jax.tree.unflatten(jax.tree.structure(shapes), evaluate(traced, replace, jax.tree.leaves(args)))


def evaluate(traced: Jaxpr, replace: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
    """An argument may be a tuple of words, which are all moved alike on their way to a product."""

    def run(eqn: Equation, inputs: list[Any]) -> list[Any]:
        if eqn.primitive is lax.dot_general_p:
            return [replace(*inputs, eqn.params | {"preferred_element_type": eqn.outvars[0].aval.dtype})]  # type: ignore[attr-defined]
        if eqn.primitive is core.primitives.jit_p:
            return walk(eqn.params["jaxpr"], inputs, run)
        if inputs and isinstance(inputs[0], tuple):
            return [tuple(rebind(eqn, [word, *inputs[1:]])[0] for word in inputs[0])]
        return rebind(eqn, inputs)

    return walk(traced, args, run)


def emulated(
    fn: Callable[..., Any],
    options: Options,
    *args: Any,
    packing: Packing | None = None,
    stand_in: Callable[[Any], Any] = nominal,
) -> Any:
    """Call one of JAX's own product functions with its products on INT8."""
    return with_dots_replaced(fn, lambda x, y, params: bind(x, y, options, packing, params), *args, stand_in=stand_in)


def emulated_matmul(lhs: Array, rhs: Array, options: Options, packing: Packing | None) -> Array:
    """`emulated(jnp.matmul, ...)`, with the trace kept from call to call."""
    traced = _native_matmul.trace(nominal(lhs), nominal(rhs)).jaxpr
    result: Array = evaluate(traced, lambda x, y, params: bind(x, y, options, packing, params), [lhs, rhs])[0]
    return result


_native_matmul = jax.jit(jnp.matmul)


def contraction_of(lhs: Any, rhs: Any, options: Options, dot_params: dict[str, Any]) -> Contraction:
    """`lhs` and `rhs` are abstract values."""
    own = _contraction_of(lhs, rhs, jax.sharding.get_abstract_mesh(), **dot_params)
    return own.of_words(options.words) if isinstance(options, WordOptions) else own


@functools.lru_cache(maxsize=1024)
def _contraction_of(lhs: Any, rhs: Any, _mesh: Any, **dot_params: Any) -> Contraction:
    result = _result_of(lhs, rhs, dot_params)
    if result.sharding.spec.unreduced:
        raise ValueError(
            "Partial sums are added as integers, so the result cannot stay unreduced. Leave that out of out_sharding."
        )
    plain = contraction(lhs, rhs, dot_params["dimension_numbers"], result.dtype)
    return dataclasses.replace(plain, layout=layout_of(plain, lhs, rhs, result))


def _result_of(lhs: Any, rhs: Any, dot_params: dict[str, Any]) -> Any:
    return lax.dot_general_p.abstract_eval(for_dot(lhs, dot_params), for_dot(rhs, dot_params), **dot_params)[0]


def abstract_eval(lhs: Any, rhs: Any, *leaves: Any, options: Options, packing: Any, **dot_params: Any) -> Any:
    result = _result_of(lhs, rhs, dot_params)
    # Bad options are reported here, where the caller is still on the stack. A symbolic size is reported when lowered.
    options.tolerance(result.dtype)
    if options.config is not None or result.sharding.spec.unreduced:  # which `contraction_of` refuses
        check_options(contraction_of(lhs, rhs, options, dot_params).problem, options)
    return result


def _run_eagerly(lhs: Array, rhs: Array, *leaves: Array, options: Options, packing: Any, **dot_params: Any) -> Any:
    """Outside `jit`, a fallback is reported by an ordinary warning or exception."""
    own = contraction_of(jax.typeof(lhs), jax.typeof(rhs), options, dot_params)
    unflattened = jax.tree.unflatten(packing, leaves)
    call = plan_eager_call(own, options, unflattened, lhs, rhs)
    result, outcome = call.run_now(lhs, rhs, unflattened)
    if options.fallback != "allow":
        call.report_fallback(outcome)
    return result


def _lower(platform: str | None, ctx: Any, *operands: Any, options: Options, packing: Any, **dot_params: Any) -> Any:
    call = plan_lowering(platform, ctx, options, jax.tree.unflatten(packing, ctx.avals_in[2:]), dot_params)

    def run(lhs: Array, rhs: Array, *leaves: Array) -> Any:
        return call.run_inside_program(lhs, rhs, jax.tree.unflatten(packing, leaves))

    return lowered(run, ctx, operands)


def plan_lowering(
    platform: str | None, ctx: Any, options: Options, packing: Packing | None, dot_params: dict[str, Any]
) -> PlannedCall:
    platform, devices = target_of(ctx, platform)
    own = contraction_of(ctx.avals_in[0], ctx.avals_in[1], options, dot_params)
    return plan_call(own, options, platform, packing, devices, device_of_rule(ctx))


def lowered(run: Callable[..., Any], ctx: Any, operands: Sequence[Any]) -> Any:
    # Inside shard_map each device's product is its own, so nothing need track which values vary.
    ctx = ctx.replace(avals_in=[jax.core.ShapedArray(x.shape, x.dtype, sharding=x.sharding) for x in ctx.avals_in])
    with own_settings():
        return mlir.lower_fun(run, multiple_results=len(ctx.avals_out) > 1)(ctx, *operands)


def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, options: Options, packing: Any, **dot_params: Any
) -> tuple[Array, Any]:
    """Derivatives use the floats, never a packing."""
    lhs, rhs = primals[:2]
    result = product_p.bind(*primals, options=options, packing=packing, **dot_params)
    pairs = ((tangents[0], rhs), (lhs, tangents[1]))
    terms = [bind(x, y, options, None, dot_params) for x, y in pairs if ad.Zero not in (type(x), type(y))]
    return result, functools.reduce(lax.add, terms) if terms else ad.Zero(jax.typeof(result).to_tangent_aval())


def _transpose(
    cotangent: Any, lhs: Any, rhs: Any, *leaves: Any, options: Options, packing: Any, **dot_params: Any
) -> list[Any]:
    is_left = ad.is_undefined_primal(lhs)
    linear, fixed = (lhs, rhs) if is_left else (rhs, lhs)

    def native_transpose(cotangent: Array, fixed: Array) -> Any:
        def dot(x: Array) -> Any:
            return lax.dot_general_p.bind(*((x, fixed) if is_left else (fixed, x)), **dot_params)

        return jax.linear_transpose(dot, linear.aval)(cotangent)[0]

    transpose = functools.partial(emulated, native_transpose, options, stand_in=lambda x: for_dot(x, dot_params))
    with jax.enable_x64(jax.enable_x64.value or nominal(linear.aval) is not linear.aval):
        transposed = None if type(cotangent) is ad.Zero else transpose(cotangent, fixed)
    return [*((transposed, None) if is_left else (None, transposed)), *[None] * len(leaves)]


def _batch(
    axis: Any,
    operands: Sequence[Array],
    axes: Sequence[int | None],
    *,
    options: Options,
    packing: Any,
    **dot_params: Any,
) -> tuple[Array, int | None]:
    """The mapped axis joins the product's own, so the branches inside stay branches."""
    if all(mapped is None for mapped in axes[:2]):
        kept = jax.tree.unflatten(packing, operands[2:]) if all(mapped is None for mapped in axes) else None
        return bind(operands[0], operands[1], options, kept, dot_params), None
    kept = jax.tree.unflatten(packing, operands[2:])
    if kept is not None and any(mapped is not None for mapped in (axes[kept.side == "right"], *axes[2:])):
        kept = None
    dot = jax.vmap(functools.partial(lax.dot_general_p.bind, **dot_params), tuple(axes[:2]))
    return emulated(dot, options, *operands[:2], packing=kept, stand_in=lambda x: for_dot(x, dot_params)), 0


product_p.def_abstract_eval(abstract_eval)
product_p.def_impl(_run_eagerly)
ad.primitive_jvps[product_p] = _jvp
ad.primitive_transposes[product_p] = _transpose
batching.fancy_primitive_batchers[product_p] = _batch
mlir.register_lowering(product_p, functools.partial(_lower, None))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(product_p, functools.partial(_lower, _platform), platform=_platform)
