"""The kernels in Triton itself, launched by jax-triton. They follow `pallas_route` step for step.

Triton compiles from source text, and both the number of operands and the arithmetic vary, so each kernel is written
out for its job. Offsets to a tile are 64-bit, and those within a packed tile are 32-bit.
With no `capability`, a kernel runs in Triton's interpreter.
"""

import math
import textwrap
from collections.abc import Iterable, Sequence

from jax import Array, ShapeDtypeStruct

from .jobs import Arguments, MeasureJob, PackJob, ProductJob, RebuildJob, Rounds
from .layout import Tiled
from .tiles import PackTiles, Tiles
from .triton_launch import launch
from .triton_source import translate
from .windows import PASS_WARPS, Shape, count_tiles, triton_measuring_tile, triton_rebuilding_tile


def measure(job: MeasureJob, capability: tuple[int, int] | None) -> list[Array]:
    tile = triton_measuring_tile(job.arguments.matrix, job.axis)
    grid = count_tiles(job.arguments.matrix, tile)
    body, names = _load_tile(job.arguments, grid, tile)
    statements, terms = translate(job.terms, job.arguments.scalars, names)
    results, (along, line) = job.partials(grid, tile), ("column", "row") if job.axis else ("row", "column")
    body += [*statements, f"place = ({along}_tile * {job.arguments.batch} + entry) * {results[0].shape[2]} + {line}"]
    for index, term in enumerate(terms):
        # The interpreter cannot call `tl.max` or `tl.sum`, which are kernels, but it knows what they combine.
        combine = "_elementwise_max" if index < job.maxima else "_sum_combine"
        body.append(f"tl.store(result{index} + place, tl.reduce({term}, {job.axis}, tl.standard.{combine}))")
    return job.combined(_launch_pass("mixpert_measure", body, job.arguments, results, grid, capability))


def pack(job: PackJob, tiles: PackTiles, capability: tuple[int, int] | None) -> Tiled:
    _, batch, inner_tiles, padded_lines, width = job.result.shape
    tile = job.tile(tiles.lines_of(job.arguments.stack))
    grid, constants = count_tiles(job.padded_matrix, tile), _constants(job.rounds)
    body, names = _load_tile(job.arguments, grid, tile, "evict_first" if tiles.evict_floats else "")
    inner, line = ("row", "column") if job.transposed else ("column", "row")
    body += [f"{name} = tl.trans({name})" for name in names if job.transposed]
    body += _statements(f"""
        round_ = tl.full((), 0, tl.int64)
        place = ((entry * {inner_tiles} + {inner}_tile) * {padded_lines} + {line}[:, None]) * {width}
        place += tl.arange(0, {width})[None, :]
    """)
    statements, planes = translate(job.encode, job.scalars, [*names, *constants])
    write = [*constants.values(), *statements]
    for index, plane in enumerate(planes):
        write.append(
            f"tl.store(result0 + (round_ + {index}) * {batch * math.prod(job.padded_matrix)} + place, {plane})"
        )
    body += _nested("while round_ < tl.load(active):", [*write, "round_ += 1"]) if job.rounds else write
    [data] = _launch_pass("mixpert_pack", body, job.arguments, [job.result], grid, capability, tiles.warps, job.rounds)
    return Tiled(data, job.lines)


def multiply(job: ProductJob, tiles: Tiles, capability: tuple[int, int] | None) -> list[Array]:
    row_tiles, column_tiles = job.grid(tiles)
    row_data, column_data = _numbered("row_data", job.row_data), _numbered("column_data", job.column_data)
    body = _statements(f"""
        matrix = (tl.program_id(0) // {row_tiles * column_tiles}).to(tl.int64)
        index = tl.program_id(0) % {row_tiles * column_tiles}
        first_row = index // {tiles.band * column_tiles} * {tiles.band}
        height = tl.minimum({row_tiles} - first_row, {tiles.band})
        row_tile = first_row + index % {tiles.band * column_tiles} % height
        column_tile = index % {tiles.band * column_tiles} // height
        row = row_tile.to(tl.int64) * {tiles.rows} + tl.arange(0, {tiles.rows})
        column = column_tile.to(tl.int64) * {tiles.columns} + tl.arange(0, {tiles.columns})
        round_ = matrix // {job.left.batch}
        entry = matrix % {job.left.batch}
    """)
    constants, sums = _constants(job.rounds), [f"sum{index}" for index in range(len(job.groups))]
    finish, values = translate(job.finish, job.scalars, [*sums, *_loaded(row_data), *_loaded(column_data), *constants])
    work = [
        *_accumulate(job, tiles, sums),
        *(f"{x}_ = tl.load({x} + entry * {job.left.padded_lines} + row)[:, None]" for x in row_data),
        *(f"{x}_ = tl.load({x} + entry * {job.right.padded_lines} + column)[None, :]" for x in column_data),
        *constants.values(),
        *finish,
        *_write(job, values),
    ]
    body += _nested("if round_ < tl.load(active):", work) if job.rounds else work

    operands = {"left": job.left.data, "right": job.right.data, **row_data, **column_data, **_tables(job.rounds)}
    blocks = job.matrices * row_tiles * column_tiles
    return launch("mixpert_product", body, operands, job.results, blocks, tiles.warps, tiles.stages, capability)


def rebuild(job: RebuildJob, capability: tuple[int, int] | None) -> Array:
    tile = triton_rebuilding_tile(job.arguments.matrix, len(job.arguments.stack))
    grid = count_tiles(job.arguments.matrix, tile)
    body, names = _load_tile(job.arguments, grid, tile)
    statements, [entries] = translate(job.finish, job.arguments.scalars, names)
    body += [*statements, f"tl.store(result0 + source, {entries}, inside)"]
    return _launch_pass("mixpert_rebuild", body, job.arguments, [job.result], grid, capability)[0]


def _load_tile(arguments: Arguments, grid: Shape, tile: Shape, eviction: str = "") -> tuple[list[str], list[str]]:
    """Statements that find a block's tile and load it, and the names of the arguments."""
    rows, columns = arguments.matrix
    body = _statements(f"""
        block = tl.program_id(0)
        entry = (block // {math.prod(grid)}).to(tl.int64)
        row_tile = (block // {grid[1]} % {grid[0]}).to(tl.int64)
        column_tile = (block % {grid[1]}).to(tl.int64)
        row = row_tile * {tile[0]} + tl.arange(0, {tile[0]})
        column = column_tile * {tile[1]} + tl.arange(0, {tile[1]})
        source = (entry * {rows} + row[:, None]) * {columns} + column[None, :]
        inside = (row[:, None] < {rows}) & (column[None, :] < {columns})
    """)
    starts = range(0, arguments.stack.size, arguments.batch * rows * columns)
    loads = [
        *(f'tl.load(stack + {start} + source, inside, 0, eviction_policy="{eviction}")' for start in starts),
        *(
            f"tl.load({x} + entry * {rows} + row, row < {rows}, 0)[:, None]"
            for x in _numbered("row_data", arguments.row_data)
        ),
        *(
            f"tl.load({x} + entry * {columns} + column, column < {columns}, 0)[None, :]"
            for x in _numbered("column_data", arguments.column_data)
        ),
        *(f"tl.load(constants + {index})" for index in range(arguments.constant_count)),
    ]
    names = [f"argument{index}" for index in range(len(loads))]
    return body + [f"{name} = {load}" for name, load in zip(names, loads, strict=True)], names


def _launch_pass(
    name: str,
    body: Sequence[str],
    arguments: Arguments,
    results: Sequence[ShapeDtypeStruct],
    grid: Shape,
    capability: tuple[int, int] | None,
    warps: int = PASS_WARPS,
    rounds: Rounds | None = None,
) -> list[Array]:
    operands = {
        "stack": arguments.stack,
        **_numbered("row_data", arguments.row_data),
        **_numbered("column_data", arguments.column_data),
        **({} if arguments.constants is None else {"constants": arguments.constants}),
        **_tables(rounds),
    }
    return launch(name, body, operands, results, arguments.batch * math.prod(grid), warps, 1, capability)


def _accumulate(job: ProductJob, tiles: Tiles, sums: Sequence[str]) -> list[str]:
    width = job.left.width
    before = [f"{name} = tl.full(({tiles.rows}, {tiles.columns}), 0, tl.int32)" for name in sums]
    step = [
        f"inner_tile = matrix * {job.left.inner_tiles} + step // {width // tiles.depth}",
        f"inner = step % {width // tiles.depth} * {tiles.depth}",
    ]
    for side, operand, limbs, tile, lines in (
        ("left", job.left, job.left_limbs, "row_tile", tiles.rows),
        ("right", job.right, job.right_limbs, "column_tile", tiles.columns),
    ):
        before.append(f"{side}_block = tl.arange(0, {lines})[:, None] * {width} + tl.arange(0, {tiles.depth})[None, :]")
        for limb in limbs:
            slab = f"(inner_tile + {limb * operand.batch * operand.inner_tiles})"
            line = f"{slab} * {operand.padded_lines} + {tile} * {lines}"
            step.append(f"{side}{limb} = tl.load({side} + (({line}) * {width} + inner) + {side}_block)")
    for name, group in zip(sums, job.groups, strict=True):
        step += [f"{name} = tl.dot(left{i}, tl.trans(right{j}), {name}, out_dtype=tl.int32)" for i, j in group]
    return before + _nested(f"for step in range({job.left.padded_inner // tiles.depth}):", step)


def _write(job: ProductJob, values: Sequence[str]) -> list[str]:
    rows, columns = job.left.lines, job.right.lines
    return [
        f"place = (matrix * {rows} + row[:, None]) * {columns} + column[None, :]",
        f"inside = (row[:, None] < {rows}) & (column[None, :] < {columns})",
        *(f"tl.store(result{index} + place, {name}, inside)" for index, name in enumerate(values)),
    ]


def _constants(rounds: Rounds | None) -> dict[str, str]:
    """Each constant's name, and the statement that loads it."""
    count = rounds.table.shape[1] if rounds else 0
    return {f"constant{i}": f"constant{i} = tl.load(table + round_ * {count} + {i})" for i in range(count)}


def _tables(rounds: Rounds | None) -> dict[str, Array]:
    return rounds._asdict() if rounds else {}


def _numbered(name: str, arrays: Sequence[Array]) -> dict[str, Array]:
    return {f"{name}{index}": array for index, array in enumerate(arrays)}


def _loaded(pointers: Iterable[str]) -> list[str]:
    return [f"{name}_" for name in pointers]


def _statements(text: str) -> list[str]:
    return textwrap.dedent(text).strip().splitlines()


def _nested(head: str, body: Sequence[str]) -> list[str]:
    return [head, *(f"    {statement}" for statement in body)]
