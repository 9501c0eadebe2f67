"""An orthonormal basis whose span holds the columns of a tall matrix of any rank, to the words' precision."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._words.array import WordArray, adjoint
from ..ladder import Rung
from ..matrices import U, defect, largest_column, on_grid, positions, pseudorandom
from ..method import Method
from ..preconditioner import preconditioned
from ..qr import factor_qr

_NOISE = 2  # in roundoffs of the matrix's norm


class Reduced(NamedTuple):
    """A tall matrix `a` as approximately `basis @ square`, with an orthonormal `basis`."""

    basis: WordArray
    square: WordArray
    bound: Array  # on the difference between each singular value of `a` and that of `square`
    is_done: Array


def reduced_to_square(a: WordArray, method: Method, is_needed: Array) -> Reduced:
    """Reduce a tall `a`, with entries up to about 1, to a square matrix of nearly the same singular values.

    Noise of the size of its rounding is added to give it full rank.
    """
    (rows, columns), count, products = a.shape, a.count, method.products
    eps, size = U**count, jnp.maximum(largest_column(a.first), 1)
    noise = (
        pseudorandom(positions(rows, columns))
        * size
        * (_NOISE * eps * math.sqrt(3) / (math.sqrt(rows) + math.sqrt(columns)))
    )
    factors, y = preconditioned(products, a + noise, functools.partial(factor_qr, rung=Rung(a.dtype)), is_needed)

    def step(state: tuple[WordArray, Array, Array, Array]) -> tuple[WordArray, Array, Array, Array]:
        basis, change, _, steps = state
        basis = on_grid(products.exact(basis, _factor(change, steps, count)))
        own = defect(products, basis)
        return basis, own / 2, jnp.linalg.norm(own), steps + 1

    def is_orthonormal(state: tuple[WordArray, Array, Array, Array]) -> Array:
        return state[2] <= 4 * method.eps * math.sqrt(columns)

    start = y, factors.inner.invert(jnp.eye(columns, dtype=a.dtype)), jnp.float64(jnp.inf), jnp.int32(0)
    last = lax.while_loop(lambda state: is_needed & ~is_orthonormal(state) & (state[3] < count + 5), step, start)
    basis, _, defect_norm, _ = last
    square = on_grid(products.exact(adjoint(basis), a))
    outside, norm = (a - products.exact(basis, square)).first, jnp.linalg.norm(a.first)
    # The defect's diagonal and the last product are each known to a roundoff.
    bound = jnp.linalg.norm(outside) + (defect_norm + 4 * eps) * jnp.linalg.norm(square.first, 2) + 2 * eps * norm
    is_held = largest_column(outside) <= (4 * _NOISE * method.eps + defect_norm) * size
    return Reduced(basis, square, bound * (1 + 2.0**-10), is_orthonormal(last) & is_held)


def _factor(change: Array, steps: Array, count: int) -> WordArray:
    """The matrix that multiplies the basis: `change` itself at the first step, and `I + change` after that."""
    identity = jnp.eye(len(change), dtype=change.dtype) * (steps > 0)
    return WordArray.of(identity, count) + change
