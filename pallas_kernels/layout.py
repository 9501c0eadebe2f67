"""The packed form of an operand, which every kernel reads and writes."""

import dataclasses
import math

import jax
from jax import Array

TILE_SIZE = 128
"""The widest tile of the inner dimension: one cache line, and one row of Hopper's widest swizzle."""

MIN_DEPTH = 32  # of one INT8 matrix instruction
MIN_LINES = 16


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiled:
    """INT8 planes, K-major on both sides, in tiles of the inner dimension.

    `data[plane, entry, t, line, j]` belongs to inner index `t * width + j`, where `width` is the last dimension. So any
    run of lines is contiguous, whatever the product's tile. Lines and the inner dimension are padded with zeros. Spare
    planes may follow, with arbitrary values.
    """

    data: Array
    lines: int = dataclasses.field(metadata={"static": True})

    @property
    def batch(self) -> int:
        return self.data.shape[1]

    @property
    def inner_tiles(self) -> int:
        return self.data.shape[2]

    @property
    def padded_lines(self) -> int:
        return self.data.shape[3]

    @property
    def width(self) -> int:
        return self.data.shape[4]

    @property
    def padded_inner(self) -> int:
        return self.inner_tiles * self.width


def tiled_shape(planes: int, batch: int, lines: int, inner: int, min_lines: int) -> tuple[int, int, int, int, int]:
    padded_inner = padded_size(inner, MIN_DEPTH)
    width = min(padded_inner, TILE_SIZE)
    return planes, batch, padded_inner // width, padded_size(lines, min_lines), width


def padded_size(size: int, least: int) -> int:
    """A small size goes only to a power of two, so that a large batch of small matrices stays small."""
    multiple = max(min(next_power_of_two(size), TILE_SIZE), least)
    return math.ceil(size / multiple) * multiple


def next_power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
