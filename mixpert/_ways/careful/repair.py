"""Recompute with the fallback the rows and columns that INT8 did not serve."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ..._arithmetic.floats import cast_exactly
from ..._engines.backends.interface import Backend, pick
from ..._engines.operand import line_axis
from ..._engines.problem import Problem
from ..fallback.products import Fallback
from .verdict import Verdict

# A repair works through its lines in panels of up to this many, or in larger ones if there would be too many.
_PANEL = 64
_MOST_PANELS = 32


def repair(
    backend: Backend, problem: Problem, fallback: Fallback, a: Array, b: Array, verdict: Verdict, result: Array
) -> Array:
    rows, columns = verdict.rows, verdict.columns
    product = fallback.for_operands(backend, problem, a, b)
    # Picking lines out would move them between devices, and gains nothing where one panel holds them all.
    if backend.devices > 1 or max(problem.rows, problem.columns) <= 3 * _PANEL:
        return jnp.where(rows[:, :, None] | columns[:, None, :], product(a, b), result)
    wide_a, wide_b = cast_exactly(a, fallback.dtype), cast_exactly(b, fallback.dtype)
    result = _by_lines(lambda x: product(x, wide_b), a, line_axis("left"), rows, result)
    return _by_lines(lambda x: product(wide_a, x), b, line_axis("right"), columns, result)


def _by_lines(product: Callable[[Array], Array], values: Array, axis: int, marked: Array, result: Array) -> Array:
    """The cost is in proportion to the number of places at which some matrix has a `marked` line."""
    lines = marked.shape[1]
    size = -(-lines // min(-(-lines // _PANEL), _MOST_PANELS))  # so that the last panel is about full
    # The marked lines come first. The others get an index out of range, and are dropped.
    order = lax.sort(jnp.where(marked.any(0), jnp.arange(lines, dtype=jnp.int32), lines), is_stable=False)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        start, result = state
        chosen = lax.dynamic_slice_in_dim(order, start, size, allow_negative_indices=False)
        panel = product(values.take(chosen, axis, mode="clip"))
        if len(marked) > 1:
            is_marked = jnp.expand_dims(marked.take(chosen, 1, mode="clip"), 3 - axis)
            panel = jnp.where(is_marked, panel, result.take(chosen, axis, mode="clip"))
        place = result.at[(slice(None),) * axis + (chosen,)]
        return start + size, place.set(panel, mode="drop", wrap_negative_indices=False)

    def has_more(state: tuple[Array, Array]) -> Array:
        return (state[0] < lines) & (pick(order, state[0]) < lines)

    return jnp.asarray(lax.while_loop(has_more, step, (jnp.int32(0), result))[1])
