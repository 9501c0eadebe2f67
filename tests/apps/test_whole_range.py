"""The applications at every exponent, judged in exact arithmetic on the input as it was given."""

import functools
import math
import warnings
from fractions import Fraction

import jax
import numpy as np
import pytest
import scipy.sparse
from checks import exhaustive_case, slow, x64_for
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental.sparse import BCOO

from mixpert._arithmetic import scaling
from mixpert.apps.linalg import Status, cho_solve, cholesky, lstsq, solve
from mixpert.apps.neighbors import kmeans, knn, similarity

TYPES = [np.float32, exhaustive_case(np.float64)]
F32 = np.float32


def exact(x):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(x, np.float64))


@st.composite
def in_any_units(draw, dtype, *shapes):
    """Each array has a scale, and its rows, columns and entries may have their own. Subnormal numbers occur."""
    rng, info = np.random.default_rng(draw(st.integers(0, 2**32))), np.finfo(dtype)

    def array(shape):
        spreads = (draw(st.sampled_from([0, 0, 10, info.maxexp])) for _ in range(3))
        sizes = (shape[0], 1), (1, shape[1]), shape
        powers = sum(rng.integers(-x, x + 1, size) for x, size in zip(spreads, sizes, strict=True))
        powers = np.clip(powers + rng.integers(info.minexp, info.maxexp), info.minexp - 12, info.maxexp)
        values = rng.uniform(0.1, 0.99, shape) * rng.choice([-1, 1, 1, 1, 1, 1, 1, 0], shape)
        return np.ldexp(values, powers).astype(dtype)

    return [array(shape) for shape in shapes]


def search(dtype, shapes, check):
    """`check` returns whether there was an answer to judge, which must often be so."""
    judged = []

    @settings(max_examples=150)
    @given(in_any_units(dtype, *shapes))
    def run(arrays):
        with x64_for(dtype), warnings.catch_warnings(action="ignore"):
            judged.append(check(*arrays))

    run()
    assert np.mean(judged) > 0.25


@pytest.mark.parametrize("dtype", TYPES)
def test_shifts_are_exact(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    x = np.ldexp(rng.uniform(-1, 1, 5000), rng.integers(info.minexp - info.nmant, info.maxexp, 5000)).astype(dtype)
    x[:4], shift = (0, np.inf, np.nan, info.max), rng.integers(-2 * info.maxexp, 2 * info.maxexp, 5000, np.int32)
    with np.errstate(over="ignore"):
        expected = np.ldexp(x, shift)
    with x64_for(dtype):
        found = np.asarray(jax.jit(scaling.shifted)(x, shift))
    np.testing.assert_array_equal(found, np.where(abs(expected) < info.smallest_normal, 0, expected))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.slow
def test_solves_error_holds_for_the_given_system(dtype):
    def check(a, b):
        result = compiled(a, b)
        if result.status <= Status.STALLED:
            a, b, x = exact(a), exact(b), exact(result.value)
            unit = abs(a).sum(1, keepdims=True) * abs(x).max(0) + abs(b)
            assert (abs(b - a @ x) <= Fraction(float(result.error)) * unit).all()
        return bool(result.converged)

    compiled = jax.jit(solve)
    search(dtype, [(2, 2), (2, 1)], check)


@slow
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(3, 2), exhaustive_case((2, 3))])
def test_lstsq_meets_the_normal_equations_of_the_given_problem(dtype, shape):
    def check(a, b):
        result = compiled(a, b)
        if result.converged:
            a, b, x = exact(a), exact(b), exact(result.value)
            if shape[0] > shape[1]:
                sizes = abs(a).max(0)
                a, x = a / sizes, x * sizes[:, None]
            else:
                sizes = abs(a).max(1, keepdims=True)
                a, b = a / sizes, b / sizes
            residual = a.T @ (b - a @ x) if shape[0] > shape[1] else b - a @ x
            assert abs(residual).max() <= Fraction(100 * float(np.finfo(dtype).eps)) * (abs(x).max() + abs(b).max())
        return bool(result.converged)

    compiled = jax.jit(lstsq)
    search(dtype, [shape, (shape[0], 1)], check)


@slow
@pytest.mark.parametrize("dtype", TYPES)
def test_cho_solve_is_backward_stable_for_the_given_factor(dtype):
    def check(lower, b):
        np.fill_diagonal(lower, np.where(lower.diagonal() == 0, abs(lower).max(), lower.diagonal()))
        result = compiled(lower, b)
        if result.converged:
            lower, b, x = exact(np.tril(lower)), exact(b), exact(result.value)
            sizes = abs(lower).max(1, keepdims=True)
            residual, unit = (b - lower @ (lower.T @ x)) / sizes, abs(x * sizes).max() + abs(b / sizes).max()
            assert abs(residual).max() <= Fraction(20 * float(np.finfo(dtype).eps)) * unit
        return bool(result.converged)

    compiled = jax.jit(cho_solve)
    search(dtype, [(2, 2), (2, 1)], check)


@slow
@pytest.mark.parametrize("dtype", TYPES)
def test_choleskys_error_holds_for_the_given_matrix(dtype):
    def check(diagonal):
        roots = np.sqrt(abs(np.float64(diagonal)))
        a = (roots * np.array([[1, 0.4, -0.3], [0.4, 1, 0.1], [-0.3, 0.1, 1]]) * roots.T).astype(dtype)
        a = np.tril(a) + np.tril(a, -1).T
        result = compiled(a)
        if result.converged:
            a, factor = exact(a), exact(result.value)
            unit = a.diagonal() * a.diagonal()[:, None]
            assert ((a - factor @ factor.T) ** 2 <= Fraction(float(result.error)) ** 2 * unit).all()
        return bool(result.converged)

    compiled = jax.jit(cholesky)
    search(dtype, [(3, 1)], check)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 1e20), exhaustive_case(np.float64, 1e160)])
@slow
def test_a_right_side_that_scaling_by_rows_would_flush(dtype, size):
    with x64_for(dtype):
        result = solve(dtype([[size, 1], [size, -1]]), dtype([[1 / size], [-1 / size]]))
    assert result.converged
    np.testing.assert_array_equal(result.value, dtype([[0], [1 / size]]))


@pytest.mark.parametrize("size", [1e-30, 1e10])
def test_cho_solve_of_such_a_right_side_and_of_one_that_it_would_overflow(size):
    result = cho_solve(F32([[1e10, 0], [1e10, 1e-10]]), F32([0, size]))
    np.testing.assert_allclose(result.value, [-1e20 * size, 1e20 * size], rtol=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: solve(F32([[1e20, 0], [0, 1e20]]), F32([[1e-30], [1e-30]])), marks=slow),
        lambda: cho_solve(F32([[1e10, 0], [0, 1e10]]), F32([1e-30, 1e-30])),
        exhaustive_case(lambda: lstsq(F32([[1e20], [1e20]]), F32([1e-30, 1e-30]))),
    ],
)
def test_an_answer_that_underflows_is_named(call):
    with pytest.raises(np.linalg.LinAlgError, match="underflows float32"):
        call()


@slow
@pytest.mark.parametrize(
    ("solver", "a"),
    [
        (solve, [[2, 1], [1, 3]]),
        exhaustive_case(lstsq, [[2, 1], [1, 3], [1, -1]]),
        exhaustive_case(lstsq, [[2, 1, 1], [1, 3, -1]]),
        (cho_solve, [[2, 0], [1, 3]]),
    ],
)
def test_derivatives_do_not_depend_on_the_size_of_the_right_side(solver, a):
    @jax.jit
    def derivatives(a, b, tangent, cotangent):
        def answer(b):
            return solver(a, b, scheme="native").value

        return jax.jvp(answer, (b,), (tangent,))[1], jax.vjp(answer, b)[1](cotangent)[0]

    for size, b_size, change in [
        (1, 1e-25, 1e-25),
        (1, 3e-37, 1),
        (1, 1e30, 1e20),
        (1e8, 1e-10, 1e25),
        (1e-8, 1, 1e-36),
    ]:
        given = F32(a) * F32(size)
        inverse = np.linalg.pinv(np.float64(given) @ np.float64(given).T if solver is cho_solve else np.float64(given))
        tangent, cotangent = (F32(change * np.arange(1, n + 1)) for n in given.shape)
        forward, reverse = derivatives(given, np.full(len(a), b_size, F32), tangent, cotangent)
        np.testing.assert_allclose(forward, inverse @ tangent, atol=1e-5 * abs(inverse @ tangent).max())
        np.testing.assert_allclose(reverse, cotangent @ inverse, atol=1e-5 * abs(cotangent @ inverse).max())


@slow
def test_a_tangent_that_scaling_by_rows_would_flush():
    a, b = F32([[1e20, 1], [1e20, -1]]), F32([1e-20, -1e-20])
    np.testing.assert_array_equal(jax.jvp(lambda b: solve(a, b, scheme="native").value, (b,), (b,))[1], F32([0, 1e-20]))


@slow
@pytest.mark.usefixtures("x64")
def test_tangents_of_kmeans_may_be_far_larger_than_the_points():
    points = column(0, 1, 10, 11) * 1e-30
    result = functools.partial(kmeans, k=2, init=points[::2])
    change = jax.jvp(result, (points,), (column(1, 2, 3, 5),))[1]
    np.testing.assert_allclose(change.centers, column(1.5, 4), rtol=1e-15)
    np.testing.assert_allclose(change.inertia, 3e-30, rtol=1e-14)


def squared_distances(queries, points):
    return ((exact(queries)[:, None] - exact(points)) ** 2).sum(-1)


def without_subnormals(x):
    """Or differences near them, which come back as zero."""
    return np.where(abs(x) < np.finfo(x.dtype).smallest_normal * 2.0**100, 0, x).astype(x.dtype)


@slow
@pytest.mark.parametrize("dtype", TYPES)
def test_knn_finds_the_nearest_at_any_exponent(dtype):
    def check(points):
        points = without_subnormals(points) if dtype == np.float64 else np.where(abs(points) < 1e-30, 0, points)
        distances, indices = map(np.asarray, knn(points, points, 3))
        squares = squared_distances(points, points)
        found, least = np.take_along_axis(squares, indices, 1), np.sort(squares, 1)[:, :3]
        assert (abs(found - least) <= least / 2**48).all()
        is_finite = np.isfinite(distances)
        assert (abs(exact(distances[is_finite]) ** 2 - least[is_finite]) <= least[is_finite] / 2**21).all()
        assert (least[~is_finite] > Fraction(float(np.finfo(dtype).max)) ** 2 * Fraction(99, 100)).all()
        return True

    search(dtype, [(8, 2)], check)


@slow
@pytest.mark.parametrize("dtype", TYPES)
def test_kmeans_labels_and_inertia_are_those_of_its_centres_at_any_exponent(dtype):
    def check(points):
        points = without_subnormals(points) if dtype == np.float64 else np.where(abs(points) < 1e-30, 0, points)
        result, info = kmeans(points, 3, tol=0.0), np.finfo(dtype)
        assert result.converged
        assert np.isfinite(result.centers).all()
        labels, squares = np.asarray(result.labels), squared_distances(points, result.centers)
        own, eps = squares[np.arange(len(points)), labels], Fraction(float(info.eps))
        # The centres were rounded after the labels were given.
        slack = 64 * eps * own + 64 * eps * (exact(result.centers)[labels] ** 2).sum(1)
        assert (own <= squares.min(1) + slack).all()
        if math.isfinite(result.inertia):
            error = abs(Fraction(float(result.inertia)) - own.sum())
            assert error <= (8 * eps * own.sum() if dtype == np.float64 else slack.sum()) + 20 * exact(info.tiny)
        else:
            assert own.sum() + slack.sum() > float(info.max)
        return True

    search(dtype, [(6, 1)], check)


def column(*values):
    return np.array(values, np.float64)[:, None]


@slow
@pytest.mark.usefixtures("x64")
def test_kmeans_at_the_top_of_the_range():
    points = column(1, 1.1, 1.4, 1.5, 1.7, 1.7) * 1e308
    result = kmeans(points, 3, init=points[::2])
    np.testing.assert_allclose(result.centers, column(1.05, 1.45, 1.7) * 1e308, rtol=1e-15)
    points = column(1, 1, 2, 2, 6, 6) * 2.0**520
    assert kmeans(points, 3, init=points[::2]).inertia == 0


@slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("far", [1e20, 1e300])
def test_far_points_do_not_merge_the_near_ones(far):
    result = kmeans(column(0, 1, 10, 11, far, far), 3, init=column(0, 10, far))
    assert (result.labels.tolist(), result.inertia) == ([0, 0, 1, 1, 2, 2], 1)


@slow
@pytest.mark.usefixtures("x64")
def test_far_points_do_not_blind_the_start_to_the_near_ones():
    assert [kmeans(column(0, 1, 100, 101, 1e20, 1e20), 3, seed=seed).inertia for seed in range(4)] == [1] * 4


@slow
@pytest.mark.usefixtures("x64")
def test_the_lower_centre_wins_a_tie():
    result = kmeans(column(0, -4, -2, 0, -1), 2, init=column(0, -4), max_iter=1)
    np.testing.assert_array_equal(result.centers, column(-0.75, -4))


@pytest.mark.parametrize(
    "a", [[[16777217.0]], [[1.00000001]], [np.array([2**32 + 5])], ((2**32 + 5,),), F32([[1e-40]])]
)
def test_similarity_refuses_in_a_list_what_it_refuses_in_an_array(a):
    with pytest.raises(ValueError, match="whole numbers"):
        similarity(a, [[1]])


@pytest.mark.usefixtures("x64")
def test_similarity_refuses_an_integer_that_a_float_beside_it_would_round():
    with pytest.raises(ValueError, match="integer array"):
        similarity([[2**53 + 1], [1.0]], [[1]])


APPS = {
    "solve": lambda x: solve(x, F32([1, 1])),
    "lstsq": lambda x: lstsq(x, F32([1, 1])),
    "cholesky": cholesky,
    "cho_solve": lambda x: cho_solve(x, F32([1, 1])),
    "knn": lambda x: knn(x, F32([[1, 1]]), 1),
    "kmeans": functools.partial(kmeans, k=1),
}


@pytest.mark.parametrize("app", [*APPS.values(), similarity], ids=[*APPS, "similarity"])
def test_sparse_input_is_refused_with_the_remedy(app):
    for sparse in (scipy.sparse.eye_array(2), BCOO((np.ones(1), np.zeros((1, 2), int)), shape=(2, 2))):
        with pytest.raises(TypeError, match=r"sparse.*todense"):
            app(sparse)


@pytest.mark.parametrize("app", [*APPS.values(), similarity], ids=[*APPS, "similarity"])
def test_a_mask_is_not_dropped(app):
    masked = np.ma.masked_equal(F32([[2, 0], [-999, 2]]), -999)
    for x in (masked, list(masked)):
        with pytest.raises(TypeError, match=r"mask.*filled"):
            app(x)


@slow
def test_what_jax_converts_is_taken_and_stays_on_its_device():
    class Wrapped:
        def __jax_array__(self):
            return jax.numpy.eye(2)

    assert cho_solve(Wrapped(), [1, 2]).value.tolist() == [1, 2]
    device = jax.devices()[1]
    assert cho_solve(jax.device_put(np.eye(2, dtype=np.int32), device), [1, 2]).value.devices() == {device}
    with pytest.raises(TypeError, match="not a valid JAX array type"):
        solve([["text"]], [1])
