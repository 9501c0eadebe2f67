"""`eig`: balancing, and the form and the order of the answer."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ... import blocked
from ..._arithmetic.scaling import ZERO, shifted, top_exponents
from ..._words.array import WordArray, adjoint, argmax, argsort, each, minus_products, product, where
from ..matrices import chosen, identity_like, in_range, only_if
from ..method import Method
from ..result import Result, Status
from ..stages import stage
from .hermitian import spectral_result
from .refinement import Spectrum
from .similarity import Enclosure, enclosed, nothing_known

_MOST_SWEEPS = 1000


class _Attempt(NamedTuple):
    found: Enclosure  # with the vectors in the caller's basis
    top: Array  # the exponent of the values' unit
    steps: Array


@stage("method")
def general_eigenpairs(a: WordArray, method: Method) -> Result:
    """The eigenpairs of any square matrix, as a `Result`.

    Balancing often gains many digits. Where it spoils the vectors instead, the matrix is taken again unbalanced.
    """
    given = where(a.is_finite, a, 0)
    balancing = _balancing(given.exponents)

    def step(state: tuple[_Attempt, Array]) -> tuple[_Attempt, Array]:
        best, count = state
        own = _attempt(given, balancing * (count == 0), method)
        is_narrower = shifted(own.found.bounds.max(), own.top - best.top) < best.found.bounds.max()
        return chosen((count == 0) | own.found.is_converged | is_narrower, own, best), count + 1

    def goes_on(state: tuple[_Attempt, Array]) -> Array:
        return (state[1] == 0) | ((state[1] == 1) & ~state[0].found.is_converged & balancing.any())

    blank = _Attempt(nothing_known(given), jnp.int32(0), jnp.int32(0))
    last, top, steps = lax.while_loop(goes_on, step, (blank, jnp.int32(0)))[0]
    last = last._replace(vectors=_with_real_pivots(last.vectors))
    last = last if a.dtype.kind == "c" else _in_conjugate_pairs(last)
    order = argsort(last.values.real, last.values.imag)
    vectors = _of_length_one(last.vectors)[:, order]
    found = Spectrum(last.values[order], (vectors,), last.bounds.max(), last.is_converged, steps)
    return spectral_result(found, top, method, (~a.is_finite, Status.NON_FINITE))


def _attempt(a: WordArray, offsets: Array, method: Method) -> _Attempt:
    """Enclose the eigenvalues of `a` balanced by the exponents `offsets`, and undo the balancing in the vectors."""
    top = top_exponents(a.exponents + offsets - offsets[:, None], None)[0, 0]
    last, steps = enclosed(a.scaled(offsets - offsets[:, None] - top), method.products)
    vectors = last.vectors.scaled(offsets[:, None] - top_exponents(last.vectors.exponents + offsets[:, None], 0))

    def has_small_residuals() -> Array:
        """Whether the residuals are small for `a` itself, and not only for the balanced matrix."""
        matrix, shift = in_range(a)
        residual = minus_products(method.products.exact(matrix, vectors), [(vectors, last.values.scaled(top - shift))])
        rounding = 4 * len(a) ** 0.5 * method.eps * jnp.linalg.norm(matrix.first)
        allowed = jnp.maximum(rounding, shifted(last.bounds, top - shift) / len(a))
        return jnp.all(jnp.linalg.norm(residual.first, axis=0) <= allowed * jnp.linalg.norm(vectors.first, axis=0))

    is_converged = only_if(last.is_converged & offsets.any(), has_small_residuals, last.is_converged)
    return _Attempt(last._replace(vectors=vectors, is_converged=is_converged), top, steps)


def without_isolated_zeros(a: WordArray) -> tuple[WordArray, Array]:
    """A matrix with the same eigenvalues, and the count of its zero columns, whose rows are zero too.

    A zero column gives the eigenvalue 0, and its row affects no other. Without that row, more columns may be zero.
    """
    is_present = a.exponents != ZERO

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        is_live = (is_present & state[0][:, None]).any(0)
        return is_live, (is_live != state[0]).any()

    is_live = lax.while_loop(lambda state: state[1], step, (jnp.ones(len(a), bool), jnp.bool(True)))[0]
    return where((is_live & is_live[:, None]) | ~a.is_finite, a, 0), (~is_live).sum()


def left_vectors(right: WordArray) -> WordArray:
    """The left eigenvectors, from the inverse of the right ones. Each has length 1 and a real largest entry."""
    packed, _, order = blocked.lu(right, product)
    unit = where(jnp.eye(len(right), dtype=bool), 1, packed)
    half = blocked.solve_lower(unit, identity_like(right, len(right))[order], product)
    left = adjoint(blocked.solve_lower(packed[::-1, ::-1], half[::-1], product)[::-1])
    return _of_length_one(_with_real_pivots(left.scaled(-top_exponents(left.exponents, 0))))


def _of_length_one(vectors: WordArray) -> WordArray:
    return vectors / (vectors.conj() * vectors).real.sum(0).sqrt()


def _balancing(exponents: Array) -> Array:
    """The d for which `a[i, j] * 2**(d[j] - d[i])` has like sizes in each row and the column of the same index."""

    def sweep(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        offsets, _, sweeps = state
        sizes = exponents + offsets - offsets[:, None]
        rows, columns = sizes.max(1), sizes.max(0)
        # All move at once, so each goes half of the way.
        moves = jnp.where(jnp.minimum(rows, columns) > ZERO // 2, lax.div(rows - columns, jnp.int32(4)), 0)
        return offsets + moves, moves.any(), sweeps + 1

    start = jnp.zeros(len(exponents), jnp.int32), jnp.bool(True), jnp.int32(0)
    return lax.while_loop(lambda state: state[1] & (state[2] < _MOST_SWEEPS), sweep, start)[0]


def _with_real_pivots(vectors: WordArray) -> WordArray:
    """`vectors`, each scaled so that its largest entry is real and positive."""
    places, index = argmax(jnp.abs(vectors.first)), jnp.arange(len(vectors))
    turned = vectors * vectors[places, index].conj()
    found: WordArray = where(index[:, None] == places, turned.real, turned)
    return found


def _in_conjugate_pairs(last: Enclosure) -> Enclosure:
    """Make a real matrix's eigenvalues real, or exact conjugates, where their bounds allow, and widen the bounds."""
    distances, index = jnp.abs((last.values - last.values[:, None].conj()).first), jnp.arange(len(last.values))
    partners, imaginary = argmax(-distances), last.values.first.imag
    is_real = last.is_converged & (jnp.abs(imaginary) <= jnp.where(last.is_single, last.bounds, last.bounds / 8))
    is_near = distances[index, partners] <= last.bounds + last.bounds[partners]
    is_mirrored = (
        last.is_converged & last.is_single & is_near & (imaginary < 0) & (imaginary[partners] > last.bounds[partners])
    )

    def paired(x: WordArray, drops_imaginary: Array) -> WordArray:
        return each(
            lambda word: jnp.where(
                drops_imaginary, word.real, jnp.where(is_mirrored, word[..., partners].conj(), word)
            ),
            x,
        )

    moves = jnp.where(is_real, jnp.abs(imaginary), jnp.where(is_mirrored, distances[index, partners], 0))
    values, vectors = paired(last.values, is_real), paired(last.vectors, is_real & last.is_single)
    return last._replace(values=values, vectors=vectors, bounds=last.bounds + moves * (1 + 2.0**-10))
