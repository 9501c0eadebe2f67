"""Any `dot_general` as a batch of matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding, PartitionSpec

from .._arithmetic.floats import promoted
from .._arithmetic.words import Words
from .._engines.backends.sharded import Placement
from .._engines.problem import Problem
from .._support.tracers import before_transposing
from .._ways.way import Values

Axes: TypeAlias = Sequence[int]
DimensionNumbers: TypeAlias = tuple[tuple[Axes, Axes], tuple[Axes, Axes]]


class Layout(NamedTuple):
    """Where the arrays of a product lie on an Explicit mesh."""

    placement: Placement
    specs: tuple[PartitionSpec, PartitionSpec, PartitionSpec]  # of lhs, rhs and the result, as they are computed
    result_sharding: NamedSharding  # as it is returned


@dataclass(frozen=True)
class Contraction:
    lhs_axes: tuple[Axes, Axes, Axes]  # those that become the batch, the rows and the inner dimension
    rhs_axes: tuple[Axes, Axes, Axes]  # the batch, the inner dimension and the columns
    result_shape: tuple[int, ...]
    problem: Problem
    layout: Layout | None = None

    def of_words(self, words: int) -> "Contraction":
        return replace(self, problem=replace(self.problem, words=words))

    def shaped(self, result: Values) -> Values:
        return jax.tree.map(lambda x: x.reshape(self.result_shape), result)

    def matrices(self, lhs: Values, rhs: Values) -> tuple[Values, Values]:
        def merged(x: Array, groups: Sequence[Axes], dtype: np.dtype[Any] | None = None) -> Array:
            batch, rows, columns = (math.prod(x.shape[axis] for axis in group) for group in groups)
            if [*groups[0], *groups[2], *groups[1]] == list(range(x.ndim)) and min(rows, columns) > 1:
                return merged(x, (groups[0], groups[2], groups[1]), dtype).mT  # last, so that an operand can put it off
            x = x.transpose([axis for group in groups for axis in group]).reshape(batch, rows, columns)
            return x if dtype is None else promoted(x, dtype)

        if self.problem.words > 1:  # which are of one precision already
            return tuple(merged(x, self.lhs_axes) for x in lhs), tuple(merged(x, self.rhs_axes) for x in rhs)
        dtype = self.problem.operand_type
        if not (_is_long_integer(lhs.dtype) or _is_long_integer(rhs.dtype)):
            return merged(lhs, self.lhs_axes, dtype), merged(rhs, self.rhs_axes, dtype)
        a, b = merged(lhs, self.lhs_axes), merged(rhs, self.rhs_axes)
        if _is_long_integer(a.dtype):
            a, b = _in_two_terms(a, b)
        if _is_long_integer(b.dtype):
            b, a = (x.mT for x in _in_two_terms(b.mT, a.mT))
        return promoted(a, dtype), promoted(b, dtype)


def _is_long_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 8


def _in_two_terms(integers: Array, other: Array) -> tuple[Array, Array]:
    """The same product with twice the terms, each of which float64 holds: an integer's top 53 bits, and the rest.

    Both have the integer's sign, so `|a| |b|` is the same too. A rest of zero must not meet an Inf.
    """
    magnitude = jnp.abs(integers).astype(jnp.uint64)
    rest = magnitude & (1 << jnp.maximum(64 - lax.clz(magnitude), 53) - 53) - 1
    parts = [jnp.where(integers < 0, -x.astype(jnp.float64), x.astype(jnp.float64)) for x in (magnitude - rest, rest)]
    others = [other, jnp.where(jnp.isfinite(other), other, jnp.zeros_like(other))]
    return lax.collapse(jnp.stack(parts, 3), 2), lax.collapse(jnp.stack(others, 2), 1, 3)


def free_axes(rank: int, *used: Axes) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if not any(axis in axes for axes in used))


def without_transposes(lhs: Words, rhs: Words, dot_params: dict[str, Any]) -> tuple[Words, Words, dict[str, Any]]:
    """The same product, of what a traced program has just transposed, where the dimension numbers can say so."""
    operands, (inner, batch) = [lhs, rhs], map(list, dot_params["dimension_numbers"])
    for side, words in enumerate(operands):
        held, permutation = before_transposing(words)
        if permutation is None:
            continue
        free = [permutation[axis] for axis in free_axes(len(permutation), inner[side], batch[side])]
        if free == sorted(free):
            operands[side] = held
            inner[side], batch[side] = (tuple(permutation[axis] for axis in axes[side]) for axes in (inner, batch))
    return operands[0], operands[1], dot_params | {"dimension_numbers": (tuple(inner), tuple(batch))}


def contraction(lhs: Any, rhs: Any, dimension_numbers: DimensionNumbers, result_type: np.dtype[Any]) -> Contraction:
    """`lhs` and `rhs` need only a shape and a type."""
    if not all(isinstance(size, int) for size in (*lhs.shape, *rhs.shape)):
        raise TypeError(
            f"The shapes {lhs.shape} and {rhs.shape} are symbolic, but the sizes decide which configurations are "
            "compiled. Export the function once for each shape."
        )
    (lhs_inner, rhs_inner), (lhs_batch, rhs_batch) = dimension_numbers
    lhs_free, rhs_free = free_axes(lhs.ndim, lhs_inner, lhs_batch), free_axes(rhs.ndim, rhs_inner, rhs_batch)
    batch, rows, inner = ([lhs.shape[axis] for axis in axes] for axes in (lhs_batch, lhs_free, lhs_inner))
    columns = [rhs.shape[axis] for axis in rhs_free]
    terms = math.prod(inner) << _is_long_integer(lhs.dtype) + _is_long_integer(rhs.dtype)
    sizes = (math.prod(batch), math.prod(rows), terms, math.prod(columns))
    problem = Problem(*sizes, _holding_type(lhs.dtype, rhs.dtype, result_type), result_type)
    return Contraction(
        (lhs_batch, lhs_free, lhs_inner), (rhs_batch, rhs_inner, rhs_free), (*batch, *rows, *columns), problem
    )


def _holding_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest type that holds each type's values. Unlike JAX's promotion, it reads no setting."""
    floating = {dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.inexact)}
    floating |= {np.promote_types(x, np.float32) for x in dtypes if x.kind in "iu" and x.itemsize > 1}
    if len(floating) == 1:
        return floating.pop()
    return np.result_type(np.float32, *(dtype for dtype in floating if dtype.itemsize >= 4))
