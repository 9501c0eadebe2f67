"""One side of a product. A *line* is a row of the left operand or a column of the right one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, Self, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from .._support.tracers import before_transposing

Side: TypeAlias = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")

Planes: TypeAlias = Any
"""An operand as matrices of small integers: a pytree whose type, and so whose layout, is the choice of its maker."""


def inner_axis(side: Side) -> int:
    return 2 if side == "left" else 1


def line_axis(side: Side) -> int:
    return 1 if side == "left" else 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Inputs:
    """The arrays that a back end feeds to an elementwise function, and the planes that packing makes of them."""

    arrays: tuple[Array, ...]  # each (batch, rows, inner) on the left, or (batch, inner, columns) on the right
    side: Side = dataclasses.field(metadata={"static": True})
    offsets: Array | None = None  # INT32 (batch, inner)
    per_line: tuple[Array, ...] = ()  # each INT32 (batch, lines)
    planes: Planes | None = None

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_arrays(self, arrays: Sequence[Any]) -> Self:
        return self.replace(arrays=tuple(arrays))

    @property
    def first(self) -> Array:
        """The first of the arrays, whose shape the others share."""
        return self.arrays[0]

    @property
    def inner(self) -> int:
        return self.first.shape[inner_axis(self.side)]

    @property
    def offsets_or_zeros(self) -> Array:
        return jnp.zeros((len(self.first), self.inner), jnp.int32) if self.offsets is None else self.offsets

    @property
    def spread_per_line(self) -> list[Array]:
        """The arrays of `per_line`, shaped to broadcast against the operand and against the result."""
        return [jnp.expand_dims(x, inner_axis(self.side)) for x in self.per_line]

    @property
    def arguments(self) -> list[Array]:
        """What the elementwise function is called with: `*arrays, offsets, *per_line`."""
        return [*self.arrays, jnp.expand_dims(self.offsets_or_zeros, line_axis(self.side)), *self.spread_per_line]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Operand:
    """A batch of matrices whose values are the sums of their `words`, times `2**offsets`."""

    held: tuple[Array, ...]  # the words as they lie in memory: real or complex, the heaviest first
    side: Side = dataclasses.field(metadata={"static": True})
    offsets: Array | None = None  # INT32 (batch, inner)
    scales: Any = None  # INT32 (batch, lines), once a way has chosen them
    planes: Planes | None = None  # if it was prepared
    is_transposed: bool = dataclasses.field(default=False, metadata={"static": True})

    @classmethod
    def of(cls, words: tuple[Array, ...], side: Side, offsets: Array | None = None) -> Self:
        """A transposition that has just made the words is put off, since the CPU engine reads them either way."""
        held, permutation = before_transposing(words)
        return cls(held, side, offsets, is_transposed=True) if permutation == (0, 2, 1) else cls(words, side, offsets)

    @property
    def words(self) -> tuple[Array, ...]:
        return tuple(x.mT for x in self.held) if self.is_transposed else self.held

    def with_words(self, words: tuple[Array, ...]) -> Self:
        return dataclasses.replace(self, held=words, is_transposed=False)

    def scaled_by(self, scales: Array) -> Self:
        return dataclasses.replace(self, scales=scales)

    def inputs(self, *per_line: Array) -> Inputs:
        return Inputs(self.words, self.side, self.offsets, per_line, self.planes)
