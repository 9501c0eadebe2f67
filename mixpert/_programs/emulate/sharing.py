"""Products with an operand in common run as one, so that the operand is measured and packed once."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._jax.contraction import free_axes
from ..._jax.primitive import bind
from ..._jaxpr.jaxprs import inner_jaxprs, is_literal, variables
from ..._options import Options
from .outline import OutlineEntry
from .products import avals, dot_params_of, sizes

# Joining copies the other operands. That costs more than it saves once they have this many times the lines.
_MOST_LINES_PER_SHARED_LINE = 16


class Group(NamedTuple):
    """Steps that run as one. `side` is the index of the operand that they share."""

    steps: list[OutlineEntry]
    side: int = 0


def schedule(steps: Sequence[OutlineEntry], options: Sequence[Options | None]) -> list[Group]:
    """The steps in an order that can run. A later product joins an earlier one if only plain steps precede it."""
    makers = {var: index for index, step in enumerate(steps) for var in step.eqn.outvars}
    keys = [[_key(step, chosen, side) for side in (0, 1)] for step, chosen in zip(steps, options, strict=True)]
    users: dict[Hashable, list[int]] = {}
    for index, pair in enumerate(keys):
        for key in filter(None, pair):
            users.setdefault(key, []).append(index)
    done: set[int] = set()

    def still_needed(index: int) -> set[int] | None:
        needed, pending = set(), [index]
        while pending:
            for maker in (makers.get(var) for var in variables(steps[pending.pop()].eqn.invars)):
                if maker is None or maker in done or maker in needed:
                    continue
                if steps[maker].product or steps[maker].eqn.effects or inner_jaxprs(steps[maker].eqn.params):
                    return None
                needed.add(maker)
                pending.append(maker)
        return needed

    def partners(key: Hashable) -> dict[int, set[int]]:
        waiting = (index for index in users.get(key, ()) if index not in done)
        return {index: needed for index in waiting if (needed := still_needed(index)) is not None}

    groups = []
    for index in range(len(steps)):
        if index in done:
            continue
        left, right = (partners(key) for key in keys[index])
        members = max(left, right, key=len) or {index: set()}
        first = sorted(set().union(*members.values()))
        groups += [*(Group([steps[i]]) for i in first), Group([steps[i] for i in members], int(members is right))]
        done.update(first, members)
    return groups


def _key(step: OutlineEntry, options: Options | None, side: int) -> tuple[Any, ...] | None:
    eqn = step.eqn
    if options is None or step.terms or eqn.primitive is not lax.dot_general_p or is_literal(eqn.invars[side]):
        return None
    is_sharded = any(any(aval.sharding.spec) for aval in avals(eqn)) or eqn.params["out_sharding"] is not None
    lines = sizes(eqn)[1::2]
    if is_sharded or not 0 < lines[1 - side] <= _MOST_LINES_PER_SHARED_LINE * lines[side]:
        return None
    inner, batch = eqn.params["dimension_numbers"]
    other, result = avals(eqn)[1 - side], avals(eqn)[2]
    return eqn.invars[side], side, tuple(inner[side]), tuple(batch[side]), other.dtype, result.dtype, options


def multiply_together(group: Group, operands: Sequence[Sequence[Any]], options: Options) -> list[Array]:
    side, first = group.side, group.steps[0].eqn
    shared = operands[0][side]
    inner, batch = (tuple(axes[side]) for axes in first.params["dimension_numbers"])

    def as_columns(step: OutlineEntry, other: Array) -> Array:
        """With the batch axes, the inner axes, and then one axis of lines."""
        own_inner, own_batch = (axes[1 - side] for axes in step.eqn.params["dimension_numbers"])
        moved = jnp.transpose(other, (*own_batch, *own_inner, *free_axes(jnp.ndim(other), own_inner, own_batch)))
        return moved.reshape(*moved.shape[: len(batch) + len(inner)], sizes(step.eqn)[3 - 2 * side])

    blocks = [as_columns(step, pair[1 - side]) for step, pair in zip(group.steps, operands, strict=True)]
    joined = jnp.concatenate(blocks, -1)
    leading = tuple(range(joined.ndim - 1))
    order = -1 if side else 1
    numbers = (inner, leading[len(batch) :])[::order], (batch, leading[: len(batch)])[::order]
    lhs, rhs = (shared, joined)[::order]
    product = bind(lhs, rhs, options, None, dot_params_of(first.params) | {"dimension_numbers": numbers})
    parts = jnp.split(product, np.cumsum([x.shape[-1] for x in blocks[:-1]]), len(batch) if side else -1)
    return [part.reshape(avals(step.eqn)[2].shape) for step, part in zip(group.steps, parts, strict=True)]
