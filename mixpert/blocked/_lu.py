"""Right-looking LU with partial pivoting: `a[order] = L U`."""

import jax.numpy as jnp
from jax import Array, lax

from .._words.array import each, where
from . import panels
from .tiles import Matmul, Matrix, put, rolled, rows_from, take, tiling


def lu(a: Matrix, matmul: Matmul[Matrix]) -> tuple[Matrix, Array, Array]:
    """Return what `jax.lax.linalg.lu` does: L and U in one matrix, the row that each step swapped in, and `order`."""
    steps = tiling(min(a.shape))
    rows, columns = (steps._replace(size=size) for size in a.shape)
    n, block, tile = rows.padded, steps.block, steps.tile
    if steps.panels == 1:
        return panels.lu(a)

    def eliminate(index: Array, state: tuple[Matrix, Array, Array]) -> tuple[Matrix, Array, Array]:
        a, swaps, order = state
        start = jnp.int32(index) * block
        end = start + block

        # The live rows are rolled to the top, and zeros, which are never chosen as pivots, stand for the others.
        live = where(rows_from(start, n), take(a, 0, start, n, block), 0)
        panel, pivots, _ = panels.lu(rolled(live, -start))
        own = jnp.arange(block, dtype=pivots.dtype)
        pivots = jnp.where(pivots + start < rows.size, pivots, own)  # NaN can make a zero row the pivot
        moved, permutation = jnp.concatenate([own, pivots]), lax.linalg.lu_pivots_to_permutation(pivots, n)
        target, source = (moved + start) % n, (permutation[moved] + start) % n
        a, order = each(lambda x: x.at[target].set(x[source]), (a, order))
        swaps = lax.dynamic_update_slice_in_dim(swaps, pivots + start, start, 0)
        column = rolled(panel, start)
        a = put(a, where(rows_from(start, n), column, take(a, 0, start, n, block)), 0, start)
        below = where(rows_from(end, n), column, 0)

        def update_columns(j: Array, a: Matrix) -> Matrix:
            is_live = rows_from(end - j * tile, tile).T
            top = take(a, start, j * tile, block, tile)
            solved = panels.solve_unit_lower(panel[:block], top)
            right = where(is_live, solved, 0)

            def update_tile(i: Array, a: Matrix) -> Matrix:
                product = matmul(take(below, i * tile, 0, tile, block), right)
                product = where(rows_from(end - i * tile, tile) & is_live, product, 0)  # 0 * NaN is not zero
                return put(a, take(a, i * tile, j * tile, tile, tile) - product, i * tile, j * tile)

            a = put(a, where(is_live, solved, top), start, j * tile)
            updated: Matrix = lax.fori_loop(*rows.live_tiles(end), update_tile, a)
            return updated

        return lax.fori_loop(*columns.live_tiles(end), update_columns, a), swaps, order

    padded = each(lambda word: jnp.pad(word, [(0, x.padded - x.size) for x in (rows, columns)]), a)
    # Derive the indices from `a`, so that they are mapped and sharded as it is.
    indices = 0 * jnp.isnan(panels.leading(padded)[:, 0]).astype(jnp.int32) + jnp.arange(n, dtype=jnp.int32)
    factors, swaps, order = lax.fori_loop(0, steps.panels, eliminate, (padded, indices, indices))
    return factors[: rows.size, : columns.size], swaps[: steps.size], order[: rows.size]
