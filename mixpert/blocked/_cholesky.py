"""Right-looking Cholesky, `a = L L^H`."""

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .tiles import Matmul, adjoint, padded_with_identity, put, rows_from, take, tiling


def cholesky(a: Array, matmul: Matmul) -> Array:
    """L, from the lower triangle of `a`. It is NaN if `a` is not positive definite."""
    tiles = tiling(len(a))
    n, block, tile = tiles.padded, tiles.block, tiles.tile

    def eliminate(index: Array, a: Array) -> Array:
        start, end = index * block, (index + 1) * block
        corner = lax.linalg.cholesky(take(a, start, start, block, block), symmetrize_input=False)
        a = put(a, corner, start, start)

        def update_rows(i: Array, a: Array) -> Array:
            def below(i: Array, a: Array) -> Array:
                return jnp.where(rows_from(end - i * tile, tile), take(a, i * tile, start, tile, block), 0)

            part = take(a, i * tile, start, tile, block)
            # Transposed, the slice has the layout that BLAS wants. Otherwise XLA copies all of `a` to get it.
            solved = solve_triangular(corner.conj(), part.T, lower=True).T
            a = put(a, jnp.where(rows_from(end - i * tile, tile), solved, part), i * tile, start)
            left = below(i, a)

            def update_tile(j: Array, a: Array) -> Array:
                product = matmul(left, adjoint(below(j, a)))
                return put(a, take(a, i * tile, j * tile, tile, tile) - product, i * tile, j * tile)

            updated: Array = lax.fori_loop(end // tile, i + 1, update_tile, a)
            return updated

        return lax.fori_loop(*tiles.live_tiles(end), update_rows, a) if tiles.panels > 1 else a

    factor = lax.fori_loop(0, tiles.panels, eliminate, padded_with_identity(a, n))[: tiles.size, : tiles.size]
    return jnp.tril(jnp.where(jnp.isnan(factor.diagonal()).any(), factor * jnp.nan, factor))
