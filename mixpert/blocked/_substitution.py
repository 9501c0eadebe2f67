"""Forward substitution by blocks."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .tiles import Matmul, padded_with_identity, put, rows_from, take, tiling


def solve_lower(lower: Array, b: Array, matmul: Matmul) -> Array:
    """The matrix x with `lower @ x = b`. What is above the diagonal of `lower` is not read."""
    tiles = tiling(len(lower))
    block, tile, width = tiles.block, tiles.tile, b.shape[1]
    lower = padded_with_identity(lower, tiles.padded)

    def substitute(index: Array, x: Array) -> Array:
        start, end = index * block, (index + 1) * block
        solved = solve_triangular(take(lower, start, start, block, block), take(x, start, 0, block, width), lower=True)

        def update_rows(i: Array, x: Array) -> Array:
            is_live = rows_from(end - i * tile, tile)
            left = jnp.where(is_live, take(lower, i * tile, start, tile, block), 0)
            product = jnp.where(is_live, matmul(left, solved), 0)  # or a NaN would reach the finished rows
            return put(x, take(x, i * tile, 0, tile, width) - product, i * tile, 0)

        updated: Array = lax.fori_loop(*tiles.live_tiles(end), update_rows, put(x, solved, start, 0))
        return updated

    x: Array = lax.fori_loop(0, tiles.panels, substitute, jnp.pad(b, ((0, tiles.padded - tiles.size), (0, 0))))
    return x[: tiles.size]
