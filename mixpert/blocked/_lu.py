"""Right-looking LU with partial pivoting: `a[order] = L U`."""

from typing import TypeAlias

import jax.numpy as jnp
from jax import Array, lax

from .tiles import Matmul, put, rows_from, take, tiling

_Factors: TypeAlias = tuple[Array, Array, Array]


def lu(a: Array, matmul: Matmul) -> _Factors:
    """As `jax.lax.linalg.lu`: L and U in one matrix, the row that each step swapped in, and `order`."""
    steps = tiling(min(a.shape))
    rows, columns = (steps._replace(size=size) for size in a.shape)
    n, block, tile = rows.padded, steps.block, steps.tile
    if steps.panels == 1:
        return lax.linalg.lu(a)

    def eliminate(index: Array, state: _Factors) -> _Factors:
        a, swaps, order = state
        start = jnp.int32(index) * block
        end = start + block

        # The live rows are rolled to the top, and zeros, which are never chosen as pivots, stand for the others.
        live = jnp.where(rows_from(start, n), take(a, 0, start, n, block), 0)
        panel, pivots, _ = lax.linalg.lu(jnp.roll(live, -start, 0))
        own = jnp.arange(block, dtype=pivots.dtype)
        pivots = jnp.where(pivots + start < rows.size, pivots, own)  # NaN can spread to the zeros
        moved, permutation = jnp.concatenate([own, pivots]), lax.linalg.lu_pivots_to_permutation(pivots, n)
        target, source = (moved + start) % n, (permutation[moved] + start) % n
        a, order = a.at[target].set(a[source]), order.at[target].set(order[source])
        swaps = lax.dynamic_update_slice_in_dim(swaps, pivots + start, start, 0)
        column = jnp.roll(panel, start, 0)
        a = put(a, jnp.where(rows_from(start, n), column, take(a, 0, start, n, block)), 0, start)
        below = jnp.where(rows_from(end, n), column, 0)

        def update_columns(j: Array, a: Array) -> Array:
            is_live = rows_from(end - j * tile, tile).T
            top = take(a, start, j * tile, block, tile)
            # Transposed, the slice has the layout that BLAS wants. Otherwise XLA copies all of `a` to get it.
            solved = lax.linalg.triangular_solve(panel[:block].T, top.T, unit_diagonal=True).T
            right = jnp.where(is_live, solved, 0)

            def update_tile(i: Array, a: Array) -> Array:
                product = matmul(take(below, i * tile, 0, tile, block), right)
                product = jnp.where(rows_from(end - i * tile, tile) & is_live, product, 0)  # against 0 * NaN
                return put(a, take(a, i * tile, j * tile, tile, tile) - product, i * tile, j * tile)

            a = put(a, jnp.where(is_live, solved, top), start, j * tile)
            updated: Array = lax.fori_loop(*rows.live_tiles(end), update_tile, a)
            return updated

        return lax.fori_loop(*columns.live_tiles(end), update_columns, a), swaps, order

    padded = jnp.pad(a, [(0, x.padded - x.size) for x in (rows, columns)])
    # Made from `a`, the counts are mapped and sharded as it is.
    counts = 0 * jnp.isnan(padded[:, 0]).astype(jnp.int32) + jnp.arange(n, dtype=jnp.int32)
    factors, swaps, order = lax.fori_loop(0, steps.panels, eliminate, (padded, counts, counts))
    return factors[: rows.size, : columns.size], swaps[: steps.size], order[: rows.size]
