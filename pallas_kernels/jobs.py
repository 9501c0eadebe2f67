"""The four jobs that each route has a kernel for. Their arithmetic comes from the caller, as elementwise functions.

Measuring, packing and rebuilding are *passes*: each block reads one tile of its arguments, once.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax

from .layout import Tiled, tiled_shape
from .tiles import Tiles

Elementwise = Callable[..., Sequence[Array]]
Groups = tuple[tuple[tuple[int, int], ...], ...]

_STATIC = {"static": True}
_MOST_UNROLLED = 32  # partial results that are combined one by one, which XLA fuses into the next launch


class Arguments(NamedTuple):
    """Those of a pass's function, which takes `(*stack, *row_data, *column_data, *constants)`."""

    stack: Array  # (arrays, batch, rows, columns)
    row_data: Sequence[Array]  # each (batch, rows)
    column_data: Sequence[Array]  # each (batch, columns)
    constants: Array | None = None  # (count,)

    @property
    def batch(self) -> int:
        return self.stack.shape[1]

    @property
    def matrix(self) -> tuple[int, int]:
        return self.stack.shape[2], self.stack.shape[3]

    @property
    def constant_count(self) -> int:
        return 0 if self.constants is None else self.constants.shape[0]

    @property
    def scalars(self) -> list[ShapeDtypeStruct]:
        constants = [self.constants] * self.constant_count
        return _scalars(*[self.stack] * self.stack.shape[0], *self.row_data, *self.column_data, *constants)


class Rounds(NamedTuple):
    """Repeats a job once per row of `table`, whose entries become the last arguments of the job's function."""

    table: Array  # INT32 (rounds, constants)
    active: Array  # INT32 (1,): how many rounds run. The results of the others are arbitrary


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MeasureJob:
    """Reduce integer `terms` along one axis of each tile. The terms of a zero must change no result."""

    arguments: Arguments
    terms: Elementwise = dataclasses.field(metadata=_STATIC)
    axis: int = dataclasses.field(metadata=_STATIC)  # of a matrix
    maxima: int = dataclasses.field(metadata=_STATIC)  # the first so many terms. The others are summed

    def reduced(self, terms: Sequence[Array], axis: int) -> list[Array]:
        return [x.max(axis) if i < self.maxima else x.sum(axis, x.dtype) for i, x in enumerate(terms)]

    def combined(self, partials: Sequence[Array]) -> list[Array]:
        """Each (batch, lines), from what the kernel wrote."""
        if len(partials[0]) > _MOST_UNROLLED:
            totals = self.reduced(partials, 0)
        else:
            totals = [functools.reduce(lax.max if i < self.maxima else lax.add, x) for i, x in enumerate(partials)]
        return [x[:, : self.arguments.matrix[1 - self.axis]] for x in totals]

    def partials(self, grid: tuple[int, int], tile: tuple[int, int]) -> list[ShapeDtypeStruct]:
        """What the kernel writes: each term's (tiles along the axis, batch, lines in whole tiles)."""
        shape = grid[self.axis], self.arguments.batch, grid[1 - self.axis] * tile[1 - self.axis]
        return [ShapeDtypeStruct(shape, x.dtype) for x in jax.eval_shape(self.terms, *self.arguments.scalars)]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PackJob:
    """Write the INT8 planes that `encode` returns, which are zero where a value is zero. A round adds one plane."""

    arguments: Arguments
    encode: Elementwise = dataclasses.field(metadata=_STATIC)
    transposed: bool = dataclasses.field(metadata=_STATIC)  # whether the lines are columns
    min_lines: int = dataclasses.field(
        metadata=_STATIC
    )  # a power of two, of which the padded number of lines is a multiple
    rounds: Rounds | None = None

    @property
    def lines(self) -> int:
        return self.arguments.matrix[self.transposed]

    @property
    def scalars(self) -> list[ShapeDtypeStruct]:
        return self.arguments.scalars + _round_scalars(self.rounds)

    @property
    def result(self) -> ShapeDtypeStruct:
        planes = _repeats(self.rounds) * len(jax.eval_shape(self.encode, *self.scalars))
        inner = self.arguments.matrix[not self.transposed]
        return ShapeDtypeStruct(tiled_shape(planes, self.arguments.batch, self.lines, inner, self.min_lines), jnp.int8)

    def tile(self, lines: int) -> tuple[int, int]:
        """Of the arguments, for about this many lines."""
        *_, padded_lines, width = self.result.shape
        lines = min(lines, padded_lines & -padded_lines)
        return (width, lines) if self.transposed else (lines, width)

    @property
    def padded_matrix(self) -> tuple[int, int]:
        _, _, inner_tiles, padded_lines, width = self.result.shape
        return (inner_tiles * width, padded_lines) if self.transposed else (padded_lines, inner_tiles * width)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ProductJob:
    """Write `finish(*sums, *row_data, *column_data, *constants)`, with one INT32 sum of limb products per group.

    Each result is (matrices, rows, columns). Round `r` multiplies the planes `r`, into matrix `r * batch + entry`.
    """

    left: Tiled
    right: Tiled
    groups: Groups = dataclasses.field(metadata=_STATIC)
    finish: Elementwise = dataclasses.field(metadata=_STATIC)
    row_data: Sequence[Array] = ()  # each (batch, padded rows)
    column_data: Sequence[Array] = ()  # each (batch, padded columns)
    rounds: Rounds | None = None

    @property
    def matrices(self) -> int:
        return _repeats(self.rounds) * self.left.batch

    @property
    def left_limbs(self) -> list[int]:
        return sorted({i for group in self.groups for i, _ in group})

    @property
    def right_limbs(self) -> list[int]:
        return sorted({j for group in self.groups for _, j in group})

    @property
    def scalars(self) -> list[ShapeDtypeStruct]:
        sums = [ShapeDtypeStruct((), jnp.int32)] * len(self.groups)
        return sums + _scalars(*self.row_data, *self.column_data) + _round_scalars(self.rounds)

    def grid(self, tiles: Tiles) -> tuple[int, int]:
        """The numbers of row tiles and column tiles in one matrix."""
        return self.left.padded_lines // tiles.rows, self.right.padded_lines // tiles.columns

    @property
    def results(self) -> list[ShapeDtypeStruct]:
        shape = self.matrices, self.left.lines, self.right.lines
        return [ShapeDtypeStruct(shape, result.dtype) for result in jax.eval_shape(self.finish, *self.scalars)]

    def fitted(self, tiles: Tiles, shared_bytes: int, spare_stages: int = 0) -> Tiles:
        """`tiles`, made small enough for these operands and for the shared memory."""
        tiles = tiles.dividing(self.left.padded_lines, self.right.padded_lines, self.left.width)
        return tiles.within(shared_bytes, len(self.left_limbs), len(self.right_limbs), spare_stages)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RebuildJob:
    """Write the one result of `finish`, shaped like an array of the stack."""

    arguments: Arguments
    finish: Elementwise = dataclasses.field(metadata=_STATIC)

    @property
    def result(self) -> ShapeDtypeStruct:
        [entry] = jax.eval_shape(self.finish, *self.arguments.scalars)
        return ShapeDtypeStruct(self.arguments.stack.shape[1:], entry.dtype)


def round_constants(rounds: Rounds | None, round_: Array) -> list[Array]:
    """One row of the table, as scalars. `rounds` may hold a kernel's references."""
    return [] if rounds is None else [rounds.table[round_, column] for column in range(rounds.table.shape[1])]


def each_round(rounds: Rounds | None, run: Callable[[Array], None]) -> None:
    if rounds is None:
        run(jnp.int32(0))
    else:
        lax.fori_loop(jnp.int32(0), rounds.active[0], lambda round_, _: run(round_), None)


def _repeats(rounds: Rounds | None) -> int:
    return 1 if rounds is None else rounds.table.shape[0]


def _round_scalars(rounds: Rounds | None) -> list[ShapeDtypeStruct]:
    return [] if rounds is None else _scalars(*[rounds.table] * rounds.table.shape[1])


def _scalars(*arrays: Any) -> list[ShapeDtypeStruct]:
    return [ShapeDtypeStruct((), array.dtype) for array in arrays]
