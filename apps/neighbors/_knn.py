"""Euclidean nearest neighbours."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mixpert._arithmetic.scaling import shifted
from mixpert._arithmetic.settings import unchecked
from mixpert._linalg.products import Backend, Config, Products, Scheme

from .._input import in_holding_type
from ._arguments import coordinates, count, vectors
from ._search import Screen, configs_of, distances_between, nearest_points, scaled_points, screens_for


@jax.tree_util.register_pytree_node_class
class Neighbors(tuple[Array, Array]):
    """The pair `(distances, indices)`, each of shape (queries, k).

    Attributes:
        configs: Those of the cheap screen and of the fine one.
        doubtful: How many queries each screen left to the next step. The last step is a direct search in float64.
    """

    configs: tuple[Config, ...]
    doubtful: Array

    def __new__(cls, distances: Array, indices: Array, doubtful: Array, configs: tuple[Config, ...]) -> Self:
        self = super().__new__(cls, (distances, indices))
        self.doubtful, self.configs = doubtful, configs
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return *self, self.doubtful, self.configs

    @property
    def distances(self) -> Array:
        return self[0]

    @property
    def indices(self) -> Array:
        return self[1]

    def tree_flatten(self) -> tuple[tuple[Array, ...], tuple[Config, ...]]:
        return (*self, self.doubtful), self.configs

    @classmethod
    def tree_unflatten(cls, configs: tuple[Config, ...], leaves: tuple[Array, Array, Array]) -> Self:
        return cls(*leaves, configs)


@unchecked()
def knn(
    points: ArrayLike, queries: ArrayLike, k: int, *, scheme: Scheme | None = None, backend: Backend | None = None
) -> Neighbors:
    """The distances and indices of each query's `k` nearest `points`, nearest first, as a float64 search finds them.

    The lower index wins a tie. Inf or NaN is a ValueError; under `jit`, the queries that it touches get NaN and -1.
    """
    points = vectors("points", points)
    queries = vectors("queries", queries, points.shape[1])
    k = count("k", k, len(points))
    arrays, _, dtype = coordinates(points, queries)
    screens = screens_for(Products(scheme, backend), len(points), points.shape[1], k)
    with unchecked(np.float64):
        distances, indices, doubtful = _knn(*arrays, k, screens, dtype)
    return Neighbors(distances, indices, doubtful, configs_of(screens))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3, 4))
@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _knn(points: Array, queries: Array, k: int, screens: tuple[Screen, ...], dtype: Any) -> tuple[Array, Array, Array]:
    is_sound = jnp.isfinite(queries).all(1, keepdims=True) & jnp.isfinite(points).all()
    (points, queries), shift = scaled_points(points, queries)
    distances, indices, doubtful = nearest_points(points, queries, k, screens)
    distances = shifted(distances, -shift).astype(dtype)
    return jnp.where(is_sound, distances, jnp.nan), jnp.where(is_sound, indices, -1), doubtful


@jax.jit
def _change(primals: Any, tangents: Any, distances: Array, indices: Array) -> Array:
    def offsets(points: Array, queries: Array) -> Array:
        # Widened last, since JAX cannot transpose a float64 gather where the caller has x64 off.
        return in_holding_type(queries[:, None], np.float64) - in_holding_type(points[indices], np.float64)

    offset, moved = jax.jvp(offsets, primals, tangents)
    lengths = distances_between(jnp.where((offset == 0).all(-1, keepdims=True), 1, offset), jnp.zeros(()))
    directions = jnp.where(indices[..., None] < 0, jnp.nan, offset / lengths[..., None])
    change: Array = (directions * moved).sum(-1).astype(distances.dtype)
    return change


@_knn.defjvp
def _knn_jvp(k: int, screens: tuple[Screen, ...], dtype: Any, primals: Any, tangents: Any) -> Any:
    """The neighbours stay as they are, and a distance of zero has the derivative zero."""
    with unchecked(np.float64):
        distances, indices, doubtful = _knn(*primals, k, screens, dtype)
        change = _change(primals, tangents, distances, indices)
    return (distances, indices, doubtful), (change, *(np.zeros(x.shape, jax.float0) for x in (indices, doubtful)))
