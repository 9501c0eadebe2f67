"""The product kernel in Pallas Mosaic GPU, for Hopper.

One block stays on each multiprocessor and works through its share of the tiles. One warpgroup feeds a ring of stages
by TMA, running ahead across tile boundaries. Two others multiply. With `warps=4` they take tiles in turn, so that one's
epilogue overlaps the other's products. With `warps=8` they split the rows of each tile, which loads fewer bytes.
The blocks of a cluster move in step: each loads a part of the columns that they share, for all of them.
"""

import dataclasses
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
from .jobs import ProductJob, Rounds, round_constants
from .layout import Tiled
from .mosaic_signs import keeping_signs
from .tiles import ACCUMULATOR_REGISTERS, RESERVED_BYTES, Tiles, tile_position, unsigned_divmod

Ref = Any

WGMMA_ROWS = 64
_CONSUMERS = 2
_BLOCK_REGISTERS = 504  # over one lane of each of the three warpgroups: 168 each at launch, since they come in eights
_CACHE_LINE = 128
_MIN_COLUMNS = _CACHE_LINE // 8
_CHUNK_BYTES = WGMMA_ROWS * 128  # so that a row is at most as wide as the widest swizzle
_INTERPRETED_BLOCKS = 2  # so few that small products still take several tiles per block


def default_tiles(sums: int) -> Tiles:
    """The largest tile whose accumulators fit one warpgroup."""
    entries = 1 << (ACCUMULATOR_REGISTERS * 128 // sums).bit_length() - 1
    rows = 128 if entries >= 128 * 128 else WGMMA_ROWS
    return Tiles(rows, max(entries // rows, _MIN_COLUMNS), depth=128, warps=4, stages=6)


def fitted(job: ProductJob, tiles: Tiles, shared_bytes: int) -> Tiles:
    """Make `tiles`, which fit the operands, leave room for what else this kernel keeps in shared memory."""
    tiles = dataclasses.replace(tiles, warps=8 if tiles.warps > 4 and tiles.rows > WGMMA_ROWS else 4)
    share = _share(tiles)
    if _widest_result(job) == 8 and (share.rows > WGMMA_ROWS or _is_crowded(job, share)):
        tiles = dataclasses.replace(tiles, columns=max(tiles.columns // 2, _MIN_COLUMNS))  # 64-bit words need room
    staging = sum(math.prod(x.shape) * x.dtype.itemsize for x in _staging(job, _share(tiles)).values())
    tiles = job.fitted(tiles, shared_bytes - staging - RESERVED_BYTES)
    if tiles.rows < WGMMA_ROWS or tiles.stages < 2:
        raise ValueError(f"The Mosaic kernel needs at least {WGMMA_ROWS} rows and 2 stages, not {tiles}.")
    return tiles


def interpret(job: ProductJob, tiles: Tiles) -> list[Array]:
    """Mosaic's interpreter, with race detection. It works only under the global x64 setting, so it runs apart."""
    results = job.results

    def run(job: ProductJob) -> Sequence[Array]:
        if jax.config.jax_enable_x64 or all(result.dtype.itemsize < 8 for result in results):
            return list(_interpreted(job, tiles))
        sums = _interpreted(dataclasses.replace(job, finish=_identity, row_data=(), column_data=()), tiles)
        rows = (x[:, : job.left.lines, None] for x in job.row_data)
        with jax.enable_x64(True):
            return list(jax.jit(job.finish)(*sums, *rows, *(x[:, None, : job.right.lines] for x in job.column_data)))

    return call_on_host(run, results, job)


@functools.partial(jax.jit, static_argnums=1)
def _interpreted(job: ProductJob, tiles: Tiles) -> list[Array]:
    return multiply(job, tiles, _INTERPRETED_BLOCKS, plgpu.InterpretGPUParams(detect_races=True))


def _identity(*sums: Array) -> Sequence[Array]:
    return sums


def multiply(job: ProductJob, tiles: Tiles, blocks: int, interpreter: Any = None) -> list[Array]:
    """`tiles` are `fitted`, and `blocks` is the number of multiprocessors."""
    results = job.results
    whole_tiles = job.matrices * job.left.padded_lines, job.right.padded_lines
    teams = _teams(tiles)
    cluster_barrier = functools.partial(plgpu.ClusterBarrier, collective_axes=("member",))
    shared_barrier = cluster_barrier if tiles.cluster > 1 else plgpu.Barrier
    ring = _Ring(
        left=[_swizzled((tiles.stages, tiles.rows, tiles.depth), jnp.int8) for _ in job.left_limbs],
        right=[_swizzled((tiles.stages, tiles.columns, tiles.depth), jnp.int8) for _ in job.right_limbs],
        filled=plgpu.Barrier(num_arrivals=len(job.left_limbs + job.right_limbs), num_barriers=teams * tiles.stages),
        freed=shared_barrier(num_arrivals=_CONSUMERS // teams, num_barriers=tiles.stages),
    )
    staging = {name: _swizzled(x.shape, x.dtype) for name, x in _staging(job, _share(tiles)).items()}
    clusters = max(min(blocks, job.matrices * math.prod(job.grid(tiles))) // tiles.cluster, 1)

    def body(operands: _Operands, *refs: Any) -> None:
        _Block(job, tiles, clusters, operands, refs[: len(results)], *refs[len(results) :]).run()

    kernel = plgpu.kernel(
        body,
        out_type=[ShapeDtypeStruct(whole_tiles, x.dtype) for x in results],
        scratch_types=[ring, staging],
        grid=(clusters,),
        grid_names=("cluster",),
        **({"cluster": (tiles.cluster,), "cluster_names": ("member",)} if tiles.cluster > 1 else {}),
        num_threads=_CONSUMERS + 1,
        thread_name="warpgroup",
        kernel_name="mixpert_product",
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
        interpret=interpreter,
    )
    left, right = (x.data.reshape(-1, x.width) for x in (job.left, job.right))
    written = kernel(_Operands(left, right, tuple(job.row_data), tuple(job.column_data), job.rounds))
    return [x.reshape(job.matrices, -1, whole_tiles[1])[:, : job.left.lines, : job.right.lines] for x in written]


class _Operands(NamedTuple):
    left: Ref  # as one matrix, `width` wide
    right: Ref
    row_data: Sequence[Ref]
    column_data: Sequence[Ref]
    rounds: Rounds | None


class _Ring(NamedTuple):
    left: Sequence[Ref]  # per limb in use: (stages, rows, depth)
    right: Sequence[Ref]
    filled: Ref  # per team and stage, since a warpgroup must see every phase of a barrier that it waits on
    freed: Ref  # per stage. It waits for the whole cluster, since a load fills the stage in each block


@dataclasses.dataclass(frozen=True)
class _Block:
    """The work of one block. A *turn* counts its tiles, and a *tick* its steps over all of them."""

    job: ProductJob
    tiles: Tiles
    clusters: int
    operands: _Operands
    results: Sequence[Ref]
    ring: _Ring
    staging: dict[str, Ref]

    @property
    def steps(self) -> int:
        return self.job.left.padded_inner // self.tiles.depth

    @property
    def grid(self) -> tuple[int, int]:
        """Of one matrix, in the tiles of a whole cluster."""
        row_tiles, column_tiles = self.job.grid(self.tiles)
        return row_tiles // self.tiles.cluster, column_tiles

    @property
    def consumer_registers(self) -> int:
        """The producer needs more for more limbs, and gets them unless the accumulators are at their largest."""
        return 240 if _is_crowded(self.job, _share(self.tiles)) else 224

    def run(self) -> None:
        rounds = jnp.int32(1) if self.operands.rounds is None else self.operands.rounds.active[0]
        all_tiles = rounds * (self.job.left.batch * math.prod(self.grid))
        turns, _ = unsigned_divmod(all_tiles - lax.axis_index("cluster") + (self.clusters - 1), self.clusters)
        warpgroup = lax.axis_index("warpgroup")
        lax.cond(warpgroup == _CONSUMERS, lambda: self.produce(turns), lambda: self.consume(turns, warpgroup))

    def position(self, turn: Array) -> tuple[Array, Array, Array]:
        size, index = self.tiles.cluster, turn * self.clusters + lax.axis_index("cluster")
        matrix, row, column = tile_position(index, *self.grid, max(self.tiles.band // size, 1))
        return matrix, row * size + lax.axis_index("member") if size > 1 else row, column

    def produce(self, turns: Array) -> None:
        plgpu.set_max_registers(_BLOCK_REGISTERS - _CONSUMERS * self.consumer_registers, action="decrease")
        job, tiles, ring = self.job, self.tiles, self.ring

        def load_tile(turn: Array) -> None:
            matrix, row_tile, column_tile = self.position(turn)
            _, team = unsigned_divmod(turn, _teams(tiles))

            def load_step(step: Array) -> None:
                tick = turn * self.steps + step
                _, stage = unsigned_divmod(tick, tiles.stages)
                pl.when(tick >= tiles.stages)(lambda: plgpu.barrier_wait(ring.freed.at[stage]))
                inner_tile, part = unsigned_divmod(step, job.left.width // tiles.depth)
                filled = ring.filled.at[team * tiles.stages + stage]

                def load(operand: Tiled, source: Ref, limb: int, buffer: Ref, tile: Array, is_shared: bool) -> None:
                    lines = buffer.shape[1]
                    slab = (limb * operand.batch + matrix) * operand.inner_tiles + inner_tile
                    rows = _span(slab * (operand.padded_lines // lines) + tile, lines)
                    block, axes = source.at[rows, _span(part, tiles.depth)], "member" if is_shared else None
                    plgpu.copy_gmem_to_smem(block, buffer.at[stage], filled, collective_axes=axes)

                for limb, buffer in zip(job.left_limbs, ring.left, strict=True):
                    load(job.left, self.operands.left, limb, buffer, row_tile, False)
                for limb, buffer in zip(job.right_limbs, ring.right, strict=True):
                    load(job.right, self.operands.right, limb, buffer, column_tile, tiles.cluster > 1)

            _repeat(self.steps, load_step)

        _repeat(turns, load_tile)
        # Take the last releases, which no load has waited for.
        _repeat(jnp.minimum(turns * self.steps, tiles.stages), lambda stage: plgpu.barrier_wait(ring.freed.at[stage]))

    def consume(self, turns: Array, warpgroup: Array) -> None:
        plgpu.set_max_registers(self.consumer_registers, action="increase")
        teams, share = _teams(self.tiles), _share(self.tiles)
        part, team = unsigned_divmod(warpgroup, teams)

        def take_turn(own_turn: Array) -> None:
            turn = own_turn * teams + team
            accumulators = [plgpu.ACC((share.rows, share.columns), jnp.int32) for _ in self.job.groups]
            sums = pl.run_scoped(functools.partial(self.accumulate, turn, team, part), *accumulators)
            matrix, row_tile, column_tile = self.position(turn)
            self.write(sums, warpgroup, matrix, row_tile * (_CONSUMERS // teams) + part, column_tile)

        _repeat(unsigned_divmod(turns - team + (teams - 1), teams)[0], take_turn)
        plgpu.wait_smem_to_gmem(0)

    def accumulate(self, turn: Array, team: Array, part: Array, *accumulators: Ref) -> list[Array]:
        job, ring, stages = self.job, self.ring, self.tiles.stages
        rows = _span(part, _share(self.tiles).rows)

        def release(step: Array | int) -> None:
            if self.tiles.cluster > 1:  # where one thread arrives for the warpgroup, but a wait covers only its warp
                plgpu.commit_smem()  # a barrier
            plgpu.barrier_arrive(ring.freed.at[unsigned_divmod(turn * self.steps + step, stages)[1]])

        def multiply_step(step: Array) -> None:
            _, stage = unsigned_divmod(turn * self.steps + step, stages)
            plgpu.barrier_wait(ring.filled.at[team * stages + stage])
            for accumulator, group in zip(accumulators, job.groups, strict=True):
                for i, j in group:
                    left, right = ring.left[job.left_limbs.index(i)], ring.right[job.right_limbs.index(j)]
                    plgpu.wgmma(accumulator, left.at[stage, rows], right.at[stage].transpose((1, 0)))
            # Each product is one commit group. This step's stay in flight, and the last step's stage is then unread.
            plgpu.wgmma_wait(sum(map(len, job.groups)))
            pl.when(step > 0)(lambda: release(step - 1))

        _repeat(self.steps, multiply_step)
        sums = [accumulator[...] for accumulator in accumulators]  # waits for every product
        release(self.steps - 1)
        return sums

    def write(
        self, sums: Sequence[Array], warpgroup: Array, matrix: Array, row_tile: Array, column_tile: Array
    ) -> None:
        """Finish a few columns at a time, which keeps the epilogue within the registers that the sums leave."""
        job, operands, share = self.job, self.operands, _share(self.tiles)
        round_, entry = unsigned_divmod(matrix, job.left.batch)
        rows, width = _span(row_tile, share.rows), _chunk_columns(job, share)
        shape, chunks = (share.rows, width), share.columns // width

        def spread(ref: Ref, span: pl.Slice, axis: int) -> Array:
            line = plgpu.load(ref.at[entry, span], layout=plgpu.Layout.WGMMA.reduce(1 - axis), optimized=False)
            spread: Array = plgpu.layout_cast(lax.broadcast_in_dim(line, shape, (axis,)), plgpu.Layout.WGMMA)
            return spread

        row_data = [spread(ref, rows, 0) for ref in operands.row_data]
        constants = round_constants(operands.rounds, round_)
        for chunk in range(chunks):
            columns = _span(column_tile * chunks + chunk, width)
            column_data = [spread(ref, columns, 1) for ref in operands.column_data]
            chunk_sums = [x[:, chunk * width : (chunk + 1) * width] for x in sums]
            values = keeping_signs(job.finish, *chunk_sums, *row_data, *column_data, *constants)
            all_rows = _span(matrix * job.grid(share)[0] + row_tile, share.rows)
            for result, value in zip(self.results, values, strict=True):
                self.store(value, result.at[all_rows, columns], warpgroup)

    def store(self, value: Array, destination: Ref, warpgroup: Array) -> None:
        if value.dtype.name not in self.staging:
            destination[...] = value
            return
        buffer = self.staging[value.dtype.name].at[warpgroup]
        plgpu.wait_smem_to_gmem(0, wait_read_only=True)
        buffer[...] = value
        plgpu.commit_smem()
        plgpu.copy_smem_to_gmem(buffer, destination)


def _teams(tiles: Tiles) -> int:
    """How many tiles a block has in progress."""
    return _CONSUMERS * 4 // tiles.warps


def _share(tiles: Tiles) -> Tiles:
    """One warpgroup's part of a tile."""
    return dataclasses.replace(tiles, rows=tiles.rows * 4 // tiles.warps)


def _is_crowded(job: ProductJob, share: Tiles) -> bool:
    """Whether the accumulators take over 160 registers. The epilogue then spilled without further care."""
    return len(job.groups) * share.rows * share.columns > 160 * 128


def _chunk_columns(job: ProductJob, share: Tiles) -> int:
    itemsize = _widest_result(job)
    if itemsize == 8:  # from jax 0.12 on, a store straight from registers must fill its cache lines
        return min(share.columns, _CACHE_LINE // itemsize)
    chunk_bytes = _CHUNK_BYTES // 2 if _is_crowded(job, share) else _CHUNK_BYTES
    return min(share.columns, max(chunk_bytes // (share.rows * itemsize), 8))


def _widest_result(job: ProductJob) -> int:
    return max(int(result.dtype.itemsize) for result in job.results)


def _staging(job: ProductJob, share: Tiles) -> dict[str, ShapeDtypeStruct]:
    """The buffers through which results leave, one for each type. A 64-bit result goes straight from registers."""
    shape = _CONSUMERS, share.rows, _chunk_columns(job, share)
    dtypes = [x.dtype for x in job.results if x.dtype.itemsize < 8]
    return {dtype.name: ShapeDtypeStruct(shape, dtype) for dtype in dtypes}


def _swizzled(shape: tuple[int, ...], dtype: jax.typing.DTypeLike) -> Any:
    row_bytes = shape[-1] * jnp.dtype(dtype).itemsize
    return plgpu.SMEM(
        shape, dtype, transforms=(plgpu.TilingTransform((8, shape[-1])), plgpu.SwizzleTransform(row_bytes))
    )


def _span(index: Array, size: int) -> pl.Slice:
    return pl.Slice(index * size, size)


def _repeat(count: Array | int, body: Callable[[Array], None]) -> None:
    lax.fori_loop(jnp.int32(0), jnp.int32(count), lambda index, _: body(index), None)
