"""Cumulative results, pooling and reductions by any function.

Each function in `FUNCTIONS` takes the equation's parameters, its abstract results, and then its operands.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._jax.convolution import in_windows
from ..._jaxpr import jaxprs

_Params = dict[str, Any]


def _cumulative(combine: Callable[[Array, Array], Array], params: _Params, _: Any, x: Array) -> Array:
    """Accumulate along an axis by recursive doubling, in a loop so that only one step is compiled."""
    axis, size = params["axis"], x.shape[params["axis"]]
    positions = lax.broadcasted_iota(jnp.int32, x.shape, axis)
    positions, direction = (size - 1 - positions, -1) if params["reverse"] else (positions, 1)

    def step(power: Array, own: Array) -> Array:
        return jnp.where(positions >= 1 << power, combine(jnp.roll(own, direction << power, axis), own), own)

    found: Array = lax.fori_loop(0, (size - 1).bit_length(), step, x)
    return found


def _folded(params: _Params, lines: Sequence[Array], starts: Sequence[Array]) -> list[Array]:
    """Reduce the last axis pairwise with the equation's jaxpr, from the initial values `starts`."""
    jaxpr, shape = params["jaxpr"], lines[0].shape[:-1]
    types = [cast(Any, x.aval).dtype for x in jaxprs.opened(jaxpr).invars]

    def combine(*halves: Array) -> list[Array]:
        found = jax.vmap(jaxprs.as_function(jaxpr))(*(x.ravel().astype(t) for x, t in zip(halves, types, strict=True)))
        return [x.reshape(*shape, -1).astype(like.dtype) for x, like in zip(found, lines, strict=True)]

    own = [jnp.concatenate([jnp.broadcast_to(y, (*shape, 1)), x], -1) for x, y in zip(lines, starts, strict=True)]
    while (size := own[0].shape[-1]) > 1:
        pairs = combine(*(x[..., first : size - size % 2 : 2] for first in (0, 1) for x in own))
        own = [jnp.concatenate([x, y[..., size - size % 2 :]], -1) for x, y in zip(pairs, own, strict=True)]
    return [x[..., 0] for x in own]


def _reduce(params: _Params, results: Sequence[Any], *operands: Array) -> list[Array]:
    axes, half = params["dimensions"], len(operands) // 2
    terms = math.prod(operands[0].shape[axis] for axis in axes)
    lines = [jnp.moveaxis(x, axes, range(-len(axes), 0)).reshape(*results[0].shape, terms) for x in operands[:half]]
    return _folded(params, lines, operands[half:])


def _windows(params: _Params, places: Sequence[int], x: Array, fill: Any) -> Array:
    """Return each window of x, padded with `fill`, along a last axis. The other axes have the shape `places`."""
    spacing, dilations = (params.get(name) or (1,) * x.ndim for name in ("base_dilation", "window_dilation"))
    pads = [(low, high, step - 1) for (low, high), step in zip(params["padding"], spacing, strict=True)]
    padded, taps = lax.pad(x, jnp.asarray(fill, x.dtype), pads), params["window_dimensions"]
    return in_windows(padded, 0, places, params["window_strides"], taps, dilations).reshape(*places, math.prod(taps))


def _pooled(reduce: Callable[..., Array], fill: float, params: _Params, results: Sequence[Any], x: Array) -> Array:
    return reduce(_windows(params, results[0].shape, x, fill), -1)


def _reduce_window(params: _Params, results: Sequence[Any], *operands: Array) -> list[Array]:
    starts = operands[len(operands) // 2 :]
    lines = [_windows(params, results[0].shape, x, start) for x, start in zip(operands, starts, strict=False)]
    return _folded(params, lines, starts)


def _selected(params: _Params, places: Sequence[int], x: Array, others: Array, fill: int) -> Array:
    """In each window, the one of `others` that lies where x is largest, or smallest."""
    signed = x if params["select_prim"] is lax.ge_p else -x
    best = _windows(params, places, signed, -jnp.inf).argmax(-1, keepdims=True)
    return jnp.take_along_axis(_windows(params, places, others, fill), best, -1)[..., 0]


def _select_and_scatter_add(params: _Params, _: Any, source: Array, x: Array) -> Array:
    places = _selected(params, source.shape, x, jnp.arange(x.size).reshape(x.shape), x.size)
    return jnp.zeros(x.size, source.dtype).at[places].add(source, mode="drop").reshape(x.shape)


def _top_k(params: _Params, results: Sequence[Any], x: Array) -> tuple[Array, Array]:
    axis = params.get("axis", -1) % x.ndim
    order = lax.slice_in_dim(jnp.argsort(x, axis, descending=True), 0, params["k"], axis=axis)
    return jnp.take_along_axis(x, order, axis), order.astype(results[1].dtype)


def _reduce_scatter(params: _Params, results: Sequence[Any], x: Array) -> Array:
    axis, options = params["scatter_dimension"], {"axis_index_groups": params["axis_index_groups"]}
    pieces = x.reshape(*x.shape[:axis], params["axis_size"], -1, *x.shape[axis + 1 :])
    return (
        jnp.asarray(lax.all_to_all(pieces, params["axis_name"], axis, axis, **options))
        .sum(axis)
        .reshape(results[0].shape)
    )


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cumprod": functools.partial(_cumulative, lax.mul),
    "cummax": functools.partial(_cumulative, lax.max),
    "cummin": functools.partial(_cumulative, lax.min),
    "cumlogsumexp": functools.partial(_cumulative, jnp.logaddexp),
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "reduce_window_sum": functools.partial(_pooled, jnp.sum, 0),
    "reduce_window_max": functools.partial(_pooled, jnp.max, -math.inf),
    "reduce_window_min": functools.partial(_pooled, jnp.min, math.inf),
    "select_and_gather_add": lambda params, results, tangents, x: _selected(params, results[0].shape, x, tangents, 0),
    "select_and_scatter_add": _select_and_scatter_add,
    "top_k": _top_k,
    "reduce_scatter": _reduce_scatter,
}
