"""A product whose operands are first summed over an axis of their own, with the promise over all its terms.

    c[b, m, n] = sum over k, p and q of x[b, m, k, p] * y[b, n, k, q]

The sums over p and q are rounded correctly, and multiplied within what that leaves of `tol`. Where it leaves too
little, or a sum is not finite, the entry is itself rounded correctly.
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

from .._arithmetic.floats import holder, unit_roundoff
from .._arithmetic.settings import standard_rules
from .._arithmetic.summed_terms import STRETCH, Summed, nearest_sum, restored, stored
from .._arithmetic.words import as_rounded
from .._engines.operand import Inputs
from .._engines.panels import in_tiles
from .._options import Options, tightest_tol
from .._ways.platforms import is_wholly_ieee
from .contraction import contraction
from .lowering import own_settings, platform_of, target_of
from .primitive import bind, lowered

summed_p = core.Primitive("mixpert_summed_product")

_INNER_AND_BATCH = ((2,), (2,)), ((0,), (0,))
# What `nearest_sum` holds for each real part of an entry, and of a line's value in a stretch.
_BYTES_PER_ENTRY = 192
_BYTES_PER_VALUE = 48
_FREE_BYTES = 32 << 20


def summed_product(x: Array, y: Array, dtype: np.dtype[Any], options: Options) -> Array:
    """From (batch, rows, inner, p) and (batch, columns, inner, q) to (batch, rows, columns)."""
    if not jnp.issubdtype(dtype, jnp.complexfloating) and (jnp.iscomplexobj(x) or jnp.iscomplexobj(y)):
        return summed_product(x, y, np.promote_types(dtype, np.complex64), options).real.astype(dtype)
    if x.shape[3] == y.shape[3] == 1:
        return _dot(bind, lax.squeeze(x, [3]), lax.squeeze(y, [3]), _INNER_AND_BATCH, dtype, options)
    result: Array = summed_p.bind(x, y, dtype=np.dtype(dtype), options=options)
    return result


def rounded_sum(x: Array, dtype: np.dtype[Any], options: Options) -> Array:
    """Over the last axis, to the nearest float."""
    ones = jnp.ones_like(x, dtype, x.shape[-1:])
    return _dot(bind, x, ones, (((x.ndim - 1,), (0,)), ((), ())), dtype, Options(tol=0, backend=options.backend))


def _dot(dot: Callable[..., Array], x: Array, y: Array, numbers: Any, dtype: np.dtype[Any], options: Options) -> Array:
    """`dot` has the signature of `bind`."""
    return dot(x, y, options, None, _dot_params(numbers, np.dtype(dtype)))


@functools.cache
def _dot_params(numbers: Any, dtype: np.dtype[Any]) -> dict[str, Any]:
    """Read from a trace, since they differ by version."""
    operand = jax.ShapeDtypeStruct((), np.float32)
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
        [eqn] = jax.make_jaxpr(lambda x: lax.dot_general(x, x, (((), ()), ((), ()))))(operand).eqns
    return dict(eqn.params) | {"dimension_numbers": numbers, "precision": None, "preferred_element_type": dtype}


def dot_params_of_sums(batch: int, dtype: np.dtype[Any]) -> dict[str, Any]:
    """Those of a `dot_general` like the product of the sums. A batch of one counts as none."""
    return _dot_params(_INNER_AND_BATCH if batch != 1 else (_INNER_AND_BATCH[0], ((), ())), dtype)


def _without_summed_axis(aval: Any) -> Any:
    return aval.update(shape=aval.shape[:3], sharding=aval.sharding.update(spec=jax.P(*aval.sharding.spec[:3])))


def _after_sums(options: Options, dtype: np.dtype[Any], sum_type: np.dtype[Any], sums: int) -> Options | None:
    """The options for the product of the rounded sums, or None if no such product keeps `tol`."""
    if options.config is not None and options.tol is None:
        return options
    lost = sums * unit_roundoff(sum_type) * (1 + 2.0**-20)  # over (1 + u)**sums - 1, and this formula's own roundings
    tol = (options.tolerance(dtype) - lost) / (1 + lost)
    return dataclasses.replace(options, tol=tol) if tol >= tightest_tol(dtype) else None


def _multiply(
    x: Array, y: Array, dtype: np.dtype[Any], options: Options, platform: str, dot: Callable[..., Array] = bind
) -> Array:
    rows, columns = (jax.ShapeDtypeStruct(z.shape[:3], z.dtype) for z in (x, y))
    sum_type = holder(contraction(rows, columns, _INNER_AND_BATCH, dtype).problem.operand_type)
    if 0 in (*x.shape, *y.shape):
        return jnp.zeros((*x.shape[:2], y.shape[1]), dtype)
    exactly = functools.partial(_nearest_in_tiles, x, y, dtype, is_wholly_ieee(platform))
    summed_bytes = [z.shape[3] * z.itemsize for z in (x, y) if z.shape[3] > 1]
    rest = _after_sums(options, dtype, sum_type, len(summed_bytes))
    if (
        rest is None or min(summed_bytes) <= sum_type.itemsize
    ):  # sums as large as their terms would pass the memory limit
        return jnp.asarray(exactly())

    left, right = (rounded_sum(z, sum_type, options) if z.shape[3] > 1 else lax.squeeze(z, [3]) for z in (x, y))
    result = _dot(dot, left, right, _INNER_AND_BATCH, dtype, rest)
    odd_rows, odd_columns = _non_finite(left), _non_finite(right)

    def repaired() -> Array:
        return jnp.where(odd_rows[:, :, None] | odd_columns[:, None], exactly(), result)

    if isinstance(needs_repair := odd_rows.any() | odd_columns.any(), jax.core.Tracer):
        return jnp.asarray(lax.cond(needs_repair, repaired, lambda: result))
    return repaired() if needs_repair else result  # on the host, so that it is compiled only when a call needs it


@jax.jit
def _non_finite(lines: Array) -> Array:
    """Lines with Inf or NaN, whose terms may differ in sign."""
    return ~jnp.isfinite(lines).all(2)


@functools.partial(jax.jit, static_argnums=(2, 3))
def _nearest_in_tiles(x: Array, y: Array, dtype: np.dtype[Any], has_float64: bool) -> Array:
    inner, parts = x.shape[2], 2 if jnp.issubdtype(dtype, jnp.complexfloating) else 1

    def tile(left: Inputs, right: Inputs) -> list[Array]:
        rows, columns = (z.reshape(*z.shape[:2], inner, -1) for z in (left.first, right.first.mT))
        return [stored(nearest_sum(Summed(rows, x.dtype), Summed(columns, y.dtype), dtype, has_float64=has_float64))]

    def needed(batch: int, rows: int, columns: int) -> int:
        values = rows * min(inner * x.shape[3], STRETCH) + columns * min(inner * y.shape[3], STRETCH)
        return batch * parts * (_BYTES_PER_ENTRY * rows * columns + _BYTES_PER_VALUE * values)

    left, right = (as_rounded(stored(z)).reshape(*z.shape[:2], -1) for z in (x, y))
    allowance = _FREE_BYTES + (x.size * x.itemsize + y.size * y.itemsize) // 2
    return restored(in_tiles(tile, Inputs((left,), "left"), Inputs((right.mT,), "right"), needed, allowance)[0], dtype)


def run_now(x: Array, y: Array, *, dtype: np.dtype[Any], options: Options, dot: Callable[..., Array] = bind) -> Array:
    """Outside `jit`. `dot` multiplies the sums, unless the result is rounded correctly."""
    with own_settings(), standard_rules():
        return _multiply(jnp.asarray(x), jnp.asarray(y), dtype, options, platform_of(x, y), dot)


def _abstract_eval(x: Any, y: Any, *, dtype: np.dtype[Any], options: Options) -> Any:
    options.tolerance(dtype)  # here, where the caller is still on the stack
    sums = (_without_summed_axis(z).update(dtype=dtype, weak_type=False) for z in (x, y))
    return lax.dot_general_p.abstract_eval(*sums, **_dot_params(_INNER_AND_BATCH, dtype))[0]


def _lower(platform: str | None, ctx: Any, *operands: Any, dtype: np.dtype[Any], options: Options) -> Any:
    run = functools.partial(_multiply, dtype=dtype, options=options, platform=target_of(ctx, platform)[0])
    return lowered(run, ctx, operands)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Array, Any]:
    result = summed_p.bind(*primals, **params)
    pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
    terms = [summed_p.bind(x, y, **params) for x, y in pairs if ad.Zero not in (type(x), type(y))]
    return result, functools.reduce(lax.add, terms) if terms else ad.Zero(jax.typeof(result).to_tangent_aval())


def _transpose(cotangent: Any, x: Any, y: Any, *, dtype: np.dtype[Any], options: Options) -> list[Any]:
    """The other operand's summed axis is summed again, and the result is the same all along this one's."""
    if type(cotangent) is ad.Zero:
        return [None, None]
    is_left = ad.is_undefined_primal(x)
    linear, fixed, lines = (x.aval, y, cotangent) if is_left else (y.aval, x, cotangent.mT)
    with jax.enable_x64(True):
        sums = summed_product(lax.expand_dims(lines, [3]), lax.transpose(fixed, (0, 2, 1, 3)), dtype, options)
        sums = (sums if jnp.iscomplexobj(linear) else sums.real).astype(linear.dtype)
        result = lax.broadcast_in_dim(sums, linear.shape, (0, 1, 2))
    return [result, None] if is_left else [None, result]


def _batch(_: Any, operands: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[Array, int | None]:
    """The mapped axis joins the batch, or the lines of the one operand that has it."""
    if axes[0] is None and axes[1] is None:
        return summed_p.bind(*operands, **params), None
    at = 1 if None in axes else 0
    with jax.enable_x64(True):
        moved = [x if axis is None else jnp.moveaxis(x, axis, at) for x, axis in zip(operands, axes, strict=True)]
        result = summed_p.bind(*(lax.collapse(x, at, at + x.ndim - 3) for x in moved), **params)
    sizes, place = next(x.shape[at : at + 2] for x in moved if x.ndim == 5), at + (axes[0] is None)
    return result.reshape(*result.shape[:place], *sizes, *result.shape[place + 1 :]), place


summed_p.def_abstract_eval(_abstract_eval)
summed_p.def_impl(run_now)
ad.primitive_jvps[summed_p] = _jvp
ad.primitive_transposes[summed_p] = _transpose
batching.fancy_primitive_batchers[summed_p] = _batch
mlir.register_lowering(summed_p, functools.partial(_lower, None))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(summed_p, functools.partial(_lower, _platform), platform=_platform)
