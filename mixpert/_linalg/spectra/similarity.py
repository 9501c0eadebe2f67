"""Refinement of all the eigenpairs of any square matrix, however far it is from normal.

For a basis V, `inv(V) a V = diag(values) + F`, where the *coupling* F is `inv(V)` times the residual. Values that are
far apart beside F are uncoupled to first order. The others form *clusters*, whose blocks are diagonalised in floats,
each about its own centre. That gains digits even where floats get none: each new matrix is nearer to a normal one.

Gershgorin's discs bound the values, as docs/bounds.md proves.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from ..._arithmetic.scaling import top_exponents
from ..._words.array import WordArray, adjoint, minus_products, native, where
from ..matrices import U, chosen, identity_like, identity_minus, on_grid, only_if, positions, pseudorandom
from ..products import Products

_APART = 8  # two values are apart if their gap is this many times their couplings
_NOISE = 8  # in roundoffs: what may remain of the coupling. The words' own rounding leaves one or two
_RESIDUAL_ROUNDOFFS = 16  # a bound on the rounding of `a V`, of `V * values` and of their difference
_FIRST_ORDER_LIMIT = 2.0**-6  # a coupling over its gap, up to which a first-order correction helps
_GOOD_INVERSE = 2.0**-30  # the largest row sum of `|I - Y V|` at which Y is not improved
_STEPS_PER_WORD = 8
# A cluster's vectors are dependent if one lies within this angle of the others' span. A Jordan block's are.
_LEAST_ANGLE = 2.0**-10
_FLUSHED = 2.0**-900  # covers what scaling and the residual lose to underflow


class Enclosure(NamedTuple):
    values: WordArray
    vectors: WordArray
    bounds: Array  # on each value's distance from its own exact eigenvalue
    is_single: Array  # for each value, whether its cluster has no other
    is_converged: Array


class _Iterate(NamedTuple):
    values: WordArray
    right: WordArray  # V
    left: WordArray  # Y, an approximate inverse of V


class _State(NamedTuple):
    iterate: _Iterate
    best: Enclosure  # with one word of its vectors, to save memory. Converged ones are the iterate's
    times_at_noise: Array  # how often the coupling has come down to its noise
    goes_on: Array
    steps: Array


def nothing_known(a: WordArray) -> Enclosure:
    """An enclosure with infinite bounds, which has the diagonal for its values and the identity for its vectors."""
    values, n = a.diagonal().astype(jnp.complex128), len(a)
    return Enclosure(values, identity_like(values, n), jnp.full(n, jnp.inf), jnp.zeros(n, bool), jnp.bool(False))


def enclosed(a: WordArray, products: Products) -> tuple[Enclosure, Array]:
    """The eigenpairs of `a` with bounds on the values, and the count of steps. `a` has entries up to about 1."""
    first = nothing_known(a)
    start = _State(
        _Iterate(first.values, first.vectors, first.vectors),
        first._replace(vectors=WordArray.of(first.vectors.first)),
        jnp.int32(0),
        jnp.bool(True),
        jnp.int32(0),
    )
    last = lax.while_loop(lambda last: last.goes_on, lambda last: _step(a, products, last), start)
    vectors = where(last.best.is_converged, last.iterate.right, last.best.vectors)
    return last.best._replace(vectors=vectors), last.steps


def _inverse(products: Products, right: WordArray, guess: WordArray) -> tuple[WordArray, Array]:
    """An approximate inverse Y of V, and `I - Y V`.

    Multiplying Y by the inverse of `Y V` in floats gains a word at any condition number (Rump, 2009).
    """

    def improved(left: WordArray, defect: Array) -> WordArray:
        # LAPACK's inverse is a good one only from the right.
        return on_grid(products.exact(jnp.linalg.inv(jnp.eye(len(left)) - defect.T).T, left), 1)

    def step(state: tuple[WordArray, Array, Array]) -> tuple[WordArray, Array, Array]:
        left, defect, passes = state
        left = only_if(passes > 0, lambda: improved(left, defect), left)
        return left, identity_minus(products.exact(left, right)), passes + 1

    def goes_on(state: tuple[WordArray, Array, Array]) -> Array:
        return (state[2] == 0) | ((jnp.abs(state[1]).sum(1).max() > _GOOD_INVERSE) & (state[2] < 4))

    return lax.while_loop(goes_on, step, (guess, jnp.zeros_like(guess.first), jnp.int32(0)))[:2]


def _radii(last: _Iterate, residual: Array, coupling: Array, defect: Array, is_zero: Array) -> Array:
    """The radii of Gershgorin's discs about `values + diag(F)`.

    `coupling` is Y times the residual, which lacks the factor `inv(I - defect)` of F.
    """
    n, eps, sizes = len(coupling), last.right.eps, jnp.abs(coupling)
    of_residual = native(jnp.abs(last.right.first), jnp.abs(last.values.first)) + jnp.abs(residual).sum(1)
    rounding = native(jnp.abs(last.left.first), _RESIDUAL_ROUNDOFFS * eps * of_residual + n * _FLUSHED * ~is_zero)
    rounding += 4 * U * sizes.sum(1)
    defects = jnp.abs(defect).sum(1) * (1 + 2.0**-20) + 4 * eps
    spill = defects * (sizes.sum(1) + rounding).max() / (1 - defects.max())
    # The centres are moved by an estimate of the spill too.
    radii = (jnp.where(jnp.eye(n, dtype=bool), 0, sizes).sum(1) + rounding + 2 * spill) * (1 + 2.0**-10)
    return jnp.where(defects.max() < 1 / 2, radii, jnp.inf)


def _labels(are_linked: Array) -> Array:
    """Label the connected components: for each value, the first index that it is linked to, directly or not."""

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        least = jnp.where(are_linked, state[0], len(are_linked)).min(1)
        return least[least], (least != state[0]).any()

    return lax.while_loop(lambda state: state[1], step, (jnp.arange(len(are_linked)), jnp.bool(True)))[0]


class _Measured(NamedTuple):
    iterate: _Iterate  # with the values corrected by the diagonal of F
    coupling: Array
    radii: Array
    noise: Array  # for each row of F, about what the rounding of V leaves of it


def _measured(a: WordArray, products: Products, last: _Iterate) -> _Measured:
    left, defect = _inverse(products, last.right, last.left)
    residual = minus_products(products.exact(a, last.right), [(last.right, last.values)])
    coupling = products.exact(left, residual).first
    radii = _radii(last._replace(left=left), residual.first, coupling, defect, ~a.first.any())
    coupling += native(defect, coupling)
    values = last.values + coupling.diagonal()
    sizes, row_squares = (
        jnp.abs(values.first),
        (jnp.abs(last.right.first) ** 2).sum(1) + 1 / (16 * len(a)),
    )  # the last term is for the rounding by `on_grid`
    noise = _NOISE * a.eps * sizes.max() * jnp.sqrt(native(jnp.abs(left.first) ** 2, row_squares))
    return _Measured(_Iterate(values, last.right, left), coupling, radii + 4 * a.eps * sizes, noise)


class _Clusters(NamedTuple):
    labels: Array
    gaps: Array  # `values[j] - values[i]`
    is_single: Array
    orthogonalising: Array  # a matrix that makes each cluster's vectors orthogonal, in columns that are not single
    are_independent: Array  # whether every cluster has independent vectors

    @property
    def are_together(self) -> Array:
        return self.labels == self.labels[:, None]


def _clusters(last: _Measured) -> _Clusters:
    """Group the values into clusters. Two whose discs meet are always in the same one."""
    gaps = (last.iterate.values - last.iterate.values[:, None]).first
    others = jnp.where(jnp.eye(len(gaps), dtype=bool), 0, jnp.abs(last.coupling)).sum(1)
    reach = jnp.maximum(_APART * others, last.radii * (1 + 2.0**-10))
    labels = _labels(~(jnp.abs(gaps) > reach + reach[:, None]))
    together = labels == labels[:, None]
    is_single, unused = together.sum(1) == 1, (gaps, jnp.bool(True))
    found = only_if(~is_single.all(), lambda: _orthogonalising(last.iterate.right.first, together), unused)
    return _Clusters(labels, gaps, is_single, *found)


def _step(a: WordArray, products: Products, state: _State) -> _State:
    last = _measured(a, products, state.iterate)
    clusters, is_at_noise = _clusters(last), (jnp.linalg.norm(last.coupling, axis=1) <= last.noise).all()
    bounds = jnp.where(clusters.are_together, jnp.abs(clusters.gaps) * (1 + 2.0**-10) + last.radii, 0).max(1)
    is_converged = is_at_noise & clusters.are_independent & (bounds.max() < jnp.inf)
    own = Enclosure(
        last.iterate.values, WordArray.of(last.iterate.right.first), bounds, clusters.is_single, is_converged
    )
    best = chosen(is_converged | (bounds.max() < state.best.bounds.max()), own, state.best)
    # A defective matrix comes down to the noise with dependent vectors, also once those have been made orthogonal.
    times_at_noise = state.times_at_noise + is_at_noise
    goes_on = (
        ~is_converged & (bounds.max() < jnp.inf) & (times_at_noise < 3) & (state.steps < _STEPS_PER_WORD * a.count)
    )
    updated = only_if(
        goes_on | is_converged, lambda: _next_iterate(products, last, clusters, is_converged), last.iterate
    )
    return _State(updated, best, times_at_noise, goes_on, state.steps + 1)


def _next_iterate(products: Products, last: _Measured, clusters: _Clusters, is_final: Array) -> _Iterate:
    """The next iterate, from first-order corrections between the clusters and a change of basis within each.

    If `is_final`, the vectors only follow the values' last change, which leaves a far smaller residual.
    """
    (values, right, left), gaps, together, n = last.iterate, clusters.gaps, clusters.are_together, len(last.radii)
    is_diagonal, sizes = jnp.eye(n, dtype=bool), jnp.abs(last.coupling)
    is_corrected = jnp.where(is_final, sizes < _FIRST_ORDER_LIMIT * jnp.abs(gaps), ~together)
    correction = jnp.where(is_corrected, last.coupling / jnp.where(is_corrected, gaps, 1), 0)
    blocks = jnp.where(together & ~is_diagonal, last.coupling, 0) + jnp.diag(gaps[clusters.labels, jnp.arange(n)])
    # A block no larger than what the correction or rounding may change is left alone, as a repeated value's always is.
    second_order = native(jnp.where(together, 0, sizes), jnp.abs(correction).sum(1))
    doubt = 8 * second_order + n**0.5 * last.noise + n * U * sizes.sum(1)
    norms, doubts = (jnp.where(together, x, 0).max(1) for x in (jnp.abs(blocks).sum(1), doubt))
    rotates, unused = (norms > doubts) & ~is_final, (gaps[0], clusters.orthogonalising)
    centres, rotation = only_if(
        rotates.any(), lambda: _diagonalised(blocks, clusters.labels, jnp.where(rotates, norms, jnp.inf)), unused
    )
    rotation = jnp.where(
        rotates, rotation, jnp.where(is_final | clusters.is_single, is_diagonal, clusters.orthogonalising)
    )
    right = products.exact(right, on_grid(WordArray.of(rotation, right.count) + native(correction, rotation)))
    shifts, values = top_exponents(right.exponents, 0), chosen(rotates, values[clusters.labels] + centres, values)
    return _Iterate(values, on_grid(right.scaled(-shifts)), left.scaled(shifts.T))


def _orthogonalising(vectors: Array, together: Array) -> tuple[Array, Array]:
    """The matrix that makes each cluster's vectors orthogonal, and whether they are independent."""
    norms, identity = jnp.linalg.norm(vectors, axis=0), jnp.eye(len(vectors), dtype=vectors.dtype)
    gram = jnp.where(together, native(adjoint(vectors / norms), vectors / norms), 0)
    upper = adjoint(lax.linalg.cholesky(gram + 16 * len(vectors) * U * identity, symmetrize_input=False))
    found = solve_triangular(upper, identity) * norms / norms[:, None]
    return found, (upper.diagonal().real >= _LEAST_ANGLE).all()


def _diagonalised(blocks: Array, labels: Array, norms: Array) -> tuple[Array, Array]:
    """The values and the vectors of all the blocks, from one call of LAPACK, in which they are set well apart.

    Noise at the level of the rounding keeps LAPACK from giving parallel vectors for a repeated value.
    """
    n, together, offsets = len(blocks), labels == labels[:, None], 3.0 * labels
    noise = pseudorandom(positions(n, n)) * 4 * U * (1 / n**0.5 + offsets)
    values, vectors = jnp.linalg.eig(jnp.where(together, blocks / norms + noise, 0) + jnp.diag(offsets))
    places = jnp.argsort(values.real)[jnp.argsort(jnp.argsort(labels))]
    return (values[places] - offsets) * norms, jnp.where(together, vectors[:, places], 0)
