"""With x64 off, an answer is in float32, and is that of the values that the caller passed."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import slow, sweep

from mixpert.apps.linalg import cho_solve, cholesky, lstsq, solve
from mixpert.apps.neighbors import kmeans, knn

pytestmark = pytest.mark.filterwarnings("error", "ignore:the matrix subclass")

GAP = 2.0**-34
CLOSE = np.array([[1, 1], [1, 1 + GAP]])  # singular in float32


def assert_float32(found, expected):
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, rtol=2.0**-23)


@pytest.fixture(params=["array", "list", "tuple", "matrix", "memmap", "longdouble"])
def contained(request, tmp_path):
    def mapped(x):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", x)
        return np.load(path, mmap_mode="r")

    return {
        "array": np.asarray,
        "list": np.ndarray.tolist,
        "tuple": lambda x: tuple(map(tuple, x.tolist())),
        "matrix": np.matrix,
        "memmap": mapped,
        "longdouble": np.longdouble,
    }[request.param]


def column(*values):
    return np.array(values)[:, None]


@slow
@sweep("solver", [solve, lstsq])
def test_a_system_that_float32_would_make_singular(solver, contained):
    result = solver(contained(CLOSE), contained(column(3, 3 + 2 * GAP)))
    assert_float32(result.value, [[1], [2]])
    assert result.error <= 16 * 2.0**-24


@slow
def test_such_a_cholesky_factor_and_its_use(contained):
    assert_float32(cholesky(contained(CLOSE)).value, [[1, 0], [1, GAP**0.5]])
    lower = np.array([[1, 0], [1 + GAP, 1]])
    assert_float32(cho_solve(contained(lower), contained(column(1.0, 1))).value, [[1], [-GAP]])


def test_neighbours_that_float32_would_merge(contained):
    distances, indices = knn(contained(1 + GAP * column(0, 4, 9)), contained(1 + GAP * column(7)), 2)
    assert indices.tolist() == [[2, 1]]
    assert_float32(distances, [[2 * GAP, 3 * GAP]])


@slow
@sweep("origin", [1e12, np.int32(2**30), 2**40, 2**62])
def test_clusters_that_float32_would_merge(origin):
    points = origin + column(0, 1, 10, 11).astype(type(origin))
    result = kmeans(points, 2, init=points[::2])
    assert result.labels.tolist() == [0, 0, 1, 1]
    assert_float32(result.inertia, 1)
    assert_float32(result.centers, [[float(origin)]] * 2)


@slow
@sweep("large", [2**24, 2**40, 2**62, 2**70])
def test_long_integers(large):
    assert_float32(solve([[1, 0], [1, 1]], [[large], [large + 1]]).value, [[float(large)], [1]])
    assert_float32(solve([[1, 0], [large + 1, 1]], [[1.0], [large]]).value, [[1], [-1]])
    assert knn([[large], [large + 1], [large + 5]], [[large + 2]], 2).distances.tolist() == [[1, 2]]


def test_points_that_float64_cannot_tell_apart_are_refused():
    with pytest.raises(ValueError, match=r"coarser units.*astype"):
        knn([[0], [2**62], [2**62 + 1]], [[2**62 + 1]], 1)


@slow
def test_under_jit_an_array_that_is_closed_over_and_traced_integers_keep_their_digits():
    assert_float32(jax.jit(lambda b: solve(CLOSE, b).value)(jnp.array([1.0, 2])), [1 - 1 / GAP, 1 / GAP])
    integers = jnp.array([2**30, 2**30 + 1])
    assert_float32(jax.jit(solve)(jnp.array([[1.0, 0], [1, 1]]), integers).value, [2**30, 1])


@slow
@sweep(
    ("function", "expected"),
    [
        (lambda b: solve(CLOSE, b, scheme="native").value[1], [-1 / GAP, 1 / GAP]),
        (lambda b: lstsq(CLOSE, b).value[1], [-1 / GAP, 1 / GAP]),
        (lambda b: cho_solve([[1, 0], [1 + GAP, 1]], b).value[1], [-1, 1]),
        (lambda d: solve(jnp.diag(d), [1, 1 + GAP], scheme="native").value[1], [0, -1]),
        (lambda d: lstsq(d[:, None], [1, 3 + GAP], scheme="native").value[0], [-1.5, -0.5]),
        (lambda d: cho_solve(jnp.diag(d), [1, 1 + GAP]).value[1], [0, -2]),
        (lambda d: cho_solve(jnp.diag(jnp.tile(d, 20)), np.eye(40) / 3).value[0, 0] * 3, [-2, 0]),
        (lambda p: knn(p[None], [[1, 1 + GAP]], 1).distances[0, 0], [0, -1]),
        (lambda b: knn([[1, 1 + GAP], [5, 5]], b[None], 1).distances[0, 0], [0, -1]),
    ],
)
def test_gradients_beside_float64_input(function, expected):
    for gradient in (jax.grad(function), jax.grad(jax.jit(function))):
        assert_float32(gradient(jnp.ones(2)), expected)


@slow
@sweep("solver", [cho_solve, solve, lstsq])
def test_only_the_answer_must_be_in_float32s_range(solver):
    a = np.eye(2) * (1e100 if solver is cho_solve else 1e200)
    assert_float32(solver(a, column(1e200, 3e200)).value, [[1], [3]])
    for size, cause in ((1e250, "overflows float32"), (1e150, "underflows float32")):
        with pytest.raises(np.linalg.LinAlgError, match=cause):
            solver(a, column(size, size))


@slow
@sweep(("size", "cause"), [(1e100, "overflows float32"), (1e-100, "underflows float32")])
def test_a_factor_out_of_float32s_range_is_named(size, cause):
    with pytest.raises(np.linalg.LinAlgError, match=cause):
        cholesky(np.diag([1, size]))


@slow
def test_subnormal_points_are_told_apart():
    points = jnp.asarray(np.float32([[0], [1e-40], [3e-40]]))
    for search in (knn, jax.jit(knn, static_argnums=2)):
        assert search(points, points, 1).indices.tolist() == [[0], [1], [2]]
    assert kmeans(points, 3, init=points).labels.tolist() == [0, 1, 2]
