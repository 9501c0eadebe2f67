"""The passes in Pallas Mosaic GPU, for Hopper. A block is one warpgroup, which reads its tile straight into registers.

Such a read has no mask, so arguments are first padded to whole tiles. That copies nothing at multiples of 128.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

from .host import call_on_host
from .jobs import Arguments, MeasureJob, PackJob, RebuildJob, Rounds, each_round, round_constants
from .layout import Tiled, next_power_of_two, padded_size
from .mosaic_signs import keeping_signs
from .tiles import PackTiles
from .windows import Shape, Window, count_tiles, window_at

Layout = Any

MIN_LINES = 64  # the rows of one wgmma
LONGEST_ROW = 2**23  # offsets within a tile, which has up to 256 rows, are INT32
_FREE_PADDING = 2**22  # values
_THREADS = 128
_VECTOR = 4  # neighbours that one thread holds: 16 bytes of floats, and a word of INT8
_MEASURED_PER_THREAD = 64  # enough that reducing across the threads costs little
_REBUILT_BYTES = 128  # that a thread reads. Much more would spill

# A barrier around each store would make a thread hold all its planes at once. Only transposing reads what it wrote.
_PARAMETERS = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane, unsafe_no_auto_barriers=True)


def can_measure(values: Array) -> bool:
    """Unlike the later stages, measuring takes an operand whole, so padding a long vector could fill the card."""
    padded = len(values) * math.prod(_padded_matrix(values))
    return values.shape[-1] <= LONGEST_ROW and padded <= 2 * values.size + _FREE_PADDING


def measure(job: MeasureJob, *, interpret: bool) -> list[Array]:
    matrix = _padded_matrix(job.arguments.stack)
    # Across the warps, Mosaic reduces at most 16 bytes of a thread at once.
    lines, layout = (16, _layout(32, _VECTOR)) if job.axis else (32, _layout(32, _VECTOR // 2))
    length = math.gcd(matrix[job.axis], _MEASURED_PER_THREAD * _THREADS // lines)
    tile = (lines, length) if job.axis else (length, lines)

    def block(window: Window, arguments: Arguments, *partials: _Memory) -> None:
        place = window.position[job.axis], window.entry, window.span(1 - job.axis)
        terms = keeping_signs(job.terms, *_load(arguments, window, layout))
        for memory, reduced in zip(partials, job.reduced(terms, job.axis), strict=True):
            memory.store(place, reduced)

    results = job.partials(count_tiles(matrix, tile), tile)
    return job.combined(_launch("mixpert_measure", block, job.arguments, matrix, tile, results, interpret))


def pack(job: PackJob, tiles: PackTiles, *, interpret: bool) -> Tiled:
    width = job.result.shape[-1]
    layout = _layout(width, 2 * _VECTOR)
    share = tiles.lines_of(job.arguments.stack) * 4 // tiles.warps  # of the four warps that a block has here
    tile = job.tile(min(max(share, 16, 2 * _VECTOR * _THREADS // width), MIN_LINES))
    # The spare columns spread a warp's stores over the banks of shared memory.
    turning = ShapeDtypeStruct((tile[1], width + 2 * _VECTOR), job.arguments.stack.dtype)

    def block(window: Window, arguments: Arguments, rounds: Rounds | None, packed: _Memory, *buffer: _Memory) -> None:
        loaded = _load_transposed(arguments, window, layout, *buffer) if buffer else _load(arguments, window, layout)
        place = window.entry, window.position[not job.transposed], window.span(job.transposed)
        rounds = jax.tree.map(lambda memory: memory.ref, rounds, is_leaf=_is_memory)

        def write(round_: Array) -> None:
            for index, plane in enumerate(keeping_signs(job.encode, *loaded, *round_constants(rounds, round_))):
                packed.store((round_ + index, *place), plane)

        each_round(rounds, write)

    matrix, scratch = job.padded_matrix, [turning] * job.transposed
    [data] = _launch("mixpert_pack", block, job.arguments, matrix, tile, [job.result], interpret, [job.rounds], scratch)
    return Tiled(data, job.lines)


def rebuild(job: RebuildJob, *, interpret: bool) -> Array:
    matrix = _padded_matrix(job.arguments.stack)
    columns = min(matrix[1], 32 * _VECTOR)
    entry_bytes = next_power_of_two(len(job.arguments.stack) * job.arguments.stack.dtype.itemsize)
    per_thread = min(max(_REBUILT_BYTES // entry_bytes, _VECTOR), 4 * _VECTOR)
    tile, layout = (per_thread * _THREADS // columns, columns), _layout(columns, _VECTOR)

    def block(window: Window, arguments: Arguments, result: _Memory) -> None:
        [entries] = keeping_signs(job.finish, *_load(arguments, window, layout))
        result.store((window.entry, window.span(0), window.span(1)), entries)

    padded = ShapeDtypeStruct((job.arguments.batch, *matrix), job.result.dtype)
    [result] = _launch("mixpert_rebuild", block, job.arguments, matrix, tile, [padded], interpret)
    return lax.slice(result, (0, 0, 0), job.result.shape)


class _Memory(NamedTuple):
    """An array of `dtype`. The interpreter's `ref` holds a 64-bit one as pairs of words; see `_in_words`."""

    ref: Any
    dtype: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.ref.shape)

    def load(self, place: tuple[Any, ...], layout: Layout = None) -> Array:
        return lax.bitcast_convert_type(plgpu.load(self.ref.at[place], layout=layout, optimized=False), self.dtype)

    def store(self, place: tuple[Any, ...], value: Array) -> None:
        value = lax.bitcast_convert_type(value, self.ref.dtype)
        if hasattr(plgpu, "store"):  # from jax 0.12 on, a plain assignment takes only the patterns that it finds ideal
            plgpu.store(self.ref.at[place], value, optimized=False)
        else:
            self.ref[place] = value

    @property
    def transposed(self) -> "_Memory":
        return self._replace(ref=self.ref.transpose((1, 0, *range(2, len(self.shape)))))


def _is_memory(x: object) -> bool:
    return isinstance(x, _Memory)


def _layout(columns: int, vector: int) -> Layout:
    """Each thread holds `vector` neighbours in a row. A warp's lanes span the columns first, and then rows."""
    lanes = columns // vector
    tiling = plgpu.Tiling(((_THREADS // lanes, columns), (32 // lanes, columns), (1, vector)))
    return _canonical(tiling, warp_dims=(-6,), lane_dims=(-4, -3), vector_dim=-1)


def _canonical(tiling: Any, **dimensions: Any) -> Layout:
    layout = plgpu.Layout.TILED(tiling, **dimensions, _check_canonical=False).to_mgpu().canonicalize()
    return plgpu.Layout.TILED(layout.tiling, layout.warp_dims, layout.lane_dims, layout.vector_dim)


def _load(arguments: Any, window: Window, layout: Layout) -> list[Array]:
    place = window.entry, window.span(0), window.span(1)
    stack = [arguments.stack.load((index, *place), layout) for index in range(arguments.stack.shape[0])]
    constants = [arguments.constants.load((index,)) for index in range(arguments.constant_count)]
    return [*stack, *_spread(arguments, window, layout, (0, 1)), *constants]


def _load_transposed(arguments: Any, window: Window, layout: Layout, buffer: _Memory) -> list[Array]:
    """Through shared memory, where each value is stored alone."""
    singly = _canonical(plgpu.Tiling(((8, 16), (4, 8), (1, 1))), warp_dims=(-6, -5), lane_dims=(-4, -3), vector_dim=-1)
    used, place = pl.ds(0, window.tile[0]), (window.entry, window.span(0), window.span(1))
    stack = []
    for index in range(arguments.stack.shape[0]):
        if index:
            plgpu.commit_smem()  # no thread still reads the buffer
        buffer.transposed.store((used,), arguments.stack.load((index, *place), singly))
        plgpu.commit_smem()  # a barrier
        stack.append(buffer.load((slice(None), used), layout))
    return [*stack, *_spread(arguments, window, layout, (1, 0))]


def _spread(arguments: Any, window: Window, layout: Layout, axes: Shape) -> list[Array]:
    """The row data and the column data over a whole tile, in which they run along `axes`."""
    shape = window.tile[axes[0]], window.tile[axes[1]]

    def spread(memory: _Memory, axis: int) -> Array:
        line = memory.load((window.entry, window.span(axis)), layout.reduce(1 - axes[axis]))
        whole: Array = plgpu.layout_cast(lax.broadcast_in_dim(line, shape, (axes[axis],)), layout)
        return whole

    return [*(spread(x, 0) for x in arguments.row_data), *(spread(x, 1) for x in arguments.column_data)]


def _padded_matrix(values: Array) -> Shape:
    rows, columns = (padded_size(size, MIN_LINES) for size in values.shape[-2:])
    return rows, columns


def _padded(arguments: Arguments, matrix: Shape) -> Arguments:
    def padded(x: Array, *sizes: int) -> Array:
        return jnp.pad(x, [(0, new - old) for old, new in zip(x.shape, x.shape[: -len(sizes)] + sizes, strict=True)])

    row_data, column_data = ([padded(x, size) for x in data] for data, size in zip(arguments[1:3], matrix, strict=True))
    return Arguments(padded(arguments.stack, *matrix), row_data, column_data, arguments.constants)


def _launch(
    name: str,
    block: Callable[..., None],
    arguments: Arguments,
    matrix: Shape,
    tile: Shape,
    results: Sequence[ShapeDtypeStruct],
    interpret: bool,
    operands: Sequence[Any] = (),
    scratch: Sequence[ShapeDtypeStruct] = (),
) -> list[Array]:
    """`block` gets its window, and then the arguments, `operands`, results and `scratch` with `_Memory` for arrays."""
    if matrix[1] > LONGEST_ROW:
        raise ValueError(
            f"backend='mosaic' takes up to {LONGEST_ROW:,} columns at once, not {arguments.matrix[1]:,}. "
            "Multiply by a part of the columns at a time, or use backend='triton' or 'xla'."
        )
    grid, arrays = count_tiles(matrix, tile), (_padded(arguments, matrix), *operands)
    dtypes = jax.tree.map(lambda x: x.dtype, (*arrays, *results, *scratch))
    stored = _in_words if interpret else lambda x: x

    def body(*refs: Any) -> None:
        block(window_at(lax.axis_index("block"), grid, tile), *jax.tree.map(_Memory, refs, dtypes))

    def run(arrays: Sequence[Any]) -> list[Array]:
        kernel = plgpu.kernel(
            body,
            out_type=[jax.eval_shape(stored, x) for x in results],
            scratch_types=[
                plgpu.SMEM(x.shape, x.dtype) for x in jax.eval_shape(functools.partial(jax.tree.map, stored), scratch)
            ],
            grid=(arguments.batch * math.prod(grid),),
            grid_names=("block",),
            kernel_name=name,
            compiler_params=_PARAMETERS,
            interpret=plgpu.InterpretGPUParams(detect_races=True) if interpret else None,
        )
        written = kernel(*jax.tree.map(stored, arrays))
        return [lax.bitcast_convert_type(x, result.dtype) for x, result in zip(written, results, strict=True)]

    return call_on_host(jax.enable_x64(True)(jax.jit(run)), results, arrays) if interpret else run(arrays)


def _in_words(x: Array) -> Array:
    """The interpreter's memory narrows 64-bit values unless x64 is on globally."""
    return lax.bitcast_convert_type(x, jnp.int32) if x.dtype.itemsize == 8 else x
