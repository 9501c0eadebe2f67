"""The kernels in Pallas, through its Triton lowering: for Ampere and later."""

import functools
import importlib.util
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct, lax
from jax.experimental import pallas as pl

from .jobs import Arguments, MeasureJob, PackJob, ProductJob, RebuildJob, Rounds, each_round, round_constants
from .layout import Tiled
from .tiles import PackTiles, Tiles, tile_position, unsigned_divmod
from .windows import PASS_WARPS, Shape, Window, count_tiles, triton_measuring_tile, triton_rebuilding_tile, window_at

HAS_LOWERING = importlib.util.find_spec("jax.experimental.pallas.triton") is not None
"""jax 0.12.2 removed it. From there on these kernels run only in the interpreter."""

if HAS_LOWERING:
    import jax.experimental.pallas.triton as plt

Ref = Any


def measure(job: MeasureJob, *, interpret: bool) -> list[Array]:
    tile = triton_measuring_tile(job.arguments.matrix, job.axis)
    grid = count_tiles(job.arguments.matrix, tile)

    def block(window: Window, arguments: Arguments, *partials: Ref) -> None:
        terms = job.terms(*_load_tile(arguments, len(job.arguments.stack), window))
        for ref, reduced in zip(partials, job.reduced(terms, job.axis), strict=True):
            ref[window.position[job.axis], window.entry, window.span(1 - job.axis)] = reduced

    results = job.partials(grid, tile)
    return job.combined(_launch_pass("mixpert_measure", block, [job.arguments], results, grid, tile, interpret))


def pack(job: PackJob, tiles: PackTiles, *, interpret: bool) -> Tiled:
    tile = job.tile(tiles.lines_of(job.arguments.stack))

    def block(window: Window, arguments: Arguments, rounds: Rounds | None, packed: Ref) -> None:
        loaded = _load_tile(arguments, len(job.arguments.stack), window, "evict_first" if tiles.evict_floats else None)
        loaded = [x.T for x in loaded] if job.transposed else loaded
        place = window.entry, window.position[not job.transposed], window.span(job.transposed)

        def write(round_: Array) -> None:
            for index, plane in enumerate(job.encode(*loaded, *round_constants(rounds, round_))):
                packed[round_ + index, *place] = plane

        each_round(rounds, write)

    operands, grid = [job.arguments, job.rounds], count_tiles(job.padded_matrix, tile)
    [data] = _launch_pass("mixpert_pack", block, operands, [job.result], grid, tile, interpret, tiles.warps)
    return Tiled(data, job.lines)


def multiply(job: ProductJob, tiles: Tiles, *, interpret: bool) -> list[Array]:
    results = _launch(
        functools.partial(_product_kernel, job, tiles),
        (job.left.data, job.right.data, tuple(job.row_data), tuple(job.column_data), job.rounds),
        job.results,
        blocks=job.matrices * math.prod(job.grid(tiles)),
        warps=tiles.warps,
        stages=tiles.stages,
        name="mixpert_product",
        interpret=interpret,
    )
    return [result[: job.matrices] for result in results]


def rebuild(job: RebuildJob, *, interpret: bool) -> Array:
    tile = triton_rebuilding_tile(job.arguments.matrix, len(job.arguments.stack))

    def block(window: Window, arguments: Arguments, result: Ref) -> None:
        [entries] = job.finish(*_load_tile(arguments, len(job.arguments.stack), window))
        _store(result, window.entry, window.span(0), window.span(1), entries)

    grid = count_tiles(job.arguments.matrix, tile)
    return _launch_pass("mixpert_rebuild", block, [job.arguments], [job.result], grid, tile, interpret)[0]


def _product_kernel(
    job: ProductJob,
    tiles: Tiles,
    left_ref: Ref,
    right_ref: Ref,
    row_refs: Sequence[Ref],
    column_refs: Sequence[Ref],
    rounds: Rounds | None,
    *result_refs: Ref,
) -> None:
    matrix, row_tile, column_tile = tile_position(pl.program_id(0), *job.grid(tiles), tiles.band)
    round_, entry = unsigned_divmod(matrix, job.left.batch)
    rows, columns = pl.ds(row_tile * tiles.rows, tiles.rows), pl.ds(column_tile * tiles.columns, tiles.columns)
    shape = tiles.rows, tiles.columns

    def add_products(step: Array, sums: list[Array]) -> list[Array]:
        inner_tile, part = unsigned_divmod(step, job.left.width // tiles.depth)
        inner = pl.ds(part * tiles.depth, tiles.depth)
        left = {i: left_ref[round_ + i, entry, inner_tile, rows, inner] for i in job.left_limbs}
        right = {j: right_ref[round_ + j, entry, inner_tile, columns, inner] for j in job.right_limbs}
        sums = list(sums)
        for index, group in enumerate(job.groups):
            for i, j in group:
                sums[index] += lax.dot_general(left[i], right[j], (((1,), (1,)), ((), ())), "default", jnp.int32)
        return sums

    def run() -> None:
        steps = jnp.int32(job.left.padded_inner // tiles.depth)
        sums = lax.fori_loop(jnp.int32(0), steps, add_products, [jnp.zeros(shape, jnp.int32)] * len(job.groups))
        results = job.finish(
            *sums,
            *(ref[entry, rows][:, None] for ref in row_refs),
            *(ref[entry, columns][None, :] for ref in column_refs),
            *round_constants(rounds, round_),
        )
        for ref, result in zip(result_refs, results, strict=True):
            _store(ref, matrix, rows, columns, jnp.broadcast_to(result, shape))

    if rounds is None:
        run()
    else:
        pl.when(round_ < rounds.active[0])(run)


def _load_tile(arguments: Any, stacked: int, window: Window, eviction: str | None = None) -> list[Array]:
    """`arguments` holds references. Spare planes may follow the `stacked` arrays."""
    entry, rows, columns = window.entry, window.span(0), window.span(1)
    return [
        *(_load(arguments.stack, (jnp.int32(i), entry), rows, columns, eviction=eviction) for i in range(stacked)),
        *(_load(ref, (entry,), rows)[:, None] for ref in arguments.row_data),
        *(_load(ref, (entry,), columns)[None, :] for ref in arguments.column_data),
        *(arguments.constants[index] for index in range(arguments.constant_count)),
    ]


def _load(ref: Ref, leading: tuple[Array, ...], *spans: pl.Slice, eviction: str | None = None) -> Array:
    """Zero past the ends of `ref`."""
    block: Array
    if HAS_LOWERING:
        mask, zero = _inside(ref, spans), jnp.zeros((), ref.dtype)
        block = plt.load(ref.at[*leading, *spans], mask=mask, other=zero, eviction_policy=eviction)
    else:
        block = ref[leading].at[jnp.ix_(*map(_indices, spans))].get(mode="fill", fill_value=0)
    return block


def _store(ref: Ref, matrix: Array, rows: pl.Slice, columns: pl.Slice, block: Array) -> None:
    if HAS_LOWERING:
        plt.store(ref.at[matrix, rows, columns], block, mask=_inside(ref, (rows, columns)))
    else:
        ref[matrix] = ref[matrix].at[jnp.ix_(_indices(rows), _indices(columns))].set(block, mode="drop")


def _inside(ref: Ref, spans: Sequence[pl.Slice]) -> Array:
    """Which entries of a block are in `ref`."""
    masks = [_indices(span) < size for span, size in zip(spans, ref.shape[-len(spans) :], strict=True)]
    inside: Array = masks[0] if len(masks) == 1 else masks[0][:, None] & masks[1][None, :]
    return inside


def _indices(span: pl.Slice) -> Array:
    return jnp.arange(span.size, dtype=jnp.int32) + span.start


def _launch_pass(
    name: str,
    block: Callable[..., None],
    operands: Sequence[Any],
    results: Sequence[ShapeDtypeStruct],
    grid: Shape,
    tile: Shape,
    interpret: bool,
    warps: int = PASS_WARPS,
) -> list[Array]:
    """The first operand is the job's arguments. `block` gets its window, and then the references."""

    def kernel(*refs: Ref) -> None:
        block(window_at(pl.program_id(0), grid, tile), *refs)

    blocks = operands[0].batch * math.prod(grid)
    return _launch(kernel, operands, results, blocks=blocks, warps=warps, stages=1, name=name, interpret=interpret)


def _launch(
    kernel: Callable[..., None],
    operands: Sequence[Any],
    results: Sequence[ShapeDtypeStruct],
    *,
    blocks: int,
    warps: int,
    stages: int,
    name: str,
    interpret: bool,
) -> list[Array]:
    """Only the first dimension of a CUDA grid can pass 65,535, so the grid has no other."""
    # Inside a shard_map, Pallas takes an abstract value as it is, but asks of a ShapeDtypeStruct how it varies.
    shapes = [jax.core.ShapedArray((len(x) + _spare_planes(x), *x.shape[1:]), x.dtype) for x in results]
    parameters = None if interpret else plt.CompilerParams(num_warps=warps, num_stages=stages)
    call = pl.pallas_call(kernel, shapes, grid=(blocks,), compiler_params=parameters, name=name, interpret=interpret)
    return list(call(*jax.tree.map(_with_spare_planes, operands)))


def _spare_planes(array: Array | ShapeDtypeStruct) -> int:
    """Pallas has signed 32-bit offsets up to 4 GiB, which wrap for bytes past 2 GiB. Spare planes get 64-bit ones."""
    if array.dtype.itemsize > 1 or not 2**31 < array.size <= 2**32:
        return 0
    return int(2**32 // math.prod(array.shape[1:]) + 1 - len(array))


def _with_spare_planes(array: Array) -> Array:
    spare = _spare_planes(array)
    return jnp.pad(array, [(0, spare), *[(0, 0)] * (array.ndim - 1)]) if spare else array
