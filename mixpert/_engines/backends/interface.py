"""What a back end does: the four stages of a product.

A back end moves arrays and multiplies INT8 planes. The arithmetic comes to it as elementwise functions, so each formula
stands once, and two back ends that get the integer sums right give the same bits. Every size is at least 1.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from ..operand import Inputs, Operand, Side

Groups: TypeAlias = tuple[tuple[tuple[int, int], ...], ...]
"""Pairs of (left plane, right plane). The products of one group share an INT32 sum."""

Sums: TypeAlias = Sequence[Array] | Array
"""Arrays of (batch, rows, columns), apart or stacked on a leading axis."""

ONE_PAIR: Groups = (((0, 0),),)

LONGEST_SUM = (2**31 - 1) // 128**2  # how many products of two INT8 values an INT32 holds

_Tree = TypeVar("_Tree")
_Function = TypeVar("_Function", bound=Callable[..., Any])


def fusion_barrier(arrays: _Tree) -> _Tree:
    """The same arrays, across which XLA neither fuses nor finds common work.

    Before a pass, that keeps it from storing what two passes share. After one, it stores the result.
    """
    separate: _Tree = lax.optimization_barrier(arrays)
    return separate


def without_inner_jit(function: _Function) -> _Function:
    """Trace `function`, which must have no loop, sooner. Else each of JAX's operators is a `jit` of its own."""
    plain: _Function = jax.disable_jit()(function)
    return plain


def pick(stacked: ArrayLike, index: Array) -> Array:
    """`stacked[index]`, for an index that is not negative. Past the end, it is the last."""
    return jnp.asarray(lax.dynamic_index_in_dim(stacked, index, keepdims=False, allow_negative_indices=False))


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
    rebuild: Callable[..., Array]  # (sums, *left.per_line, *right.per_line, *weights) to an entry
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
        """The sums, in a type with room to add those of other parts of the same product."""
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

    def measure(self, operand: Inputs, terms: Callable[..., Terms]) -> dict[str, Array]:
        """Reduce `terms(*operand.arguments)` to one value per line, in one pass that does not store them.

        The terms of a zero must change no result, since a kernel pads with zeros.
        """

    def compiled_pass(self, name: str, operand: Operand, fields: Sequence[DTypeLike], **settings: int) -> list[Array]:
        """The fields that the function of this name finds, from a compiled twin of it. With no twin, an empty list."""

    def pack(self, recipe: Recipe, operand: Inputs, *, keep: bool = False) -> Inputs:
        """Add the planes, if it has none. Unless they are to `keep`, a back end may leave that to `multiply`."""

    def multiply(self, recipe: Recipe, left: Inputs, right: Inputs) -> Sums:
        """One array per group, or one reduced array per modulus."""

    def rebuild(self, recipe: Recipe, sums: Sums, left: Inputs, right: Inputs) -> Array: ...

    def multiply_and_rebuild(self, recipe: Recipe, left: Inputs, right: Inputs) -> Array:
        """The last two stages, which a kernel may fuse."""

    def scratch(self, recipe: Recipe, *, fused: bool) -> Scratch:
        """The temporary bytes of the last three stages, through `multiply_and_rebuild` if `fused`."""

    def reduce(self, terms: Callable[..., Terms], arrays: Sequence[Array], axis: int) -> dict[str, Array]:
        """Reduce `terms(*arrays)` along `axis`, likewise. The arrays broadcast to the shape of the first."""

    def count_under(self, levels: Array, limits: Array) -> Array:
        """In each column of these INT16 matrices, how many entries are under their row's INT32 limit."""


def maxima(backend: Backend, arrays: dict[str, Array], axis: int) -> dict[str, Array]:
    """The largest of each array along `axis`, in one pass."""
    return backend.reduce(lambda *x: Terms(dict(zip(arrays, x, strict=True))), list(arrays.values()), axis)
