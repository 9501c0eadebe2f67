"""LU and QR of a matrix of any shape, in words, and the same with their errors measured."""

import jax.numpy as jnp
from jax import Array

from .. import blocked
from .._arithmetic.scaling import top_exponents
from .._words.array import WordArray, each, where
from ..blocked.tiles import tiling
from .matrices import identity_like, ratio
from .method import Method
from .products import Products
from .qr import QR, householder
from .result import Result, Status, finished, status_of
from .stages import stage


def _reflectors(a: WordArray, products: Products) -> QR:
    return householder(a, tiling(min(a.shape)), [products.exact] * 2)


def packed_reflectors(a: WordArray, products: Products) -> tuple[WordArray, WordArray]:
    """QR in the form of LAPACK's `geqrf`: R with the reflectors under it, and their `tau`."""
    found, size = _reflectors(a, products), min(a.shape)
    vectors = each(lambda word: jnp.pad(jnp.hstack(word)[:, :size], ((0, 0), (0, a.shape[1] - size))), found.v)
    r = each(lambda word: jnp.pad(word, ((0, len(a) - size), (0, 0))), found.r)
    return where(jnp.tri(len(a), a.shape[1], -1, dtype=bool), vectors, r), each(
        lambda word: word.diagonal(0, 1, 2).ravel()[:size], found.t
    )


def q_and_r(a: WordArray, products: Products, columns: int) -> tuple[WordArray, WordArray]:
    """The QR factors of `a`, with `columns` columns in Q and as many rows in R."""
    found = _reflectors(a, products)
    r = each(lambda word: jnp.pad(word, ((0, columns - len(word)), (0, 0))), found.r)
    return found.times_q(identity_like(a, len(a), columns)), r


def _checked(
    a: WordArray, left: WordArray, right: WordArray, shift: Array, method: Method
) -> tuple[WordArray, WordArray, Array]:
    """`left` and `right * 2**shift` in the answer's precision, and a bound on `|a - left @ right|` once so rounded."""
    left, right = method.narrowed(left), method.narrowed(right.scaled(shift))
    product = method.products.exact(method.working(left.words), method.working(right.words).scaled(-shift))
    # The product is rounded too.
    return left, right, jnp.abs((a - product).first) + 2 * a.eps * jnp.abs(product.first)


def _finished(a: WordArray, value: tuple[WordArray, ...], error: Array, method: Method) -> Result:
    is_small = error <= (16 + min(a.shape)) * method.eps
    return finished(method, value, status_of((~a.is_finite, Status.NON_FINITE), (is_small, Status.CONVERGED)), error)


@stage("method")
def lu(a: WordArray, method: Method) -> Result:
    # Scaling a matrix down could flush a small pivot.
    shift, size = jnp.minimum(top_exponents(a.exponents, None)[0, 0], 0), min(a.shape)
    matrix = a.scaled(-shift)
    packed, _, order = blocked.lu(matrix, method.products.exact)
    lower = where(jnp.eye(len(a), size, dtype=bool), 1, each(jnp.tril, packed[:, :size]))
    lower, upper, residual = _checked(matrix[order], lower, each(jnp.triu, packed[:size]), shift, method)
    permutation = identity_like(lower, len(a))[:, order]
    return _finished(a, (permutation, lower, upper), ratio(residual.max(), jnp.abs(matrix.first).max()), method)


@stage("method")
def qr(a: WordArray, method: Method) -> Result:
    shifts = top_exponents(a.exponents, 0)
    matrix = a.scaled(-shifts)
    q, r, residual = _checked(matrix, *q_and_r(matrix, method.products, min(a.shape)), shifts, method)
    return _finished(a, (q, r), ratio(*(jnp.linalg.norm(x, axis=0) for x in (residual, matrix.first))).max(), method)
