"""Lloyd's k-means, with scikit-learn's rules for stopping and for empty clusters."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from mixpert._arithmetic.scaling import line_scales, shifted
from mixpert._arithmetic.settings import unchecked
from mixpert._errors import warn_caller
from mixpert._linalg.products import Backend, Config, Products, Scheme, native

from ._arguments import coordinates, count, vectors
from ._search import Screen, configs_of, distances_between, nearest_points, scaled_points, screens_for


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Clustering:
    """Attributes:
    centers: (k, features).
    labels: The nearest centre to each point.
    inertia: The sum of the squared distances to those centres.
    iterations: How often the centres moved.
    converged: False if `max_iter` ended the run, or if the input held Inf or NaN under `jit`.
    configs: Those of the cheap screen and of the fine one, as in `knn`.
    """

    centers: Array
    labels: Array
    inertia: Array
    iterations: Array
    converged: Array
    configs: tuple[Config, ...] = field(metadata={"static": True})


@unchecked()
def kmeans(
    points: ArrayLike,
    k: int,
    *,
    init: ArrayLike | None = None,
    seed: int | Array = 0,
    max_iter: int = 300,
    tol: float = 1e-4,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
) -> Clustering:
    """Cluster `points`, assigning each as a float64 search would at every step.

    It starts from the centres `init`, or from greedy k-means++ with `seed`. It stops when no label changes, or when the
    centres' squared moves sum to `tol` times the mean variance of a feature. An empty cluster takes the point that is
    farthest from its centre.
    """
    points = vectors("points", points)
    k = count("k", k, len(points))
    start = None if init is None else vectors("init", init, points.shape[1])
    if start is not None and len(start) != k:
        raise ValueError(f"init has {len(start)} centres, but k = {k}.")
    if not isinstance(tol, jax.core.Tracer) and not tol >= 0:
        raise ValueError(f"tol must be zero or positive, not {tol!r}.")
    screens = screens_for(Products(scheme, backend), k, points.shape[1], 1)
    arrays, origin, dtype = coordinates(*(x for x in (points, start) if x is not None))
    draws = jax.random.uniform(jax.random.key(seed), (k, 2 + int(math.log(k))), jnp.float32)
    with unchecked(jnp.float64):
        result: Clustering = _kmeans(arrays, origin, draws, count("max_iter", max_iter), tol, screens, dtype)
    if not isinstance(result.labels, jax.core.Tracer) and (distinct := len(set(result.labels.tolist()))) < k:
        warn_caller(
            f"Only {distinct} distinct clusters were found of the {k} asked for. The points may hold duplicates."
        )
    return result


def _plus_plus(points: Array, k: int, draws: Array) -> Array:
    """Each centre is the best of a few points drawn in proportion to their squared distance from those before it."""
    scale = line_scales(points - points.mean(0), None)
    centred = (points - points.mean(0)) * scale
    norms = jnp.square(centred).sum(1)

    def squares_from(index: Array) -> Array:
        """From differences, since the product that ranks the trials cannot tell near points apart beside far ones."""
        return jnp.square((points - points[index]) * scale).sum(1)

    def add(squares: Array, draw: Array) -> tuple[Array, Array]:
        totals = jnp.cumsum(squares)
        trials = (totals[:-1] < draw[:, None] * totals[-1]).sum(1, dtype=jnp.int32)
        to_trials = norms[trials][:, None] + norms - 2 * native(centred[trials], centred.T)
        # argmin cannot lower float64 where the caller has x64 off.
        best = trials[lax.top_k(-jnp.clip(to_trials, 0, squares).sum(1), 1)[1][0]]
        return jnp.minimum(squares, squares_from(best)), best

    first = (draws[0, 0] * len(points)).astype(jnp.int32)
    _, others = lax.scan(add, squares_from(first), draws[1:])
    return points[jnp.append(first, others)]


def _means(points: Array, labels: Array, distances: Array, k: int) -> Array:
    def counts(labels: Array) -> Array:
        return jnp.zeros(k, jnp.int32).at[labels].add(1)

    def refilled() -> Array:
        is_empty = counts(labels) == 0
        farthest = lax.top_k(distances, k)[1][jnp.cumsum(is_empty) - 1]
        return labels.at[jnp.where(is_empty, farthest, len(labels))].set(jnp.arange(k, dtype=jnp.int32), mode="drop")

    labels = lax.cond((counts(labels) == 0).any() & (distances.max() > 0), refilled, lambda: labels)
    sizes = counts(labels)
    # About one of its own points, a cluster's sum loses nothing to the others or to the origin.
    origins = points.at[jax.ops.segment_min(jnp.arange(len(points), dtype=jnp.int32), labels, k)].get(mode="clip")
    means = origins + jax.ops.segment_sum(points - origins[labels], labels, k) / jnp.maximum(sizes, 1)[:, None]
    return jnp.where(sizes[:, None] > 0, means, means[lax.argmax(sizes, 0, jnp.int32)])


def _frobenius_distance(x: Array, y: Array) -> Array:
    return distances_between(distances_between(x, y), jnp.zeros(()))


def _with_tangent_of(x: Array, value: Array) -> Array:
    """A mean is linear, so its tangents need none of the points' scaling, which could overflow them."""
    x = x.astype(value.dtype)
    return lax.stop_gradient(value) + (x - lax.stop_gradient(x))


class _State(NamedTuple):
    """The labels are those of the centres."""

    centers: Array
    labels: Array
    distances: Array
    iterations: Array
    converged: Array
    is_still: Array  # no label changed in this step


@functools.partial(jax.jit, static_argnames=("screens", "dtype"))
def _kmeans(
    arrays: list[Array],
    origin: Array | None,
    draws: Array,
    max_iter: int,
    tol: float,
    screens: tuple[Screen, ...],
    dtype: Any,
) -> Clustering:
    """`arrays` has the points, and the first centres if there are any. `draws` has a row for each cluster."""
    k, is_finite = len(draws), jnp.stack([jnp.isfinite(x).all() for x in arrays]).all()
    given = [jnp.where(is_finite, x, 0) for x in arrays]
    scaled, shift = scaled_points(*given)
    points, *initial = map(_with_tangent_of, given, scaled)
    small_move = jnp.sqrt(jnp.float64(tol) / points.size) * _frobenius_distance(points, points.mean(0))

    def step(state: _State) -> _State:
        """The first step only assigns, so that the search is compiled once."""
        is_first = state.iterations < 0
        means = functools.partial(_means, points, state.labels, state.distances, k)
        centers = lax.cond(is_first, lambda: state.centers, means)
        distances, labels, _ = nearest_points(centers, points, 1, screens)
        converged = state.is_still | (~is_first & (_frobenius_distance(centers, state.centers) <= small_move))
        is_still = ~is_first & (labels[:, 0] == state.labels).all()
        return _State(centers, labels[:, 0], distances[:, 0], state.iterations + 1, converged, is_still)

    start = initial[0] if initial else _plus_plus(points, k, draws.astype(jnp.float64))
    blank = jnp.zeros(len(points), jnp.int32), jnp.zeros(len(points)), jnp.int32(-1), *jnp.zeros(2, bool)
    last = lax.while_loop(lambda x: ~x.converged & (x.iterations < max_iter), step, _State(start, *blank))
    offsets = points - last.centers[last.labels]
    centers, offsets = (_with_tangent_of(x, shifted(x, -shift)) for x in (last.centers, offsets))
    centers = centers if origin is None else centers + origin
    centers, inertia = centers.astype(dtype), jnp.square(offsets).sum().astype(dtype)
    return Clustering(
        jnp.where(is_finite, centers, jnp.nan),
        jnp.where(is_finite, last.labels, -1),
        jnp.where(is_finite, inertia, jnp.nan),
        last.iterations,
        last.converged & is_finite,
        configs_of(screens),
    )
