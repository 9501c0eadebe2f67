"""Work in panels, so that temporary memory stays in proportion to the operands. Panels change no bit."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from .backends.interface import Backend, Scratch
from .operand import SIDES, Inputs, Side, line_axis

BATCH_AXIS = 0

_Result = TypeVar("_Result", Array, list[Array])

# What a panel's temporaries may take: this many times the bytes of the operands and of the result, and this many bytes.
# The rest of the library's limit, 3 times and 64 MB, is for the result's copies and the data per line.
_OPERAND_ALLOWANCE = 2.75
_RESULT_ALLOWANCE = 1.25
_FREE_BYTES = 24 << 20
_MOST_PANELS = 64
_TILE = 128  # a kernel pads its lines to a multiple of this


@dataclass(frozen=True)
class Panels:
    axis: int  # of the result
    size: int
    count: int

    def cuts(self, side: Side) -> bool:
        return self.count > 1 and self.axis in (BATCH_AXIS, line_axis(side))


def plan_panels(
    backend: Backend, left: Array, right: Array, scratch: Scratch, axes: tuple[int, ...] = (0, 1, 2)
) -> Panels:
    """The fewest panels, along one of `axes`, that fit the allowance; failing that, the cut that comes nearest."""
    shape = (*left.shape[:2], right.shape[2])
    if backend.devices > 1:
        return Panels(BATCH_AXIS, shape[BATCH_AXIS], 1)
    entries = shape[0] * shape[1] * shape[2]
    allowance = (_OPERAND_ALLOWANCE * (left.size + right.size) + _RESULT_ALLOWANCE * entries) * left.dtype.itemsize

    def cost(panels: Panels) -> tuple[float, int]:
        share = panels.size / shape[panels.axis]
        # A panel of floats is a copy, and a loop may hold what it makes twice: once as the zeros that it starts from.
        needed = sum(
            (per_element + x.dtype.itemsize) * x.size * share if panels.cuts(side) else per_element * x.size
            for x, side, per_element in zip((left, right), SIDES, scratch, strict=False)
        )
        needed += entries * (scratch.result if panels.count == 1 else 2 * scratch.result * share)
        return max(needed - allowance - _FREE_BYTES, 0), panels.count

    def whole_tiles(size: int) -> int:
        return size if size < 4 * _TILE else -(-size // _TILE) * _TILE

    sizes = (
        (axis, min(whole_tiles(-(-shape[axis] // count)), shape[axis]))
        for axis in axes
        for count in range(1, _MOST_PANELS + 1)
    )
    return min((Panels(axis, size, -(-shape[axis] // size)) for axis, size in sizes), key=cost)


def in_panels(product: Callable[[Inputs, Inputs], _Result], left: Inputs, right: Inputs, panels: Panels) -> _Result:
    if panels.count == 1:
        return product(left, right)

    def cut(operand: Inputs, start: Array) -> Inputs:
        def sliced(x: Array, axis: int = 0) -> Array:
            return lax.dynamic_slice_in_dim(x, start, panels.size, axis, allow_negative_indices=False)

        if panels.axis == BATCH_AXIS:
            whole: Inputs = jax.tree.map(sliced, operand)
            return whole
        if not panels.cuts(operand.side):
            return operand
        per_line = tuple(sliced(x, 1) for x in operand.per_line)
        return operand.with_arrays([sliced(x, panels.axis) for x in operand.arrays]).replace(per_line=per_line)

    # It is traced once for its type and for the loop.
    panel = jax.jit(lambda start: product(cut(left, start), cut(right, start)), inline=True)

    # JAX clamps a slice that would overrun, so the last panel overlaps its neighbour and nothing is padded.
    def fill(index: Array, result: _Result) -> _Result:
        start = index * panels.size
        put = functools.partial(lax.dynamic_update_slice_in_dim, axis=panels.axis, allow_negative_indices=False)
        filled: _Result = jax.tree.map(lambda whole, part: put(whole, part, start), result, panel(start))
        return filled

    shape = *left.first.shape[:2], right.first.shape[2]
    blank = jax.tree.map(lambda x: jnp.zeros(shape, x.dtype), jax.eval_shape(panel, jnp.int32(0)))
    result: _Result = lax.fori_loop(jnp.int32(0), jnp.int32(panels.count), fill, blank)
    return result


def in_tiles(
    product: Callable[[Inputs, Inputs], list[Array]],
    left: Inputs,
    right: Inputs,
    needed: Callable[[int, int, int], int],
    allowance: float,
) -> list[Array]:
    """Run `product` in panels along every axis, so that the bytes `needed` for a (batch, rows, columns) are allowed."""
    shape = *left.first.shape[:2], right.first.shape[2]

    def sizes(counts: Sequence[int]) -> list[int]:
        return [-(-size // count) for size, count in zip(shape, counts, strict=True)]

    def finer(counts: Sequence[int], axis: int) -> list[int]:
        return [count + (count // 4 + 1) * (index == axis) for index, count in enumerate(counts)]

    counts = [1, 1, 1]
    while needed(*sizes(counts)) > allowance and max(sizes(counts)) > 1:
        axes = [axis for axis, size in enumerate(sizes(counts)) if size > 1]
        choices = [finer(counts, axis) for axis in ([BATCH_AXIS] if BATCH_AXIS in axes else axes)]
        counts = min(choices, key=lambda counts: needed(*sizes(counts)) * math.prod(counts))
    for axis, size in reversed(list(enumerate(sizes(counts)))):
        product = functools.partial(in_panels, product, panels=Panels(axis, size, -(-shape[axis] // size)))
    return product(left, right)


def deal(x: Array, axis: int, hands: int, shards: int = 1) -> Callable[[Array], Array]:
    """Deal `x` out along `axis` like cards, and return a function from a hand's number to that hand.

    Zeros fill each hand to a multiple of `shards`. Unlike a slice, each hand is spread over the devices as `x` is.
    """
    widths = [(0, -size % (hands * shards) * (index == axis)) for index, size in enumerate(x.shape)]
    dealt = jnp.pad(x, widths).reshape(*x.shape[:axis], -1, hands, *x.shape[axis + 1 :])
    return lambda hand: lax.dynamic_index_in_dim(dealt, hand, axis + 1, keepdims=False)


def undeal(hands: Array, axis: int, size: int) -> Array:
    """The inverse of `deal`, from hands stacked on a leading axis."""
    return lax.slice_in_dim(lax.collapse(jnp.moveaxis(hands, 0, axis + 1), axis, axis + 2), 0, size, axis=axis)
