"""Input on which a plausible answer can be wrong in every digit, against mpmath and rational arithmetic."""

from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.linalg
from checks import exhaustive_case, slow

from mixpert import wide
from mixpert.apps import linalg
from mixpert.apps.linalg import Status
from scripts.search_solvers import Finding, Precision, exact, search

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("error")]

U = 2.0**-53


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workprec(1200):
        yield


def eager_and_compiled(function):
    return function, jax.jit(function)


def in_words(a, words):
    return a if words == 1 else wide.asarray(a, words=words)


def rotated_triangle(b):
    q = scipy.linalg.hadamard(4) / 2
    return q @ (np.diag([1.0, 0, -1, 2]) + b * np.triu(np.ones((4, 4)), 1)) @ q


def its_own_cube(b):
    return np.pad([[1 - b, b, 0], [1 - b, 0, b], [1 - b, 1, b - 1]], (0, 1))


def true_exponential(a):
    return np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist())


def relative_error(found, true):
    return mpmath.norm(list((exact(found) - true).ravel())) / mpmath.norm(list(true.ravel()))


@slow
@pytest.mark.parametrize("words", [1, 2, exhaustive_case(3), 4])
def test_an_exponential_far_from_normal_keeps_its_digits(words):
    cases = [(a, true_exponential(a)) for a in map(rotated_triangle, (1e2, 1e5, 1e7, 1e8))]
    for a in map(its_own_cube, (1e4, 1e8, 1e12)):
        own = exact(a)
        cases.append((a, np.eye(4) + own * mpmath.sinh(1) + own @ own * (mpmath.cosh(1) - 1)))
    assert float(cases[2][1][0, 0]) == pytest.approx(7.78e19, rel=1e-3)
    for function in eager_and_compiled(linalg.expm):
        for a, true in cases:
            result = function(in_words(a, words))
            assert result.converged
            assert relative_error(result.value, true) <= float(result.error) <= 4 * U**words


@slow
def test_in_a_stack_each_exponential_takes_the_words_that_it_needs():
    stack = np.float32([rotated_triangle(b) for b in (0, 1e3, 1e6)])
    with jax.enable_x64(False):
        result = jax.jit(jax.vmap(linalg.expm))(stack)
    assert result.converged.all()
    assert result.attempts[0] == 1 < result.attempts[2]
    for a, value, error in zip(stack, result.value, result.error.tolist(), strict=True):
        assert relative_error(value, true_exponential(a)) <= error <= 4 * 2.0**-24


@slow
def test_an_exponential_is_said_to_overflow_only_if_it_does():
    hump = 1e130 * np.eye(4, k=1) - 1000 * np.eye(4)  # whose exponential is under 1e-45
    with pytest.raises(np.linalg.LinAlgError, match="far from normal"):
        linalg.expm(hump)
    for corner in ([[710, 0], [0, 0]], [[700, 1e20], [0, 0]], [[1e30, 1], [0, 0]]):
        with pytest.raises(np.linalg.LinAlgError, match="overflows"):
            linalg.expm(np.pad(corner, (0, 2)))
    assert float(linalg.expm(709 * np.eye(4)).value[0, 0]) == float(mpmath.exp(709))


@slow
@pytest.mark.parametrize("words", [1, 2])
def test_an_exponentials_error_counts_what_underflows_on_the_way(words):
    pair = np.pad([[0, 1e300], [1e-310, 0]], (0, 2))
    for a in (pair, *(np.roll(np.diag([s, s, 1 / s, 1 / s]), 1, 1) for s in (1e100, 1e140, 1e150, 1e152))):
        result = jax.jit(linalg.expm)(in_words(a, words))
        assert relative_error(result.value, true_exponential(a)) <= float(result.error)


@slow
def test_an_exponentials_derivative_is_right_or_nan():
    change = np.cos(np.arange(16.0) ** 2).reshape(4, 4)
    derivative = jax.jit(lambda a: jax.jvp(lambda a: linalg.expm(a).value, (a,), (change,))[1])
    for b in 10.0 ** np.arange(9):
        a = rotated_triangle(b)
        found, true = derivative(a), true_exponential(np.block([[a, change], [0 * a, a]]))[:4, 4:]
        assert (b > 100 and np.isnan(found).all()) or relative_error(found, true) <= 1e-7


@slow
@pytest.mark.parametrize(
    ("solver", "dtype"),
    [(linalg.solve, np.float64), (linalg.lstsq, np.float64), exhaustive_case(linalg.solve, np.complex64)],
)
def test_the_unknown_of_a_tiny_column_is_right(solver, dtype):
    for function in eager_and_compiled(solver):
        for s in (1e-12, 1e-20, 1e-35):
            result = function(dtype([[3 * s, -1, -7], [-2 * s, -8, -2], [0, -6, 0]]), dtype([4.5, 9, 6]))
            assert result.converged
            error = abs(np.asarray(result.value) - [0, -1, -0.5]).max()
            assert error <= result.forward_error <= 2 * np.finfo(dtype).eps


@slow
@pytest.mark.parametrize(("solver", "rows"), [(linalg.solve, 3), (linalg.lstsq, 5)])
def test_scaled_columns_with_zeros_in_the_answer(solver, rows):
    rng, compiled = np.random.default_rng(0), jax.jit(solver)
    for _ in range(200):
        a, x = rng.integers(1, 1000, (rows, 3)) * 1.0, np.array([0, *rng.integers(1, 10, 2)])
        b, units = a @ x, np.array([2 ** rng.uniform(-60, -30), *(3.0 * 2.0 ** rng.integers(0, 31, 2))])
        result, true = compiled(a * units, b), exact(x * 1.0) / exact(units)
        assert result.converged
        assert abs(exact(result.value) - true).max() / true.max() <= float(result.forward_error) <= 16 * U


@slow
def test_an_unknown_too_small_to_resolve_is_not_converged():
    a, b = np.array([[3e-200, -3, -21], [-2e-200, -24, -6], [0, -18, 0]]), np.array([4.5, 9, 6])
    with pytest.warns(RuntimeWarning, match="not reached.*forward_error") as caught:
        result = linalg.solve(a, b)
    assert caught[0].filename == __file__
    assert result.status == jax.jit(linalg.solve)(a, b).status == Status.STALLED
    assert result.forward_error > 16 * U


@slow
def test_a_fit_to_what_is_orthogonal_to_its_columns_is_zero():
    a, b = np.array([[1.0, 3, 0], [1, 5, 7], [1, 7, 0], [1, 9, 7], [0, 0, 0]]), np.array([1.0, -1, -1, 1, 0.3])
    result = jax.jit(linalg.lstsq)(a, b)
    assert result.converged
    assert result.value.tolist() == [0, 0, 0]


def as_fractions(x):
    return np.vectorize(Fraction, otypes=[object])(np.asarray(x).astype(np.float64))


@slow
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.complex64, exhaustive_case(jnp.bfloat16)])
def test_subnormal_entries_count_in_eigenvalues(dtype):
    given = np.array([[2e-38, 1e-38], [1e-38, 2e-38]]).astype(dtype)
    diagonal, beside = as_fractions(given[0].real)
    with jax.enable_x64(False):
        for function in eager_and_compiled(linalg.eigh):
            result = function(jnp.asarray(given))
            assert result.converged
            errors = abs(as_fractions(result.value[0]) - [diagonal - beside, diagonal + beside])
            assert errors.max() / (diagonal + beside) <= float(result.error) <= 2.0**-23


@slow
def test_subnormal_low_words_count():
    with jax.enable_x64(False):
        a = wide.asarray([["1e-31", 0], [0, "3e-31"]], dtype="float32")
        true = a.to_fractions().diagonal()
        for function in eager_and_compiled(linalg.eigh):
            assert function(a).value[0].to_fractions().tolist() == true.tolist()
        x = linalg.solve(a, np.float32([1, 1])).value.to_fractions()
    assert abs(x * true - 1).max() <= 2.0**-47


@slow
@pytest.mark.parametrize(
    ("name", "read", "expected"),
    [
        ("slogdet", lambda value: value[1], lambda x: 2 * np.log(x)),
        exhaustive_case("svd", lambda value: value[1][0], lambda x: x),
        exhaustive_case("cholesky", lambda value: value[0, 0], np.sqrt),
    ],
)
def test_a_matrix_of_subnormal_entries_is_not_zero(name, read, expected):
    a = np.eye(2, dtype=np.float32) * np.float32(1e-39)
    with jax.enable_x64(False):
        value = jax.tree.map(np.asarray, getattr(linalg, name)(jnp.asarray(a)).value)
    assert float(read(value)) == pytest.approx(expected(float(a[0, 0])), rel=2.0**-23, abs=0)


@slow
def test_the_bound_on_eigenvalues_counts_asymmetry():
    a = wide.asarray([[1, 1e-17], [-1e-17, 1]])
    with pytest.warns(RuntimeWarning, match=r"asymmetric, pass \(a \+ a.conj\(\).T\) / 2"):
        eager = linalg.eigh(a)
    for result in (eager, jax.jit(linalg.eigh)(a)):
        assert result.status == Status.STALLED
        assert abs(exact(result.value[0]) - [1 - 1e-17j, 1 + 1e-17j]).max() <= float(result.error) <= 2e-17
    assert linalg.eigh(wide.asarray([[1, 1e-33], [-1e-33, 1]])).converged
    assert linalg.eigh((a + a.conj().T) / 2).error <= 1e-30


@slow
def test_the_asymmetry_of_one_rounded_product_is_converged():
    q = np.linalg.qr(np.random.default_rng(0).standard_normal((200, 200)))[0]
    a = (q * np.linspace(-1, 1, 200)) @ q.T
    assert (a != a.T).any()
    assert linalg.eigh(a).converged


@slow
def test_a_wide_factors_error_counts_asymmetry():
    for function in eager_and_compiled(linalg.cholesky):
        a = wide.asarray([[1, 1e-17], [-1e-17, 1]])
        result = function(a)
        lower = result.value.to_fractions()
        assert result.converged
        assert abs(a.to_fractions() - lower @ lower.T).max() <= float(result.error) <= 2e-17


@slow
def test_a_determinant_with_a_zero_in_a_huge_column():
    a = np.array([[2, 7e25, 3], [9, 5e25, 4], [5, 0, 7]])
    logarithm = linalg.slogdet(wide.asarray(a)).value[1]
    true = mpmath.log(abs(mpmath.det(mpmath.matrix(a.tolist()))))
    assert abs(exact(logarithm) / true - 1) <= 16 * U**2


@slow
def test_a_fit_with_heavy_rows_and_a_tiny_column_is_not_refused():
    finding = search("lstsq", Precision(2, np.complex128), (9, 6), range(744, 745), Finding())
    assert (finding.faults, finding.statuses) == ([], {"CONVERGED": 1})
