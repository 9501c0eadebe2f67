"""Householder QR of a tall matrix. Panel k contributes `I - V_k T_k V_k^H` to Q."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from mixpert.blocked.tiles import Tiling, adjoint, put, rows_from, take, tiling

from .._products import native
from ._ladder import Rung


class QR(NamedTuple):
    v: Array  # (panels, rows, block)
    t: Array  # (panels, block, block)
    r: Array

    def times_q(self, x: Array, *, is_adjoint: bool = False) -> Array:
        def reflect(x: Array, panel: tuple[Array, Array]) -> tuple[Array, None]:
            v, t = panel
            return x - native(v, native(adjoint(t) if is_adjoint else t, native(adjoint(v), x))), None

        return lax.scan(reflect, x, (self.v, self.t), reverse=not is_adjoint)[0]

    def invert_r(self, b: Array) -> Array:
        return solve_triangular(self.r, b)

    def invert_r_adjoint(self, b: Array) -> Array:
        return solve_triangular(self.r, b, trans="C")


def factor_qr(a: Array, rung: Rung) -> QR:
    """The rung's products have the inner sizes `rows` and `block`."""
    rows, size = a.shape
    tiles = tiling(size)
    block, tile = tiles.block, tiles.tile
    identity = jnp.eye(block, dtype=a.dtype)

    def reflect(a: Array, start: Array) -> tuple[Array, tuple[Array, Array]]:
        end = start + block
        column, is_live = take(a, 0, start, rows, block), rows_from(start, rows)
        # The live rows are rolled to the top. Zero rows stay zero, and a zero column gets no reflector.
        transposed, tau = jnp.linalg.qr(jnp.roll(jnp.where(is_live, column, 0), -start, 0), mode="raw")
        v = jnp.roll(jnp.tril(transposed.T, -1) + jnp.eye(rows, block, dtype=a.dtype), start, 0)
        t = solve_triangular(identity + tau[:, None] * jnp.triu(native(adjoint(v), v), 1), identity * tau)
        a = put(a, jnp.where(is_live, jnp.roll(jnp.triu(transposed.T), start, 0), column), 0, start)

        def update_columns(j: Array, a: Array) -> Array:
            long, short = rung.products
            part = take(a, 0, j * tile, rows, tile)
            weights = native(adjoint(t), long(adjoint(v), jnp.where(is_live, part, 0)))
            return put(a, part - short(v, jnp.where(rows_from(end - j * tile, tile).T, weights, 0)), 0, j * tile)

        return lax.fori_loop(*tiles.live_tiles(end), update_columns, a) if rung.products else a, (v, t)

    a, panels = lax.scan(reflect, jnp.pad(a, ((0, 0), (0, tiles.padded - size))), jnp.arange(tiles.panels) * block)
    return QR(*panels, a[:size, :size])


def qr_work(rows: int, tiles: Tiling) -> tuple[float, float]:
    """The multiply-adds of the updates, without their padding, and those of the panels and of T."""
    updates = sum(2 * (rows - tiles.size + rest + tiles.block) * rest * tiles.block for rest in tiles.remainders)
    return float(updates), float((2 * tiles.panels * rows + sum(tiles.remainders)) * tiles.block**2)
