"""The shortest least-squares solution, with the singular values up to `rcond` times the largest taken for zero."""

import math

import jax.numpy as jnp

from ..._arithmetic.scaling import top_exponents
from ..._words.array import WordArray, adjoint, where
from ..matrices import as_columns, in_range, ratio
from ..method import Method
from ..result import Result, Status, finished, status_of
from ..stages import stage
from .hermitian import singular_triplets


@stage("method", "rcond", "tol")
def truncated_solution(a: WordArray, b: WordArray, method: Method, rcond: float, tol: float | None) -> Result:
    """Solve by the SVD. It takes one word more, up to four in all, to absorb a condition number of up to `1 / u`."""
    count = min(a.count + (method.eps <= a.eps), 4)
    finer, exact = Method(a.dtype, count, a.dtype, method.products), method.products.exact
    (matrix, shift), excess = in_range(a.in_words(count)), top_exponents(as_columns(b).exponents, 0)
    sides, svd = as_columns(b).in_words(count).scaled(-excess), singular_triplets(matrix, finer)
    left, values, right = svd.value
    sizes, over_cut = values.first, (values - values[0] * rcond).first
    weights = where(over_cut[:, None] > 0, exact(adjoint(left), sides), 0)
    x = exact(adjoint(right), weights / where(over_cut > 0, values, 1)[:, None])

    # The decomposition is that of a matrix within `change` of the given one. Wedin's bounds give its effect.
    change = (svd.error + 16 * math.sqrt(max(a.shape)) * finer.eps) * sizes[0]
    least = jnp.where(over_cut > 0, sizes, jnp.inf).min()
    gap = jnp.where((over_cut > 0) & (over_cut <= 0)[:, None], (values - values[:, None]).first, least).min()
    of_x, of_rest = (jnp.linalg.norm(y.first, axis=0) for y in (x, sides - exact(left, weights)))
    value, lost = method.answer(x, excess - shift)
    loss, doubt = (
        ratio(y, jnp.abs(x.first).max(0)) for y in (lost.max(0), 4 * change / gap * (of_x + of_rest / least))
    )
    forward_error = doubt / jnp.maximum(1 - doubt, 0) + loss
    has_clear_rank = (jnp.abs(over_cut) >= 2 * change).all()
    status = status_of(
        (~(a.is_finite & b.is_finite), Status.NON_FINITE),
        (least < change, Status.SINGULAR),
        ((loss > 8 * method.eps).any(), Status.UNDERFLOW),
        (svd.converged & has_clear_rank & (forward_error <= (tol or jnp.inf)).all(), Status.CONVERGED),
    )
    value, error = value.reshape(a.shape[1], *b.shape[1:]), ratio(change, sizes[0]) + loss
    return finished(method, value, status, error, svd.iterations, forward_error=forward_error)
