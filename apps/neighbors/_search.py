"""The k nearest points in float64, at the cost of a cheap product. Everything here is traced with x64 on.

A screen gives a proven lower bound on every squared distance. The 2k least are recomputed in float64, and a query is
settled if the next bound is past its k-th distance. The others go to a finer screen, and then to a direct search.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mixpert._arithmetic.floats import unit_roundoff
from mixpert._arithmetic.scaling import exponents, line_scales, shifted, top_exponents, unit_scale
from mixpert._linalg.products import BoundedProduct, Config, Products, full_precision

from .._input import in_holding_type

# The fine screen separates points whose distance is a millionth of the data's spread.
_FINE_BOUND = 2.0**-44
# Doubtful queries are searched again in groups of this share of a tile.
_GROUPS = 16
# Differences of coordinates may take this many times the room of a tile of distances.
_COORDINATES_PER_ENTRY = 4
# Beside the data's largest value, which a screen brings near 1, this covers everything that float32 flushes to zero.
_UNDERFLOW = 2.0**-100
# The exponent of the largest coordinate. Sums of 2**40 differences stay finite, and the small ones have the most room.
_TOP = 980


class Screen(NamedTuple):
    dtype: type[np.floating[Any]]
    product: BoundedProduct


class Found(NamedTuple):
    distances: Array  # (queries, k), ascending
    indices: Array
    is_settled: Array


def screens_for(products: Products, points: int, features: int, k: int) -> tuple[Screen, ...]:
    """The cheap one resolves the gap from the k-th to the 2k-th squared distance that evenly spread points have."""
    if points <= 2 * k:
        return ()
    gap = (2 * k / points) ** (2 / features) - (k / points) ** (2 / features)
    cheap = max(gap / 32, full_precision(np.float32))
    kinds = ((np.float32, cheap), (np.float64, _FINE_BOUND))
    return tuple(Screen(dtype, products.within(bound, features, dtype)) for dtype, bound in kinds)


def configs_of(screens: tuple[Screen, ...]) -> tuple[Config, ...]:
    return tuple(screen.product.config for screen in screens if screen.product.config)


def scaled_points(*arrays: Array) -> tuple[list[Array], Array]:
    """The arrays as `nearest_points` takes them: finite, in float64 and times `2**shift`. Then that shift."""
    if (platform := jax.default_backend()) not in ("cpu", "gpu"):
        raise ValueError(
            f"The search needs IEEE float64 arithmetic, which the platform {platform!r} is not known to have. "
            "Run it on a GPU, or with JAX_PLATFORMS=cpu."
        )
    wide = [in_holding_type(jnp.where(jnp.isfinite(x), x, 0), jnp.float64) for x in arrays]
    shift = _TOP - top_exponents(jnp.stack([exponents(x).max() for x in wide]), 0)[0]
    return [shifted(x, shift) for x in wide], shift


def distances_between(queries: Array, points: Array) -> Array:
    """Along the last axis, from differences, which lose nothing far from the origin.

    Each pair is scaled on its own, since no one scale keeps the squares of all distances in range.
    """
    scales = line_scales(queries - points, -1)
    return jnp.sqrt(jnp.square((queries - points) * scales).sum(-1)) / scales[..., 0]


def _tile_entries() -> int:
    """A tile of distances stays near a CPU's cache, and fills a GPU."""
    return 1 << (21 if jax.default_backend() == "cpu" else 27)


def _split(x: Array, most: int) -> Array:
    """Into equal tiles of at most `most` rows, with zeros after the end."""
    tiles = -(-len(x) // max(most, 1))
    rows = -(-len(x) // tiles)
    return jnp.pad(x, [(0, tiles * rows - len(x))] + [(0, 0)] * (x.ndim - 1)).reshape(tiles, rows, *x.shape[1:])


def _least(count: int, score: Callable[[Array], Array], points: Array, width: int) -> tuple[Array, Array]:
    """The `count` least of each query's scores, and their indices. The lower index wins a tie."""
    tiles = _split(points, max(width, 2 * count))
    rows = tiles.shape[1]

    def least_of(tile: Array, first: Array) -> tuple[Array, Array]:
        is_point = first + jnp.arange(rows, dtype=jnp.int32) < len(points)
        negated, places = lax.top_k(jnp.where(is_point, -score(tile), -jnp.inf), count)
        return -negated, first + places

    def merge(best: tuple[Array, Array], tile: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        scores, indices = (jnp.concatenate(pair, 1) for pair in zip(best, least_of(*tile), strict=True))
        negated, places = lax.top_k(-scores, count)
        return (-negated, jnp.take_along_axis(indices, places, 1)), None

    if len(tiles) == 1:
        return least_of(tiles[0], jnp.int32(0))
    shape, _ = jax.eval_shape(least_of, tiles[0], jnp.int32(0))
    start = jnp.full(shape.shape, jnp.inf, shape.dtype), jnp.zeros(shape.shape, jnp.int32)
    return lax.scan(merge, start, (tiles, jnp.arange(len(tiles), dtype=jnp.int32) * rows))[0]


def _screened(screen: Screen, points: Array, centre: Array, scale: Array, k: int, width: int, queries: Array) -> Found:
    """About the `centre`, a squared distance is `|q|^2 + |p|^2 - 2 q.p`, and `2 |q| |p| <= |q|^2 + |p|^2`."""
    features, u = points.shape[1], unit_roundoff(screen.dtype)
    product_error = screen.product.bound if screen.product.config else 2 * features * u
    # 16 roundoffs cover the centring, the casts and the sum below. The float64 sums get their own.
    kept = 1 - product_error - 16 * u - 4 * features * unit_roundoff(np.float64)

    def centred(x: Array) -> tuple[Array, Array]:
        x = (x - centre) * scale
        return x.astype(screen.dtype), (kept * jnp.square(x).sum(-1)).astype(screen.dtype)

    def lower_bounds(tile: Array) -> Array:
        (q, q_squares), (p, p_squares) = centred(queries), centred(tile)
        return (q_squares[:, None] + p_squares - 2 * screen.product(q, p.T)).astype(jnp.float32)

    bounds, candidates = _least(2 * k + 1, lower_bounds, points, width)
    distances = distances_between(queries[:, None], points[candidates[:, :-1]])
    distances, indices = lax.sort((distances, candidates[:, :-1]), num_keys=2)
    unseen = bounds[:, -1].astype(jnp.float64) * (1 - 2 * unit_roundoff(np.float32)) - _UNDERFLOW
    return Found(distances[:, :k], indices[:, :k], jnp.square(distances[:, k - 1] * scale) < unseen)


def _direct(points: Array, k: int, queries: Array) -> Found:
    width = _COORDINATES_PER_ENTRY * _tile_entries() // queries.size
    distances, indices = _least(k, functools.partial(distances_between, queries[:, None]), points, width)
    return Found(distances, indices, jnp.ones(len(queries), bool))


def _settle(found: Found, queries: Array, search: Callable[[Array], Found], group: int) -> Found:
    """Search again for the unsettled queries, at a cost in proportion to their number."""
    n = len(queries)
    # They come first. The others get an index out of range, and are dropped.
    # jnp.nonzero would do, but JAX 0.12 expands it later, under the caller's x64 setting.
    order = jnp.pad(lax.sort(jnp.where(found.is_settled, n, jnp.arange(n))), (0, group), constant_values=n)

    def step(index: Array, found: Found) -> Found:
        chosen = lax.dynamic_slice_in_dim(order, index * group, group)
        again = search(queries.at[chosen].get(mode="clip"))
        return Found(*(old.at[chosen].set(new, mode="drop") for old, new in zip(found, again, strict=True)))

    settled: Found = lax.fori_loop(0, -(-(~found.is_settled).sum() // group), step, found)
    return settled


def nearest_points(points: Array, queries: Array, k: int, screens: tuple[Screen, ...]) -> tuple[Array, Array, Array]:
    """Distances, indices, and how many queries each screen left in doubt. The arrays come from `scaled_points`."""
    entries, features = _tile_entries(), points.shape[1]
    width = min(len(points), 2 * int(entries**0.5))
    # A tile of queries holds its distances to a tile of points, and its candidates' coordinates.
    tiles = _split(queries, min(entries // width, _COORDINATES_PER_ENTRY * entries // (k * features)))
    scale = unit_scale(jnp.maximum(jnp.abs(points).max(), jnp.abs(queries).max()))
    searches = [functools.partial(_screened, screen, points, points.mean(0), scale, k, width) for screen in screens]
    searches.append(functools.partial(_direct, points, k))

    found = Found(*(x.reshape(-1, *x.shape[2:])[: len(queries)] for x in lax.map(searches[0], tiles)))
    doubtful = []
    for search in searches[1:]:
        doubtful.append((~found.is_settled).sum(dtype=jnp.int32))
        found = _settle(found, queries, search, -(-tiles.shape[1] // _GROUPS))
    return found.distances, found.indices, jnp.array(doubtful, jnp.int32)
