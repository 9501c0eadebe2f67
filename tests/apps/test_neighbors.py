import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import random
from scipy.spatial.distance import cdist
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.neighbors import NearestNeighbors

from mixpert import Limbs, Residues
from mixpert.apps.neighbors import kmeans, knn, similarity

WINE = datasets.load_wine().data
NORMAL = random(0, WINE.shape, np.float64)
SIDES = np.where(np.arange(len(WINE)) % 2, 1, -1)[:, None]
SAME_SHAPE = {
    "wine": WINE,
    "far from the origin": NORMAL + 1e9,
    "two far groups": NORMAL + 1e4 * SIDES,
    "two very far groups": NORMAL + 1e12 * SIDES,
    "tiny": NORMAL * 1e-100,
    "one outlier": np.vstack([NORMAL[1:], NORMAL[0] * 1e40]),
    "ties": np.round(NORMAL / 3),
}


def assert_is_float64_search(found, points, queries, k):
    distances, indices = found
    exact = cdist(queries, points)
    np.testing.assert_array_equal(indices, np.argsort(exact, 1, kind="stable")[:, :k])
    np.testing.assert_allclose(distances, np.sort(exact, 1)[:, :k], rtol=8 * np.finfo(distances.dtype).eps)


def assert_same_clusters(points, init, **options):
    ours, theirs = kmeans(points, len(init), init=init, **options), KMeans(len(init), init=init, **options).fit(points)
    np.testing.assert_array_equal(ours.labels, theirs.labels_)
    np.testing.assert_allclose(ours.centers, theirs.cluster_centers_, rtol=1e-12, atol=1e-12)
    # Its `inertia_` is that of its centres before they are moved back from the data's mean, which rounds them.
    assert ours.inertia == pytest.approx(np.square(points - theirs.cluster_centers_[theirs.labels_]).sum(), rel=1e-9)
    assert ours.iterations == theirs.n_iter_
    assert ours.configs
    return ours


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", SAME_SHAPE)
def test_knn_is_a_float64_search(name):
    points = SAME_SHAPE[name]
    assert_is_float64_search(knn(points, points[1:41], 5), points, points[1:41], 5)


@pytest.mark.usefixtures("x64")
def test_only_doubtful_queries_go_further():
    found = {name: knn(points, points[1:41], 5) for name, points in SAME_SHAPE.items()}
    assert found["far from the origin"].configs[0].products <= 4
    assert found["far from the origin"].doubtful.tolist() == [0, 0]
    assert found["two far groups"].doubtful.tolist() == [40, 0]
    assert found["two very far groups"].doubtful.tolist() == [40, 40]
    assert pickle.loads(pickle.dumps(found["wine"])).configs == found["wine"].configs


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_knn_agrees_with_scikit_learn_on_digits():
    points = queries = datasets.load_digits().data
    distances, indices = knn(points, queries, 5)
    their_distances, their_indices = NearestNeighbors(algorithm="ball_tree").fit(points).kneighbors(queries, 6)
    np.testing.assert_allclose(distances, their_distances[:, :5], rtol=1e-14)
    has_no_tie = (np.diff(their_distances) > 0).all(1)
    assert has_no_tie.mean() > 0.8
    np.testing.assert_array_equal(np.asarray(indices)[has_no_tie], their_indices[has_no_tie, :5])


@pytest.mark.slow
def test_knn_over_several_tiles_under_jit_with_x64_off():
    points, queries = random(1, (7001, 3)) + 100, random(2, (1501, 3)) + 100
    queries[7] = np.nan
    distances, indices = map(np.asarray, jax.jit(knn, static_argnums=2)(points, queries, 4))
    assert np.isnan(distances[7]).all()
    assert (indices[7] == -1).all()
    assert_is_float64_search((distances[8:], indices[8:]), points, queries[8:], 4)


@pytest.mark.slow
def test_knn_memory_is_linear():
    n, features = 200_000, 16
    x = jax.ShapeDtypeStruct((n, features), jnp.float32)
    compiled = jax.jit(lambda x: knn(x, x, 5, scheme="native")).lower(x).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 100 * n * features


def test_k_may_be_all_the_points_and_distances_have_gradients():
    points, queries = random(3, (4, 2)), random(4, (3, 2))
    assert_is_float64_search(knn(points, queries, 4), points, queries, 4)
    ours = jax.jit(jax.grad(lambda q: knn(points, q, 4).distances.sum()))(queries)
    differences = queries[:, None] - points
    np.testing.assert_allclose(ours, (differences / cdist(queries, points)[..., None]).sum(1), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: knn(WINE, WINE, 179), "k <= n_samples"),
        (lambda: kmeans(WINE, 179), "k <= n_samples"),
        (lambda: knn(WINE, WINE, 0), "at least 1"),
        (lambda: knn(WINE, WINE[:, :3], 1), "3 features"),
        (lambda: knn(WINE, WINE[0], 1), "samples, features"),
        (lambda: knn(WINE * np.nan, WINE, 1), "Inf or NaN"),
        (lambda: kmeans(WINE, 3, init=WINE[:2]), "2 centres"),
        (lambda: kmeans(WINE, 3, tol=-1), "tol"),
    ],
)
@pytest.mark.usefixtures("x64")
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("name", ["wine", "far from the origin", "two far groups"])
@pytest.mark.parametrize("options", [{}, {"tol": 0.0}, {"max_iter": 2}])
@pytest.mark.slow
def test_kmeans_agrees_with_scikit_learn(name, options):
    result = assert_same_clusters(SAME_SHAPE[name], SAME_SHAPE[name][:4], **options)
    assert result.converged or "max_iter" in options


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_empty_clusters_are_handled_as_in_scikit_learn():
    assert_same_clusters(WINE, np.vstack([WINE[:3], WINE[0] + 1e5]))
    with pytest.warns(RuntimeWarning, match="Only 2 distinct clusters") as caught:
        result = kmeans(SIDES * np.ones_like(WINE), 4, init=NORMAL[:4])
    assert caught[0].filename == __file__
    assert result.inertia == 0


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_kmeans_agrees_with_scikit_learn_on_digits():
    digits = datasets.load_digits().data
    assert_same_clusters(digits, digits[:10])


@pytest.mark.slow
def test_kmeans_finds_separate_groups_from_its_own_start_under_jit():
    groups = np.arange(120) % 6
    points = random(5, (120, 4)) + 100 * random(6, (6, 4))[groups]
    cluster = jax.jit(lambda x: kmeans(x, 6, scheme="native"))
    assert len(set(zip(cluster(points).labels.tolist(), groups, strict=True))) == 6
    assert not cluster(points * np.nan).converged


@pytest.mark.slow
@pytest.mark.parametrize(
    ("low", "high", "config"),
    [(0, 3, Limbs(1)), (1000, 1200, Limbs(1)), (0, 255, Limbs(1)), (-300, 300, Residues(3)), (-6000, 6000, Limbs(2))],
)
def test_similarity_is_exact_in_the_fewest_products(low, high, config):
    a = np.random.default_rng(7).integers(low, high + 1, (9, 50))
    a[0], a[1] = low, high
    result = similarity(a, a[:5])
    assert result.config == config
    assert result.value.dtype == np.int32
    np.testing.assert_array_equal(result.value, a @ a[:5].T)


def test_similarity_under_jit_takes_its_range_from_the_type_or_from_bounds():
    a = np.random.default_rng(8).integers(-128, 128, (9, 50))
    np.testing.assert_array_equal(jax.jit(similarity)(a.astype(np.int8)).value, a @ a.T)
    assert not jax.jit(lambda x: similarity(x, bounds=(0, 255)))(a).exact
    with pytest.raises(TypeError, match="bounds="):
        jax.jit(similarity)(a)


@pytest.mark.parametrize(
    ("a", "message"),
    [([[0.5, 1]], "whole numbers"), ([[2**20, 1]], "jax_enable_x64"), (np.array([[2**32 + 1]]), "jax_enable_x64")],
)
def test_similarity_refuses_what_it_cannot_do_exactly(a, message):
    with pytest.raises(ValueError, match=message):
        similarity(a)
