"""Tile settings, and the order in which tiles are visited."""

import dataclasses
import math

import jax.numpy as jnp
from jax import Array, lax

from .cards import Card
from .layout import MIN_DEPTH

ACCUMULATOR_REGISTERS = 192
"""The most of a thread's 255 that can hold sums."""

RESERVED_BYTES = 6 * 1024
"""Shared memory that the stages leave for the compiler: barriers, alignment, and scratch for the epilogue."""


@dataclasses.dataclass(frozen=True)
class Tiles:
    """How one block of threads multiplies. Sizes are powers of two. No setting changes a result."""

    rows: int
    columns: int
    depth: int  # of the inner dimension, per step
    warps: int
    stages: int  # steps held in shared memory at once
    band: int = 8  # row tiles that advance over the columns together, and so share them in the L2 cache
    cluster: int = 1  # blocks that take neighbouring row tiles and load their columns once for all. Only in Mosaic

    def __post_init__(self) -> None:
        _check(self, powers_of_two=("rows", "columns", "depth", "warps", "cluster"), counts=("stages", "band"))
        if self.depth < MIN_DEPTH:
            raise ValueError(f"depth={self.depth} must be at least {MIN_DEPTH}.")

    def dividing(self, rows: int, columns: int, depth: int) -> "Tiles":
        sizes = {"rows": math.gcd(self.rows, rows), "columns": math.gcd(self.columns, columns)}
        cluster = math.gcd(self.cluster, rows // sizes["rows"])
        return dataclasses.replace(self, **sizes, depth=min(self.depth, depth), cluster=cluster)

    def within(self, shared_bytes: int, left_limbs: int, right_limbs: int, spare_stages: int) -> "Tiles":
        """Fit the stages into shared memory. Depth goes first, since under three stages a load is waited for."""
        lines = left_limbs * self.rows + right_limbs * self.columns
        depth = self.depth
        while depth > MIN_DEPTH and (min(self.stages, 3) + spare_stages) * lines * depth > shared_bytes:
            depth //= 2
        stages = min(self.stages, shared_bytes // (lines * depth) - spare_stages)
        return dataclasses.replace(self, depth=depth, stages=max(1, stages))


@dataclasses.dataclass(frozen=True)
class PackTiles:
    """How one block of threads packs."""

    lines: int = 32
    warps: int = 8
    evict_floats: bool = False  # mark the floats as the first to leave the L2 cache, so that packed tiles stay

    def __post_init__(self) -> None:
        _check(self, powers_of_two=("lines", "warps"))

    def lines_of(self, floats: Array) -> int:
        """Float64 gets half, since it has twice the planes."""
        return -(-self.lines // 2) if floats.dtype.itemsize == 8 else self.lines


def _check(settings: object, powers_of_two: tuple[str, ...], counts: tuple[str, ...] = ()) -> None:
    for name in (*powers_of_two, *counts):
        value, kind = getattr(settings, name), "an integer" if name in counts else "a power of two"
        if type(value) is not int or not 1 <= value <= 256 or (name in powers_of_two and value.bit_count() != 1):
            raise ValueError(f"{name}={value!r} must be {kind} from 1 to 256.")


def triton_tiles(card: Card, sums: int) -> Tiles:
    """The largest tile whose `sums` accumulators take at most half of a thread's registers. More made Triton spill."""
    warps = 8
    # Several sums spilled on a B200 with more.
    registers, depth = (64, 64) if card.has_tensor_memory and sums > 1 else (128, 128)
    entries = min(registers * 32 * warps // sums, 128 * 256 if card.is_hopper else 128 * 128)
    exponent = entries.bit_length() - 1
    rows = min(1 << (exponent + 1) // 2, 128)
    return Tiles(rows, (1 << exponent) // rows, depth, warps, 4)


def tile_position(index: Array, row_tiles: int, column_tiles: int, band: int) -> tuple[Array, Array, Array]:
    """The matrix, row tile and column tile that come `index`-th: down each band of rows, then across it."""
    matrix, index = unsigned_divmod(index, row_tiles * column_tiles)
    band_index, index = unsigned_divmod(index, band * column_tiles)
    first_row = band_index * band
    column, row = unsigned_divmod(index, jnp.minimum(row_tiles - first_row, band))
    return matrix, first_row + row, column


def unsigned_divmod(index: Array, size: Array | int) -> tuple[Array, Array]:
    """`divmod` for INT32 values that are not negative, without its corrections for the sign."""
    size = jnp.int32(size)
    return lax.div(index, size), lax.rem(index, size)
