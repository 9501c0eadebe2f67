"""Refinement of all the eigenpairs of a Hermitian matrix, or all the singular triplets of a square one.

With the bases U and V made orthonormal, `U^H a V = diag(values) + H`. The *coupling* H is small, so one word of it is
enough, and only the residuals need wide products (Ogita and Aishima, 2018 and 2019). For eigenpairs U is V.

Values whose gaps are large beside H are uncoupled to first order. The others form *clusters*, whose blocks of H
are diagonalised in floats, each about its own centre. docs/bounds.md proves the bound on the values.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._words.array import WordArray, adjoint, each, minus_products, native
from ..matrices import U, defect, largest_column, on_grid, only_if, random_column, rounded_to
from ..method import Method

# Values are apart if their gap is this many times the coupling. Every step then gains about as much, in a cluster too.
_APART = 2.0**20
_STEPS_PER_WORD = 8
_POWER_STEPS = 8
_FIRST_GRID = 2.0**-58  # finer digits of LAPACK's vectors are noise, which would lengthen the first products
# What may remain of the coupling, in roundoffs of the largest value. The words' own rounding leaves about one.
_NOISE = 3
# In roundoffs of the values' root sum of squares: the residual's two products, and the rounding of the matrix.
_RESIDUAL_ROUNDOFFS = 16


class Spectrum(NamedTuple):
    values: WordArray  # nearly ascending
    bases: tuple[WordArray, ...]  # V, or U and V
    bound: Array  # on the error of each value, once both lists are sorted
    is_done: Array
    steps: Array


class _Measured(NamedTuple):
    coupling: Array
    defects: list[Array]  # `I - X^H X` for each basis X
    residual: Array  # the Frobenius norm of the residual, or of the larger of two


class _Parts(NamedTuple):
    """The coupling without the real part of its diagonal, and the gaps by which a first-order step divides it."""

    parts: list[Array]  # Hermitian, and for singular values also skew
    gaps: list[Array]

    def angles(self, are_taken: list[Array]) -> list[Array]:
        """The skew matrices of small rotation angles that remove the entries which `are_taken` marks.

        V is multiplied by I plus the first, less any second, and U by I plus both.
        """
        return [
            jnp.where(taken, part / jnp.where(taken, gap, 1), 0)
            for part, gap, taken in zip(self.parts, self.gaps, are_taken, strict=True)
        ]

    def rest(self, are_taken: list[Array]) -> Array:
        """The coupling that is left without the entries which `are_taken` marks."""
        return functools.reduce(
            jnp.add, (jnp.where(taken, 0, part) for part, taken in zip(self.parts, are_taken, strict=True))
        )


def refined(a: WordArray, values: Array, bases: tuple[Array, ...], method: Method, is_needed: Array) -> Spectrum:
    """Refine LAPACK's ascending values and their vectors. `a` has entries up to about 1, rounded by `on_grid`."""
    count = a.count
    start = Spectrum(
        WordArray.of(values, count),
        tuple(WordArray.of(rounded_to(_FIRST_GRID, x), count) for x in bases),
        jnp.float64(jnp.inf),
        jnp.bool(False),
        jnp.int32(0),
    )
    return lax.while_loop(
        lambda last: is_needed & ~last.is_done & (last.steps < _STEPS_PER_WORD * count),
        functools.partial(_step, a, method),
        start,
    )


def _measured(a: WordArray, method: Method, values: WordArray, bases: list[WordArray]) -> _Measured:
    couplings, norms = [], []
    for matrix, basis, other in zip((a, adjoint(a)), bases, reversed(bases), strict=False):
        residual = minus_products(method.products.exact(matrix, other), [(basis, values)]).first
        couplings.append(native(basis.first.conj().T, residual))
        norms.append(jnp.linalg.norm(residual))
    defects = [defect(method.products, x) for x in bases]
    return _Measured((couplings[0] + couplings[-1].conj().T) / 2, defects, jnp.stack(norms).max())


def _step(a: WordArray, method: Method, last: Spectrum) -> Spectrum:
    n, eps, bases = len(a), method.eps, [on_grid(x) for x in last.bases]
    measured, values = _measured(a, method, last.values, bases), last.values.first
    coupling, scale = measured.coupling, jnp.abs(values).max()
    shifts = coupling.diagonal().real
    hermitian = (coupling + coupling.conj().T) / 2 if len(bases) == 2 else coupling
    parts = _Parts([hermitian - jnp.diag(shifts)], [(last.values - last.values[:, None]).first])
    if len(bases) == 2:
        # This is exactly skew. Over a tiny sum, the rounding in `coupling - hermitian` would spoil the bases.
        parts = _Parts([*parts.parts, (coupling - coupling.conj().T) / 2], [*parts.gaps, values + values[:, None]])

    # A last step must be so small that its square, and its rounding in floats, are under the precision.
    largest_angle = min(eps / U, math.sqrt(eps / n)) / math.sqrt(n) / 4
    are_tiny = [jnp.abs(part) < largest_angle * jnp.abs(gap) for part, gap in zip(*parts, strict=True)]
    rest = parts.rest(are_tiny)
    size = largest_column(jnp.hstack([coupling, coupling.T][: len(bases)]))
    clusters = _clusters(values, parts.gaps[0], _APART * size, has_zero=len(bases) == 2)
    are_apart = [~clusters.are_together, ~(clusters.is_at_zero & clusters.is_at_zero[:, None])][: len(bases)]
    of_rest, of_clusters = spectral_norm(jnp.stack([rest, parts.rest(are_apart)]))
    is_diagonal = of_rest <= _NOISE * eps * scale
    neglected = _neglected(measured, parts.angles(are_tiny), scale)
    worst_defect = jnp.stack([largest_column(x) for x in measured.defects]).max()
    is_done = is_diagonal & (neglected <= eps * scale) & (worst_defect <= min(eps / U, math.sqrt(eps)) / 2)
    rounding = _RESIDUAL_ROUNDOFFS * U**a.count * jnp.linalg.norm(values)
    bound = jnp.where(is_done, (jnp.linalg.norm(rest) + neglected + rounding) * (1 + 2.0**-10), jnp.inf)

    is_coupled = of_clusters > jnp.maximum(size / _APART, _NOISE / 2 * eps * scale)
    angle, *skew = parts.angles([jnp.where(is_diagonal, *masks) for masks in zip(are_tiny, are_apart, strict=True)])
    changes = [own / 2 + sign * sum(skew) for sign, own in zip((1, -1), measured.defects, strict=False)]

    rotates, identity = is_coupled & ~is_diagonal, jnp.eye(n, dtype=a.dtype)
    centres, shifts, rotations = only_if(
        rotates,
        lambda: _rotations(clusters, last.values, coupling, hermitian, parts.gaps[0], len(bases)),
        (last.values, shifts, [identity] * len(bases)),
    )
    # The rounding of a change in floats would couple all values, however far apart.
    largest_change = jnp.stack([largest_column(x) for x in (angle, *changes)]).max()
    needs_words = rotates | (U * largest_change * scale > jnp.maximum(eps * scale, size / _APART))

    def updated(basis: WordArray, change: Array, rotation: Array) -> WordArray:
        def in_words() -> WordArray:
            # Rounded together with the `angle` that they share, the bases' own changes would set the two apart.
            factor = WordArray.of(rotation, a.count) + native(angle if skew else angle + change, rotation)
            return method.products.exact(basis, on_grid(factor + native(change, rotation) if skew else factor))

        found: WordArray = lax.cond(needs_words, in_words, lambda: basis + native(basis.first, angle + change))
        return found

    return Spectrum(centres + shifts, tuple(map(updated, bases, changes, rotations)), bound, is_done, last.steps + 1)


def _neglected(measured: _Measured, angles: list[Array], scale: Array) -> Array:
    """A bound on the terms of second order, and on the rounding of the coupling."""
    n, coupling = len(measured.coupling), jnp.linalg.norm(measured.coupling)
    angle, worst = sum(map(jnp.linalg.norm, angles)), jnp.stack(list(map(jnp.linalg.norm, measured.defects))).max()
    rounding = 4 * (n + 8) * U * math.sqrt(n) * measured.residual
    return jnp.asarray((3 * angle + 2 * worst) * coupling + 3 * worst**2 * scale + rounding)


def spectral_norm(x: Array) -> Array:
    """A lower estimate of each stacked matrix's 2-norm, by the power method. A norm under 1e-77 may count as zero."""

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        image = native(native(x, state[0] / jnp.where(state[1] > 0, state[1], 1)).conj().mT, x).conj().mT
        return image, jnp.linalg.norm(image, axis=-2, keepdims=True)

    start = jnp.broadcast_to(random_column(x.shape[-1], x.dtype), (*x.shape[:-1], 1)), jnp.ones((*x.shape[:-2], 1, 1))
    return jnp.sqrt(lax.fori_loop(0, _POWER_STEPS, step, start)[1][..., 0, 0])


class _Clusters(NamedTuple):
    labels: Array  # for each value, rising from 0
    is_at_zero: Array  # for each singular value, whether its cluster reaches zero

    @property
    def are_together(self) -> Array:
        return self.labels == self.labels[:, None]


def _clusters(values: Array, gaps: Array, least_gap: Array, *, has_zero: bool) -> _Clusters:
    """Group the values. A cluster ends where all so far are apart from all that follow, even if out of order."""
    index = jnp.arange(len(values))
    ends = lax.cummax(jnp.where(gaps <= least_gap, index, 0).max(1)) == index
    labels = jnp.cumsum(ends) - ends
    return _Clusters(labels, (labels == 0) & (values.min() <= least_gap) & has_zero)


def _rotations(
    clusters: _Clusters, values: WordArray, coupling: Array, hermitian: Array, gaps: Array, bases: int
) -> tuple[WordArray, Array, list[Array]]:
    """For each value its cluster's centre and its new distance from that, and the rotation of each basis.

    One call of LAPACK serves all the blocks, which are scaled to a norm of 1 and set well apart.
    """
    together, is_at_zero = clusters.are_together, clusters.is_at_zero
    centre = (clusters.labels < clusters.labels[:, None]).sum(1)  # the first of the cluster
    distances = jnp.where(is_at_zero, values.first, gaps[centre, jnp.arange(len(gaps))])
    blocks = jnp.where(together, jnp.where(is_at_zero, coupling, hermitian), 0) + jnp.diag(distances)
    norms = jnp.where(together, jnp.maximum(jnp.abs(blocks).sum(0), jnp.abs(blocks).sum(1)), 0).max(1)
    offsets = jnp.where(is_at_zero, 0, 3.0 * (clusters.labels + 1))
    spread = blocks / jnp.where(norms > 0, norms, 1) + jnp.diag(offsets)
    found, vectors = in_floats(spread, bases)
    # Away from zero the two bases must be rotated by exactly the same matrix.
    rotations = [jnp.where(together, jnp.where(is_at_zero, own, vectors[-1]), 0) for own in vectors]
    centres = each(lambda word: jnp.where(is_at_zero, 0, word[centre]), values)
    return centres, (found - offsets) * norms, rotations


def in_floats(a: Array, bases: int) -> tuple[Array, tuple[Array, ...]]:
    """LAPACK's ascending values and their vectors: eigenpairs if `bases` is 1, and singular triplets if it is 2."""
    if bases == 1:
        values, vectors = jnp.linalg.eigh(a, symmetrize_input=False)
        return values, (vectors,)
    left, values, right = jnp.linalg.svd(a, full_matrices=False)
    return values[::-1], (left[:, ::-1], right[::-1].conj().T)
