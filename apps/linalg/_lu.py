"""The factors of `a[order] = L U`, and substitution with them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from mixpert import blocked
from mixpert.blocked.tiles import Tiling

from ._ladder import Rung


class LU(NamedTuple):
    lu: Array
    order: Array

    def invert(self, b: Array) -> Array:
        return solve_triangular(self.lu, solve_triangular(self.lu, b[self.order], lower=True, unit_diagonal=True))

    def invert_adjoint(self, b: Array) -> Array:
        y = solve_triangular(
            self.lu, solve_triangular(self.lu, b, trans="C"), trans="C", lower=True, unit_diagonal=True
        )
        return jnp.zeros_like(y).at[self.order].set(y)


def factor_lu(a: Array, rung: Rung) -> LU:
    lu, _, order = blocked.lu(a, rung.update)
    return LU(lu, order)


def lu_work(tiles: Tiling) -> tuple[float, float]:
    """The multiply-adds of the updates, without their padding, and those of the panels and the triangular solves."""
    updates = sum(rest * rest * tiles.block for rest in tiles.remainders)
    return float(updates), (tiles.panels * tiles.padded + sum(tiles.remainders)) * tiles.block**2 / 2
