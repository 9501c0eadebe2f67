"""The factors of `a[rows][:, columns] = L U` in floats, and substitution with them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from numpy.typing import NDArray

from .. import blocked
from ..blocked.tiles import Tiling
from .ladder import Rung


class LU(NamedTuple):
    lu: Array
    rows: Array
    columns: Array | None  # None if the columns are not permuted

    def invert(self, b: Array) -> Array:
        x = solve_triangular(self.lu, solve_triangular(self.lu, b[self.rows], lower=True, unit_diagonal=True))
        return x if self.columns is None else jnp.zeros_like(x).at[self.columns].set(x)

    def invert_adjoint(self, b: Array) -> Array:
        half = solve_triangular(self.lu, b if self.columns is None else b[self.columns], trans="C")
        y = solve_triangular(self.lu, half, trans="C", lower=True, unit_diagonal=True)
        return jnp.zeros_like(y).at[self.rows].set(y)


def shuffled_columns(order: int) -> NDArray[Any]:
    """A fixed random order of the columns. Only for rare orders does partial pivoting give exponential growth."""
    return np.random.default_rng(0).permutation(order).astype(np.int32)


def factor_lu(a: Array, rung: Rung) -> LU:
    """The LU factors of an equilibrated `a`. If their entries grow, it is factored again with the columns shuffled."""
    index, most_growth = jnp.arange(len(a), dtype=np.int32), 4 * len(a)

    def factor(a: Array, columns: Array | None) -> LU:
        lu, _, rows = blocked.lu(a, rung.update) if rung.products else lax.linalg.lu(a)
        return LU(lu, rows.astype(np.int32), columns)

    if len(a) <= 4:  # each step at most doubles an entry
        return factor(a, None)

    def attempt(state: tuple[LU, Array]) -> tuple[LU, Array]:
        columns = jnp.where(state[1] == 0, index, shuffled_columns(len(a)))
        return factor(a[:, columns], columns), state[1] + 1

    def goes_on(state: tuple[LU, Array]) -> Array:
        return (state[1] == 0) | ((state[1] == 1) & ~(jnp.abs(state[0].lu).max() <= most_growth))

    return lax.while_loop(goes_on, attempt, (LU(a, index, index), jnp.int32(0)))[0]


def lu_work(tiles: Tiling) -> tuple[float, float]:
    """The multiply-adds of the updates, without their padding, and those of the panels and the triangular solves."""
    updates = sum(rest * rest * tiles.block for rest in tiles.remainders)
    return float(updates), (tiles.panels * tiles.padded + sum(tiles.remainders)) * tiles.block**2 / 2
