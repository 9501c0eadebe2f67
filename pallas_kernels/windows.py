"""How a pass cuts its matrices into tiles, and which of them a block takes."""

from typing import NamedTuple, TypeAlias

from jax import Array
from jax.experimental import pallas as pl

from .layout import next_power_of_two
from .tiles import unsigned_divmod

Shape: TypeAlias = tuple[int, int]

PASS_WARPS = 8
"""Of a block that measures or rebuilds in Triton."""


def triton_measuring_tile(matrix: Shape, axis: int) -> Shape:
    """Long on `axis`, so that reducing across the threads costs little, but at least a cache line wide."""
    return _pass_tile(matrix, 64, 4096 if axis else 32)


def triton_rebuilding_tile(matrix: Shape, planes: int) -> Shape:
    """With many planes, eight entries for each thread would not fit its registers on every card."""
    return _pass_tile(matrix, 8 if planes < 16 else 4, 256)


def _pass_tile(matrix: Shape, per_thread: int, widest: int) -> Shape:
    rows, columns = map(next_power_of_two, matrix)
    columns = min(columns, widest)
    return min(rows, per_thread * 32 * PASS_WARPS // columns), columns


def count_tiles(matrix: Shape, tile: Shape) -> Shape:
    return -(-matrix[0] // tile[0]), -(-matrix[1] // tile[1])


class Window(NamedTuple):
    """The tile that one block of a pass takes."""

    entry: Array  # of the batch
    position: tuple[Array, Array]  # in tiles
    tile: Shape

    def span(self, axis: int) -> pl.Slice:
        return pl.Slice(self.position[axis] * self.tile[axis], self.tile[axis])


def window_at(block: Array, grid: Shape, tile: Shape) -> Window:
    """Neighbouring blocks read neighbouring memory."""
    rest, column = unsigned_divmod(block, grid[1])
    entry, row = unsigned_divmod(rest, grid[0])
    return Window(entry, (row, column), tile)
