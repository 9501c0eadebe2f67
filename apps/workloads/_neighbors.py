"""Nearest neighbours, k-means and Sparkler's similarity."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.distance import cdist

from .. import neighbors
from ..neighbors._arguments import count, vectors
from ._measure import Case, Compute, Reading, Request, config_names, described, in_64_bits, sample_rows

_FEATURES = 256
_LLOYD_STEPS = 10


def _points(request: Request, rows: int) -> Any:
    return request.rng.standard_normal((rows, _FEATURES), np.float32)


def knn(request: Request, k: int = 10) -> Case:
    given = request.inputs or np.split(_points(request, 9 * request.size), [8 * request.size])
    points, queries = given[0], given[-1]

    def library() -> Compute:
        from sklearn.neighbors import NearestNeighbors

        return lambda: NearestNeighbors(n_neighbors=k).fit(points).kneighbors(queries)[1]

    def wrong_share(indices: Any) -> float:
        rows = sample_rows(request, len(queries), 64)
        distances = cdist(in_64_bits(queries[rows]), in_64_bits(points))
        kth = np.partition(distances, k - 1)[:, k - 1 : k]
        # Distances that differ by float64's own rounding are a tie.
        return float((np.take_along_axis(distances, indices[rows], 1) > kth * (1 + 1e-14)).mean())

    return Case(
        f"{described(points)}, {len(queries)} queries, k={k}",
        lambda **options: functools.partial(neighbors.knn, jnp.asarray(points), jnp.asarray(queries), k, **options),
        lambda found: Reading(
            {"indices": found.indices, "distances": found.distances},
            f"{config_names(found.configs[:1])}; {found.doubtful[:1].sum()} doubtful queries",
        ),
        "sklearn NearestNeighbors",
        library,
        "share of wrong neighbours",
        wrong_share,
    )


def kmeans(request: Request, k: int | None = None) -> Case:
    (points,) = request.inputs or [_points(request, 16 * request.size)]
    on_device = jnp.asarray(vectors("points", points))
    k = count("k", (8 if request.inputs else max(1, request.size // 2)) if k is None else k, len(points))
    init, steps = points[sample_rows(request, len(points), k)], 300 if request.inputs else _LLOYD_STEPS

    def library() -> Compute:
        from sklearn.cluster import KMeans

        return lambda: KMeans(k, init=init, max_iter=steps).fit(points).labels_

    def unexplained_share(labels: Any) -> float:
        centred, sums = in_64_bits(points) - in_64_bits(points).mean(0), np.zeros(init.shape)
        np.add.at(sums, labels, centred)
        means = sums / np.maximum(np.bincount(labels, minlength=k), 1)[:, None]
        return float(np.square(centred - means[labels]).sum() / (np.square(centred).sum() or 1))

    return Case(
        f"{described(points)}, k={k}",
        lambda **options: functools.partial(neighbors.kmeans, on_device, k, init=init, max_iter=steps, **options),
        lambda result: Reading(
            {"labels": result.labels, "centers": result.centers},
            f"{config_names(result.configs[:1])}; {result.iterations} steps",
            bool(result.converged) if request.inputs else None,  # made-up input gets a fixed number of steps
        ),
        "sklearn KMeans",
        library,
        "share of the variance left",
        unexplained_share,
    )


def similarity(request: Request) -> Case:
    """By default, the counts 0 to 2 of an allele."""
    given = request.inputs or [request.rng.integers(0, 3, (request.size, 2 * request.size), np.int8)]
    a, b = given[0], given[-1]

    def library() -> Compute:
        """Integers multiply in their own type, so a user must name one that holds the sums."""
        largest = a.shape[1] * np.abs(in_64_bits(a)).max() * np.abs(in_64_bits(b)).max()
        dtype = np.int32 if largest < 2**31 else np.int64
        operands = (jnp.asarray(x, None if x.dtype.kind == "i" and x.itemsize < 4 else dtype) for x in (a, b))
        return functools.partial(jax.jit(lambda a, b: jnp.matmul(a, b.T, preferred_element_type=dtype)), *operands)

    def error(value: Any) -> float:
        rows = sample_rows(request, len(a), 64)
        return float(np.abs(value[rows] - in_64_bits(a[rows]) @ in_64_bits(b).T).max())

    return Case(
        described(a),
        lambda **options: functools.partial(neighbors.similarity, *map(jnp.asarray, given), **options),
        lambda result: Reading({"similarity": result.value}, str(result.config or "native")),
        "jnp.matmul on integers",
        library,
        "largest error",
        error,
    )
