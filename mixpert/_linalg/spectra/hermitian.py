"""`eigh` and `svd`: scaling, a start in floats, and the order of the answer."""

import math

import jax.numpy as jnp
from jax import Array

from ..._words.array import WordArray, adjoint, argsort, each
from ..matrices import U, hermitian_part, in_range, on_grid, ratio
from ..method import Method
from ..result import Result, Status, finished, status_of
from ..stages import stage
from .basis import reduced_to_square
from .refinement import Spectrum, in_floats, refined, spectral_norm

_MOST_LOSS = 8  # what underflow may take, in roundoffs of the largest value
MOST_SKEW = 8  # the skew part's norm, in the same roundoffs. With the method's own error, a value is then within 16


def is_hermitian(a: WordArray, skew: Array, method: Method) -> Array:
    """Whether `a`, whose skew part is `skew`, is Hermitian in the first half of its digits."""
    return jnp.abs(skew).max() <= math.sqrt(method.eps) * jnp.abs(a.first).max()


def hermitian_spectrum(part: WordArray, skew: Array, method: Method, is_needed: Array) -> Spectrum:
    """The ascending eigenpairs of a matrix with these Hermitian and skew parts, and entries up to about 1."""
    matrix = on_grid(part)
    last = refined(matrix, *in_floats(matrix.first, 1), method, is_needed)
    # The skew part moves the values by at most its Frobenius norm, as docs/bounds.md proves.
    bound = last.bound + jnp.linalg.norm(skew) * (1 + 2.0**-20)
    is_done = last.is_done & (spectral_norm(skew) <= MOST_SKEW * method.eps * jnp.abs(last.values.first).max())
    order = argsort(last.values)
    return Spectrum(last.values[order], (last.bases[0][:, order],), bound, is_done, last.steps)


@stage("method")
def eigenpairs(a: WordArray, method: Method) -> Result:
    given, shift = in_range(a)
    part, skew = hermitian_part(given)
    is_symmetric = is_hermitian(given, skew, method)
    last = hermitian_spectrum(part, skew, method, a.is_finite & is_symmetric)
    return spectral_result(last, shift, method, (~a.is_finite, Status.NON_FINITE), (~is_symmetric, Status.ASYMMETRIC))


@stage("method")
def singular_triplets(a: WordArray, method: Method) -> Result:
    is_short = a.shape[0] < a.shape[1]
    given, shift = in_range(adjoint(a) if is_short else a)
    tall = None if a.shape[0] == a.shape[1] else reduced_to_square(on_grid(given), method, a.is_finite)
    matrix = on_grid(given) if tall is None else tall.square
    last = refined(matrix, *in_floats(matrix.first, 2), method, a.is_finite)
    signs = jnp.where(last.values.first < 0, -1, 1)
    values, left = each(lambda word: word * signs, (last.values, last.bases[0]))
    order = argsort(-values)
    left, right = left[:, order], last.bases[1][:, order]
    if tall is not None:
        left = method.products.exact(tall.basis, on_grid(left))
        last = last._replace(bound=last.bound + tall.bound * given.first.any(), is_done=last.is_done & tall.is_done)
    left, right = (right, left) if is_short else (left, right)
    last = last._replace(values=values[order], bases=(left, adjoint(right)))
    return spectral_result(last, shift, method, (~a.is_finite, Status.NON_FINITE))


def spectral_result(last: Spectrum, shift: Array, method: Method, *faults: tuple[Array, Status]) -> Result:
    """The `Result` of a spectrum, with the values times `2**shift` and placed before the last basis.

    `faults` are the input's possible failures, each a condition and its status.
    """
    values, lost = method.answer(last.values, shift)
    largest, loss = jnp.abs(last.values.first).max() * (1 - 4 * U), lost.max()
    # The values' last sum is rounded too.
    bound = last.bound + loss + 8 * last.values.eps * largest
    underflows = (loss > _MOST_LOSS * method.eps * largest) & (not method.allows_underflow)
    status = status_of(*faults, (underflows, Status.UNDERFLOW), (last.is_done, Status.CONVERGED))
    *left, right = map(method.narrowed, last.bases)
    return finished(method, (*left, values, right), status, ratio(bound, jnp.maximum(largest - bound, 0)), last.steps)
