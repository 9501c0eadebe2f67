"""A *window*: a slice of an array or a rotation of it, which a tape reads where it lies."""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array, lax


class Reach(NamedTuple):
    """One axis of a window. If the axis has length n, the window's place i is `(start + i * step) % n`.

    Only a step of 1 may wrap around.
    """

    start: int
    step: int
    size: int


Window: TypeAlias = tuple[Reach, ...]
"""A `Reach` for each of an array's last axes. Any other axes are taken whole."""


def on_all_axes(window: Window, shape: tuple[int, ...]) -> Window:
    return tuple(Reach(0, 1, size) for size in shape[: len(shape) - len(window)]) + window


def shape_through(window: Window, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(reach.size for reach in on_all_axes(window, shape))


def copied_through(window: Window, x: Array) -> Array:
    for axis, (start, step, size) in enumerate(window, x.ndim - len(window)):
        if (stop := start + (size - 1) * step + 1) > x.shape[axis]:
            x, start, stop = jnp.roll(x, -start, axis), 0, size
        x = lax.slice_in_dim(x, start, stop, step, axis)
    return x
