"""Any convolution as one matrix product of its patches. The patches are copies, so they add no error."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .primitive import with_dots_replaced
from .sharding import placed_by_xla

# Past this many slices along one axis, a gather compiles faster.
_MOST_SLICES = 32


def convolve(lhs: Array, rhs: Array, params: dict[str, Any], result: Any, multiply: Callable[..., Array]) -> Array:
    """`params` are `conv_general_dilated`'s, `result` is its abstract value, and `multiply` replaces `dot_general`."""
    run = functools.partial(_by_patches, params=params, result=result, multiply=multiply)
    return placed_by_xla(run, result, lhs, rhs)


def _by_patches(lhs: Array, rhs: Array, params: dict[str, Any], result: Any, multiply: Callable[..., Array]) -> Array:
    if 0 in (*lhs.shape, *rhs.shape, *result.shape):
        return jnp.zeros_like(lhs, result.dtype, result.shape)
    lhs_spec, rhs_spec, out_spec = params["dimension_numbers"]
    places = tuple(result.shape[axis] for axis in out_spec[2:])
    kernels = jnp.transpose(rhs, rhs_spec)
    taps = kernels.shape[2:]
    geometry = (params[name] for name in ("padding", "lhs_dilation", "window_strides", "rhs_dilation"))
    patches = _patches(jnp.transpose(lhs, (lhs_spec[0], *lhs_spec[2:], lhs_spec[1])), places, taps, *geometry)

    # At most one of the two group counts is above 1.
    batch_groups, feature_groups = params["batch_group_count"], params["feature_group_count"]
    groups = batch_groups * feature_groups
    patches = patches.reshape(batch_groups, -1, math.prod(taps), feature_groups, kernels.shape[1])
    patches = jnp.moveaxis(patches, 3, 1).reshape(groups, patches.shape[1], -1)
    kernels = kernels.reshape(groups, -1, kernels.shape[1], math.prod(taps)).transpose(0, 3, 2, 1)
    dot = functools.partial(
        lax.dot_general, dimension_numbers=(((2,), (1,)), ((0,), (0,))), preferred_element_type=result.dtype
    )
    product = with_dots_replaced(dot, multiply, patches, kernels.reshape(groups, patches.shape[2], -1))
    images = jnp.moveaxis(product, 0, 1).reshape(result.shape[out_spec[0]], *places, -1)
    return jnp.moveaxis(images, range(images.ndim), (out_spec[0], *out_spec[2:], out_spec[1]))


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4, 5, 6))
def _patches(
    images: Array,
    places: tuple[int, ...],
    taps: tuple[int, ...],
    padding: tuple[tuple[int, int], ...],
    spacing: tuple[int, ...],
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
) -> Array:
    """From (batch, *space, features) to (batch, *places, *taps, features)."""
    pads = [(low, high, step - 1) for (low, high), step in zip(padding, spacing, strict=True)]
    padded = lax.pad(images, jnp.zeros((), images.dtype), [(0, 0, 0), *pads, (0, 0, 0)])
    return in_windows(padded, 1, places, strides, taps, dilations)


def in_windows(x: Array, first: int, *geometry: Sequence[int]) -> Array:
    """Each axis from `first` has its places, stride, taps and dilation. The result has all places, then all taps."""
    for index, own in enumerate(zip(*geometry, strict=True)):
        x = _windows(x, first + 2 * index, *own)
    stop = first + 2 * len(geometry[0])
    return x.transpose(*range(first), *range(first, stop, 2), *range(first + 1, stop, 2), *range(stop, x.ndim))


def _windows(x: Array, axis: int, places: int, stride: int, taps: int, dilation: int) -> Array:
    """Replace an axis by two, with `x[place * stride + tap * dilation]` at (place, tap)."""
    if taps > places:
        return _windows(x, axis, taps, dilation, places, stride).swapaxes(axis, axis + 1)
    if taps > _MOST_SLICES:
        return jnp.take(x, jnp.arange(places)[:, None] * stride + jnp.arange(taps)[None] * dilation, axis, mode="clip")
    starts = range(0, taps * dilation, dilation)
    return jnp.stack([lax.slice_in_dim(x, i, i + (places - 1) * stride + 1, stride, axis) for i in starts], axis + 1)
