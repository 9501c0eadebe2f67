"""Pack, multiply and rebuild at any size and type: in panels, in stretches of the inner dimension, and by parts."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._arithmetic.floats import ABSENT, joined, real_parts
from ..backends.interface import Backend, Recipe, Scratch
from ..operand import Inputs, Planes, inner_axis, line_axis
from ..panels import deal, in_panels, plan_panels
from .complex import from_three, summing


def multiply(backend: Backend, recipe: Recipe, left: Inputs, right: Inputs) -> Array:
    is_short, is_complex = left.inner <= recipe.longest_inner, jnp.iscomplexobj(left.first)
    axes = (2,) if left.planes is not None else (1,) if right.planes is not None else (0, 1, 2)
    panels = plan_panels(backend, left.first, right.first, _scratch(backend, recipe, left, right), axes)
    if is_short and panels.count > 1:  # what every panel shares is packed once
        left, right = (
            x if panels.cuts(x.side) else x.replace(planes=planes_of(backend, recipe, x)) for x in (left, right)
        )

    def panel(left: Inputs, right: Inputs) -> Array:
        if is_short and not is_complex:
            return backend.multiply_and_rebuild(recipe, backend.pack(recipe, left), backend.pack(recipe, right))
        pairs = zip(_as_real(recipe, left), _as_real(recipe, right), strict=True)
        totals = [_widened_sums(backend, own, x, y) for (own, x), (_, y) in pairs]
        if is_complex and recipe.moduli is not None:
            totals = list(map(list, zip(*map(from_three, *totals), strict=True)))
        elif is_complex:
            by_part = [x.reshape(*left.first.shape[:2], 2, -1, 2) for x in totals[0]]
            real = [x[:, :, 0, :, 0] - x[:, :, 1, :, 1] for x in by_part]
            totals = [real, [x[:, :, 0, :, 1] + x[:, :, 1, :, 0] for x in by_part]]
        return joined([backend.rebuild(recipe, recipe.reduced(x), left, right) for x in totals])

    return in_panels(panel, left, right, panels)


def planes_of(backend: Backend, recipe: Recipe, operand: Inputs, *, keep: bool = False) -> Planes:
    """Pack an operand. A complex one gives a list, which leaves out the sum of the parts if it is to `keep`."""
    reals = _as_real(recipe, operand)
    planes = [backend.pack(own, x, keep=keep).planes for own, x in (reals[:2] if keep else reals)]
    return planes if jnp.iscomplexobj(operand.first) else planes[0]


def _as_real(recipe: Recipe, operand: Inputs) -> list[tuple[Recipe, Inputs]]:
    """Its side of each real product, with the recipe that packs it."""
    if not jnp.iscomplexobj(operand.first):
        return [(recipe, operand)]
    parts, planes = real_parts(operand.first), [*(operand.planes or ()), None, None, None]
    if recipe.moduli is not None:
        own = zip((recipe, recipe, summing(recipe, 1)), (parts[:1], parts[1:], parts), planes, strict=False)
        return [(each, operand.with_arrays(words).replace(planes=kept)) for each, words, kept in own]
    # A limb has no room for the sum of the parts, so the imaginary part of a line becomes the next line.
    axis, per_line = line_axis(operand.side), tuple(jnp.repeat(x, 2, 1) for x in operand.per_line)
    values = lax.collapse(jnp.stack(parts, axis + 1), axis, axis + 2)
    return [(recipe, operand.replace(arrays=(values,), per_line=per_line, planes=planes[0]))]


def _widened_sums(backend: Backend, recipe: Recipe, left: Inputs, right: Inputs) -> list[Array]:
    """Over the whole inner dimension, in stretches that cannot overflow an INT32."""

    def sums_of(*operands: Inputs) -> list[Array]:
        return recipe.widened(backend.multiply(recipe, *(backend.pack(recipe, x) for x in operands)))

    count, cuts = stretches(backend, recipe.longest_inner, left, right)
    if count == 1:
        return sums_of(left, right)

    def stretch_sums(index: Array) -> list[Array]:
        return sums_of(*(cut(index) for cut in cuts))

    def accumulate(index: Array, totals: list[Array]) -> list[Array]:
        return [total + x for total, x in zip(totals, stretch_sums(index), strict=True)]

    zeros = [jnp.zeros(x.shape, x.dtype) for x in jax.eval_shape(stretch_sums, jnp.int32(0))]
    totals: list[Array] = lax.fori_loop(0, count, accumulate, zeros)
    return totals


def stretches(backend: Backend, longest: int, *operands: Inputs) -> tuple[int, list[Callable[[Array], Inputs]]]:
    """How many the inner dimension is cut into, and for each operand a function from an index to that stretch."""
    count = -(-operands[0].inner // longest)
    if count == 1:
        return 1, [functools.partial(lambda whole, _: whole, x) for x in operands]
    if backend.devices == 1:
        return count, [_sliced_stretches(x, count) for x in operands]
    count = 1 << (count - 1).bit_length()  # so that the usual sizes need no padding, which would move data
    return count, [_dealt_stretches(x, count, backend.devices) for x in operands]


def _sliced_stretches(operand: Inputs, count: int) -> Callable[[Array], Inputs]:
    length = -(-operand.inner // count)

    def stretch(index: Array) -> Inputs:
        words = [lax.dynamic_slice_in_dim(x, index * length, length, inner_axis(operand.side)) for x in operand.arrays]
        offsets = lax.dynamic_slice_in_dim(operand.offsets_or_zeros, index * length, length, 1)
        # The last slice is moved back to fit. Remove what it then shares with its neighbour.
        is_new = jnp.arange(length) >= (index + 1) * length - operand.inner
        return operand.with_arrays(words).replace(offsets=jnp.where(is_new, offsets, ABSENT))

    return stretch


def _dealt_stretches(operand: Inputs, count: int, shards: int) -> Callable[[Array], Inputs]:
    words = [deal(x, inner_axis(operand.side), count, shards) for x in operand.arrays]
    offsets = deal(operand.offsets_or_zeros, 1, count, shards)
    return lambda index: operand.with_arrays([x(index) for x in words]).replace(offsets=offsets(index))


def _scratch(backend: Backend, recipe: Recipe, left: Inputs, right: Inputs) -> Scratch:
    parts = 2 if jnp.iscomplexobj(left.first) else 1
    count = -(-left.inner // recipe.longest_inner)
    real = backend.scratch(recipe, fused=parts == count == 1)
    # The floats are copied to stack their parts, or to take a stretch.
    copy = left.first.dtype.itemsize if parts * count > 1 else 0
    kinds = 3 if parts == 2 and recipe.moduli is not None else parts  # of planes
    left_bytes, right_bytes = (
        -(-(kinds * planes + copy) // count) if x.planes is None else (kinds - parts) * planes
        for planes, x in ((real.left, left), (real.right, right))
    )
    # Sums that are combined before the rebuild are first widened.
    return Scratch(left_bytes, right_bytes, parts**2 * real.result * (4 if count > 1 else parts))
