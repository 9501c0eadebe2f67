"""Right-looking Cholesky, `a = L L^H`."""

import jax.numpy as jnp
from jax import Array, lax

from .._words.array import WordArray, adjoint, each, where
from . import panels
from ._substitution import solve_lower
from .tiles import THIN, Matmul, Matrix, padded_with_identity, put, rows_from, take, tiling


def cholesky(a: Matrix, matmul: Matmul[Matrix]) -> Matrix:
    """Return the factor L, reading only the lower triangle of `a`. It is NaN if `a` is not positive definite."""
    tiles = tiling(len(a))
    n, block, tile = tiles.padded, tiles.block, tiles.tile
    is_nested = isinstance(a, WordArray) and block > THIN  # products are quicker than a wide panel's columns

    def eliminate(index: Array, a: Matrix) -> Matrix:
        start, end = index * block, (index + 1) * block
        corner = take(a, start, start, block, block)
        corner = cholesky(corner, matmul) if is_nested else panels.cholesky(corner)
        a = put(a, corner, start, start)

        def update_rows(i: Array, a: Matrix) -> Matrix:
            def below(i: Array, a: Matrix) -> Matrix:
                return where(rows_from(end - i * tile, tile), take(a, i * tile, start, tile, block), 0)

            part = take(a, i * tile, start, tile, block)
            # Transposed, the slice has the layout that BLAS wants. Otherwise XLA copies all of `a` to get it.
            sides = corner.conj(), part.T
            solved = (solve_lower(*sides, matmul) if is_nested else panels.solve_lower(*sides)).T
            a = put(a, where(rows_from(end - i * tile, tile), solved, part), i * tile, start)
            left = below(i, a)

            def update_tile(j: Array, a: Matrix) -> Matrix:
                product = matmul(left, adjoint(below(j, a)))
                return put(a, take(a, i * tile, j * tile, tile, tile) - product, i * tile, j * tile)

            updated: Matrix = lax.fori_loop(end // tile, i + 1, update_tile, a)
            return updated

        return lax.fori_loop(*tiles.live_tiles(end), update_rows, a) if tiles.panels > 1 else a

    padded: Matrix = lax.fori_loop(0, tiles.panels, eliminate, padded_with_identity(a, n))
    factor = padded[: tiles.size, : tiles.size]
    has_failed = jnp.isnan(panels.leading(factor).diagonal()).any()
    return each(lambda x: jnp.tril(jnp.where(has_failed, x * jnp.nan, x)), factor)
