"""Householder QR, in floats or words. Panel k contributes `I - V_k T_k V_k^H` to Q."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._words.array import WordArray, adjoint, each, native, where
from ..blocked import panels
from ..blocked.tiles import Matmul, Matrix, Tiling, put, rolled, rows_from, take, tiling
from .ladder import Rung


def _times(x: Any, y: Any) -> Any:
    return x @ y if isinstance(x, WordArray) else native(x, y)


class QR(NamedTuple):
    v: Any  # (panels, rows, block)
    t: Any  # (panels, block, block), with each reflector's tau on the diagonal
    r: Any

    def times_q(self, x: Matrix, *, is_adjoint: bool = False) -> Matrix:
        def reflect(x: Matrix, panel: tuple[Matrix, Matrix]) -> tuple[Matrix, None]:
            v, t = panel
            return x - _times(v, _times(adjoint(t) if is_adjoint else t, _times(adjoint(v), x))), None

        return lax.scan(reflect, x, (self.v, self.t), reverse=not is_adjoint)[0]

    def invert(self, b: Array) -> Array:
        """Solve `R x = b`, for an R in plain floats."""
        return solve_triangular(self.r, b)

    def invert_adjoint(self, b: Array) -> Array:
        return solve_triangular(self.r, b, trans="C")


def factor_qr(a: Array, rung: Rung) -> QR:
    """The QR factors of a tall matrix. The rung's two products have the inner sizes `rows` and `block`."""
    size = a.shape[1]
    return householder(a, tiling(size) if rung.products else Tiling(size, size, size), rung.products)


def householder(a: Matrix, tiles: Tiling, products: Sequence[Matmul[Matrix]]) -> QR:
    """The QR factors of `a`, in panels over its first `tiles.size` columns. R has that many rows."""
    (rows, columns), block, tile = a.shape, tiles.block, tiles.tile
    across = tiles._replace(size=columns)
    is_diagonal = jnp.eye(block, dtype=bool)

    def reflect(a: Matrix, start: Array) -> tuple[Matrix, tuple[Matrix, Matrix]]:
        end = start + block
        column, is_live = take(a, 0, start, rows, block), rows_from(start, rows)
        # The live rows are rolled to the top. Zero rows stay zero, and a zero column gets no reflector.
        packed, tau = panels.householder(rolled(where(is_live, column, 0), -start))
        v = rolled(where(jnp.eye(rows, block, dtype=bool), 1, each(lambda x: jnp.tril(x, -1), packed)), start)
        # With its rows and columns reversed, the triangle that gives T is a lower one.
        coupling, taus = each(jnp.flip, (tau[:, None] * _times(adjoint(v), v), where(is_diagonal, tau, 0)))
        t = each(jnp.flip, panels.solve_unit_lower(coupling, taus))
        a = put(a, where(is_live, rolled(each(jnp.triu, packed), start), column), 0, start)

        def update_columns(j: Array, a: Matrix) -> Matrix:
            long, short = products
            part = take(a, 0, j * tile, rows, tile)
            weights = _times(adjoint(t), long(adjoint(v), where(is_live, part, 0)))
            return put(a, part - short(v, where(rows_from(end - j * tile, tile).T, weights, 0)), 0, j * tile)

        return lax.fori_loop(*across.live_tiles(end), update_columns, a) if columns > block else a, (v, t)

    padded = each(lambda x: jnp.pad(x, ((0, 0), (0, across.padded - columns))), a)
    found: Any
    a, found = lax.scan(reflect, padded, jnp.arange(tiles.panels) * block)
    return QR(found[0], found[1], a[: tiles.size, :columns])


def qr_work(rows: int, tiles: Tiling) -> tuple[float, float]:
    """The multiply-adds of the updates, without their padding, and those of the panels and of T."""
    updates = sum(2 * (rows - tiles.size + rest + tiles.block) * rest * tiles.block for rest in tiles.remainders)
    return float(updates), float((2 * tiles.panels * rows + sum(tiles.remainders)) * tiles.block**2)
