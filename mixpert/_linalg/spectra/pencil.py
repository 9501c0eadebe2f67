"""`a v = w b v` for a Hermitian a and a positive definite b, by congruences that take b to the identity.

With `b = L L^H` and `X = inv(L)^H`, the pair `X^H a X`, `X^H b X` has the same values, however inexact X is. Its second
matrix is the identity but for `eps` times the condition number of b, and a second such step leaves a few `eps`. The
products are worked out in twice the words, so they lose nothing to cancellation. docs/bounds.md proves the bound.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ... import blocked
from ..._arithmetic.scaling import top_exponents
from ..._words.array import WordArray, adjoint, concatenate, each, native
from ..matrices import diagonal_shifts, hermitian_part, identity_like, identity_minus, in_range, on_grid
from ..method import Method
from ..products import Products
from ..result import Result, Status
from ..stages import stage
from .hermitian import MOST_SKEW, hermitian_spectrum, is_hermitian, spectral_result


class _Pair(NamedTuple):
    matrices: WordArray  # `basis^H a basis` and the same of b, stacked
    errors: Array  # a bound on the Frobenius norm of each one's rounding
    basis: WordArray


def _reduced(products: Products, last: _Pair) -> _Pair:
    """The pair after one more congruence, by the inverse of the Cholesky factor of its second matrix."""
    lower = blocked.cholesky(last.matrices[1], products.exact)
    x = on_grid(adjoint(blocked.solve_lower(lower, identity_like(lower, len(lower)), products.exact)), 0)

    def congruent(matrix: WordArray) -> tuple[WordArray, Array]:
        high = products.exact(matrix, x)
        found = products.exact(
            concatenate([adjoint(x)] * 2, 1), concatenate([high, -products.residual([high], matrix, x)])
        )
        of_x, before, after = (jnp.linalg.norm(y.first) for y in (x, matrix, found))
        return found, 2 * x.eps * after + 256 * (x.eps * of_x) ** 2 * before

    matrices, errors = lax.map(congruent, last.matrices)
    squared_norm = jnp.abs(x.first).sum(0).max() * jnp.abs(x.first).sum(1).max()  # an upper bound
    return _Pair(matrices, last.errors * squared_norm + errors, products.exact(last.basis, x))


@stage("method")
def definite_eigenpairs(a: WordArray, b: WordArray, method: Method) -> Result:
    n, shifts, is_finite = len(a), diagonal_shifts(b), a.is_finite & b.is_finite
    top = top_exponents(a.exponents + shifts + shifts.T, None)[0, 0]
    given = a.scaled(shifts + shifts.T - top), b.scaled(shifts + shifts.T)
    parts, skews = zip(*map(hermitian_part, given), strict=True)
    start = _Pair(each(lambda *words: jnp.stack(words), *parts), jnp.zeros(2), identity_like(a, n))
    pair = lax.fori_loop(0, 2, lambda _, last: _reduced(method.products, last), start)

    # The skew parts were left out, and where they are not zero the Hermitian parts were rounded.
    sizes = jnp.abs(pair.basis.first)
    left_out = (
        jnp.abs(skew) + 4 * a.eps * jnp.abs(part.first) * (skew != 0) for part, skew in zip(parts, skews, strict=True)
    )
    of_a, of_b = pair.errors + jnp.stack([jnp.linalg.norm(native(sizes.T, native(x, sizes))) for x in left_out])
    defect = jnp.linalg.norm(identity_minus(pair.matrices[1]))
    is_definite, of_b = defect + pair.errors[1] < 1 / 2, of_b + defect

    matrix, shift = in_range(pair.matrices[0])
    last = hermitian_spectrum(*hermitian_part(matrix), method, is_finite & is_definite)
    largest = jnp.abs(last.values.first).max() + last.bound
    bound = last.bound + 2 * (of_a * 2.0**-shift + of_b * largest) / jnp.maximum(1 - of_b, 0) * (1 + 2.0**-10)
    are_symmetric = [
        jnp.abs(skew).max() <= MOST_SKEW * method.eps * jnp.abs(x.first).max()
        for x, skew in zip(given, skews, strict=True)
    ]
    is_done = (
        last.is_done
        & (defect <= 32 * method.eps * math.sqrt(n))
        & are_symmetric[0]
        & are_symmetric[1]
        & (bound < jnp.inf)
    )
    vectors = method.products.exact(pair.basis, on_grid(last.bases[0])).scaled(shifts)
    is_positive = (b.first.diagonal().real > 0).all()
    return spectral_result(
        last._replace(bases=(vectors,), bound=bound, is_done=is_done),
        top + shift,
        method,
        (~is_finite, Status.NON_FINITE),
        (~is_positive, Status.INDEFINITE),
        (~(is_hermitian(given[0], skews[0], method) & is_hermitian(given[1], skews[1], method)), Status.ASYMMETRIC),
        (~is_definite, Status.INDEFINITE),
    )
