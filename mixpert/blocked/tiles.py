"""Fixed shapes for blocked loops, so that a factorisation compiles each of its products once."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from .._words.array import WordArray, each, where

Matrix = TypeVar("Matrix", Array, WordArray)
Matmul: TypeAlias = Callable[[Matrix, Matrix], Matrix]

THIN = 32
"""A product with a side shorter than this waits on memory, so INT8 has nothing to gain."""

# With this many panels, about a tenth of a factorisation is left on native floats.
_PANELS = 16


class Tiling(NamedTuple):
    """The blocking of a matrix of order `size`.

    Panels are `block` wide. Updates go by squares of side `tile`, with zeros for the lines that are finished.
    """

    size: int
    block: int
    tile: int

    @property
    def padded(self) -> int:
        return self.tiles * self.tile

    @property
    def tiles(self) -> int:
        return -(-self.size // self.tile)

    @property
    def panels(self) -> int:
        return -(-self.size // self.block)

    @property
    def remainders(self) -> list[int]:
        """The order of the trailing submatrix after each panel but the last."""
        return list(range(self.size - self.block, 0, -self.block))

    def live_tiles(self, end: Array) -> tuple[Array, Array]:
        """The bounds of a loop over the tiles that reach past line `end`."""
        return jnp.where(end < self.size, end // self.tile, self.tiles), jnp.asarray(self.tiles, end.dtype)


def tiling(size: int) -> Tiling:
    if size <= THIN:
        return Tiling(size, size, size)
    block = THIN * -(-size // (THIN * _PANELS))
    return Tiling(size, block, 2 * block)


def padded_with_identity(a: Matrix, order: int) -> Matrix:
    if not (extra := order - len(a)):
        return a
    padded: Matrix = where(jnp.diag(jnp.arange(order) >= len(a)), 1, each(lambda x: jnp.pad(x, (0, extra)), a))
    return padded


def take(a: Matrix, row: Any, column: Any, rows: int, columns: int) -> Matrix:
    return each(lambda x: lax.dynamic_slice(x, (jnp.int32(row), jnp.int32(column)), (rows, columns)), a)


def put(a: Matrix, part: Matrix, row: Any, column: Any) -> Matrix:
    return each(lambda x, y: lax.dynamic_update_slice(x, y, (jnp.int32(row), jnp.int32(column))), a, part)


def rolled(a: Matrix, rows: Array) -> Matrix:
    return each(lambda x: jnp.roll(x, rows, 0), a)


def rows_from(first: Any, count: int) -> Array:
    """A column of `count` flags that are true from index `first` on."""
    return jnp.greater_equal(jnp.arange(count), first)[:, None]
