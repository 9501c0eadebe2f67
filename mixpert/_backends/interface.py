"""What a back end does: the four stages of a product.

A back end moves arrays and multiplies INT8 planes. The arithmetic comes to it as elementwise functions, so each formula
stands once, and two back ends that get the integer sums right give the same bits.

A *line* is a row of the left operand or a column of the right one. Every size is at least 1.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

Side: TypeAlias = Literal["left", "right"]
SIDES: tuple[Side, Side] = ("left", "right")

Planes: TypeAlias = Any
"""An operand as INT8 matrices: a pytree whose type, and so whose layout, is the back end's choice."""

Groups: TypeAlias = tuple[tuple[tuple[int, int], ...], ...]
"""Pairs of (left plane, right plane). The products of one group share an INT32 sum."""

Sums: TypeAlias = Sequence[Array] | Array
"""Arrays of (batch, rows, columns), apart or stacked on a leading axis."""

ONE_PAIR: Groups = (((0, 0),),)

LONGEST_SUM = (2**31 - 1) // 128**2  # how many products of two INT8 values an INT32 holds

_Tree = TypeVar("_Tree")


def apart(arrays: _Tree) -> _Tree:
    """The same arrays, across which XLA neither fuses nor finds common work.

    Before a pass, that keeps it from storing what two passes share. After one, it stores the result.
    """
    separate: _Tree = lax.optimization_barrier(arrays)
    return separate


def pick(stacked: ArrayLike, index: Array) -> Array:
    """`stacked[index]`, for an index that is not negative. Past the end, it is the last."""
    return jnp.asarray(lax.dynamic_index_in_dim(stacked, index, keepdims=False, allow_negative_indices=False))


def inner_axis(side: Side) -> int:
    return 2 if side == "left" else 1


def line_axis(side: Side) -> int:
    return 1 if side == "left" else 2


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Operand:
    """One side of a product, with what the stages so far have added to it."""

    values: Array  # (batch, rows, inner) on the left, (batch, inner, columns) on the right
    side: Side = dataclasses.field(metadata={"static": True})
    offsets: Array | None = None  # INT32 (batch, inner): the operand stands for `values * 2**offsets`
    line_data: tuple[Array, ...] = ()  # each INT32 (batch, lines)
    planes: Planes | None = None
    more: tuple[Array, ...] = ()  # on the exact way, a value's other words, parts or digits, each like `values`

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def inner(self) -> int:
        return self.values.shape[inner_axis(self.side)]

    @property
    def words(self) -> tuple[Array, ...]:
        return self.values, *self.more

    def with_words(self, words: Sequence[Any]) -> Self:
        return self.replace(values=words[0], more=tuple(words[1:]))

    @property
    def offsets_or_zeros(self) -> Array:
        return jnp.zeros((len(self.values), self.inner), jnp.int32) if self.offsets is None else self.offsets

    @property
    def spread_line_data(self) -> list[Array]:
        """Shaped to broadcast against `values`, and against the result."""
        return [jnp.expand_dims(x, inner_axis(self.side)) for x in self.line_data]

    @property
    def arguments(self) -> list[Array]:
        """Those of an elementwise function: `*words, offsets, *line_data`."""
        return [*self.words, jnp.expand_dims(self.offsets_or_zeros, line_axis(self.side)), *self.spread_line_data]


class Terms(NamedTuple):
    """Integer arrays of one shape, by name, and how each is reduced. Neither way depends on the order."""

    maxima: dict[str, Array] = {}  # noqa: RUF012
    sums: dict[str, Array] = {}  # noqa: RUF012


class Moduli(NamedTuple):
    """Repeats a recipe's one product, with a row of constants each time."""

    table: NDArray[np.int32]
    active: int | Array  # how many rows run. The sums of the others are arbitrary
    reduce: Callable[..., Array]  # (INT32 sum, *constants) to the INT8 that stands for it, in further sums too


class Recipe(NamedTuple):
    """The arithmetic of packing and rebuilding, and the products between them."""

    encode_left: Callable[..., Sequence[Array]]  # (*operand.arguments, *constants) to INT8 planes; zero to zeros
    encode_right: Callable[..., Sequence[Array]]
    groups: Groups
    rebuild: Callable[..., Array]  # (sums, *left.line_data, *right.line_data, *weights) to an entry
    moduli: Moduli | None = None
    weights: Array | None = None  # scalars that only run time knows, since a kernel cannot close over an array

    def encoder(self, side: Side) -> Callable[..., Sequence[Array]]:
        return self.encode_left if side == "left" else self.encode_right

    def planes(self, side: Side) -> int:
        limbs = 1 + max(pair[side == "right"] for group in self.groups for pair in group)
        return len(self.moduli.table) if self.moduli else limbs

    @property
    def longest_inner(self) -> int:
        """Past this, an INT32 sum could overflow."""
        return LONGEST_SUM // max(map(len, self.groups))

    def widened(self, sums: Sums) -> list[Array]:
        """With room to add those of other parts of the same product."""
        return [x.astype(jnp.int32 if self.moduli else jnp.int64) for x in sums]

    def reduced(self, totals: Sequence[Array]) -> list[Array]:
        """Totals of widened sums, as `rebuild` takes them."""
        if self.moduli is None:
            return list(totals)
        return [self.moduli.reduce(x, *row) for x, row in zip(totals, self.moduli.table.tolist(), strict=True)]


class Scratch(NamedTuple):
    """Temporary bytes per element of each array."""

    left: int
    right: int
    result: int


class Backend(Protocol):
    """Past `measure`, operands are real and no longer than the recipe's `longest_inner`."""

    @property
    def name(self) -> str: ...

    @property
    def platform(self) -> str: ...

    @property
    def devices(self) -> int:
        """Over how many the arrays may be spread. Above 1, a slice or a gather would collect them."""

    def load(self, values: Array, side: Side, offsets: Array | None = None) -> Operand:
        """An operand, laid out for the passes that will read it."""

    def measure(self, operand: Operand, terms: Callable[..., Terms]) -> dict[str, Array]:
        """Reduce `terms(*operand.arguments)` to one value per line, in one pass that does not store them.

        The terms of a zero must change no result, since a kernel pads with zeros.
        """

    def compiled_pass(self, name: str, operand: Operand, fields: Sequence[DTypeLike], **settings: int) -> list[Array]:
        """The fields that the function of this name finds, from a compiled twin of it. With no twin, an empty list."""

    def pack(self, recipe: Recipe, operand: Operand, *, keep: bool = False) -> Operand:
        """Add the planes, if it has none. Unless they are to `keep`, a back end may leave that to `multiply`."""

    def multiply(self, recipe: Recipe, left: Operand, right: Operand) -> Sums:
        """One array per group, or one reduced array per modulus."""

    def rebuild(self, recipe: Recipe, sums: Sums, left: Operand, right: Operand) -> Array: ...

    def multiply_and_rebuild(self, recipe: Recipe, left: Operand, right: Operand) -> Array:
        """The last two stages, which a kernel may fuse."""

    def scratch(self, recipe: Recipe, *, fused: bool) -> Scratch:
        """Of the last three stages, through `multiply_and_rebuild` if `fused`."""

    def reduce(self, terms: Callable[..., Terms], arrays: Sequence[Array], axis: int) -> dict[str, Array]:
        """As `measure`, for any arrays that broadcast to the shape of the first."""
