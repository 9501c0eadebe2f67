"""Forward substitution by blocks."""

import jax.numpy as jnp
from jax import Array, lax

from .._words.array import each, where
from . import panels
from .tiles import Matmul, Matrix, padded_with_identity, put, rows_from, take, tiling


def solve_lower(lower: Matrix, b: Matrix, matmul: Matmul[Matrix]) -> Matrix:
    """The matrix x with `lower @ x = b`. What is above the diagonal of `lower` is not read."""
    tiles = tiling(len(lower))
    if tiles.panels == 1:
        return panels.solve_lower(lower, b)
    block, tile, width = tiles.block, tiles.tile, b.shape[1]
    lower = padded_with_identity(lower, tiles.padded)

    def substitute(index: Array, x: Matrix) -> Matrix:
        start, end = index * block, (index + 1) * block
        solved = panels.solve_lower(take(lower, start, start, block, block), take(x, start, 0, block, width))

        def update_rows(i: Array, x: Matrix) -> Matrix:
            is_live = rows_from(end - i * tile, tile)
            left = where(is_live, take(lower, i * tile, start, tile, block), 0)
            product = where(is_live, matmul(left, solved), 0)  # or a NaN would reach the finished rows
            return put(x, take(x, i * tile, 0, tile, width) - product, i * tile, 0)

        updated: Matrix = lax.fori_loop(*tiles.live_tiles(end), update_rows, put(x, solved, start, 0))
        return updated

    padded = each(lambda x: jnp.pad(x, ((0, tiles.padded - tiles.size), (0, 0))), b)
    x: Matrix = lax.fori_loop(0, tiles.panels, substitute, padded)
    return x[: tiles.size]
