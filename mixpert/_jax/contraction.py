"""Any `dot_general` as a batch of matrix products."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import NamedSharding, PartitionSpec

from .._arithmetic.floats import real_type, widen
from .._engines.backends.sharded import Placement
from .._engines.problem import Problem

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
    widens: bool = True  # to the problem's operand type. Else floats keep their own, and so their subnormal numbers

    def of_words(self) -> "Contraction":
        """The same contraction, with its complex values standing for double words."""
        word = real_type(self.problem.result_type)
        return replace(self, problem=replace(self.problem, operand_type=word, result_type=word, words=2))

    def matrices(self, lhs: Array, rhs: Array) -> tuple[Array, Array]:
        def merged(x: Array, groups: Sequence[Axes]) -> Array:
            shape = [math.prod(x.shape[axis] for axis in group) for group in groups]
            ordered = x.transpose([axis for group in groups for axis in group])
            if self.problem.words == 2:  # of one type already. A barrier would store the complex array
                return ordered.reshape(shape)
            keeps_type = not self.widens and jnp.issubdtype(x.dtype, jnp.inexact)
            return widen(ordered.reshape(shape), x.dtype if keeps_type else self.problem.operand_type)

        return merged(lhs, self.lhs_axes), merged(rhs, self.rhs_axes)


def free_axes(rank: int, *used: Axes) -> tuple[int, ...]:
    return tuple(axis for axis in range(rank) if not any(axis in axes for axes in used))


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
    sizes = (math.prod(batch), math.prod(rows), math.prod(inner), math.prod(columns))
    problem = Problem(*sizes, _holding_type(lhs.dtype, rhs.dtype, result_type), result_type)
    return Contraction(
        (lhs_batch, lhs_free, lhs_inner), (rhs_batch, rhs_inner, rhs_free), (*batch, *rows, *columns), problem
    )


def _holding_type(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """The narrowest type that holds each floating type's values. Unlike JAX's promotion, it reads no setting."""
    floating = {dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.inexact)}
    if len(floating) == 1:
        return floating.pop()
    return np.result_type(np.float32, *(dtype for dtype in floating if dtype.itemsize >= 4))
