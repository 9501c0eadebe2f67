import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
import scipy.linalg
from checks import exhaustive_case, sweep
from reference import SHARED_DATA, exact_product, forward_error, needs_data, random

from mixpert import Limbs, Residues
from mixpert.apps.linalg import Status, solve

pytestmark = pytest.mark.usefixtures("x64")

N = 70  # three panels and some padding; one shape, compiled once
A, B = random(0, (N, N), np.float64), random(1, N, np.float64)
U = 2.0**-53


def exact_row_error(a, x, b):
    x = np.asarray(x)
    residual = np.array([float(abs(Fraction(y) - image)) for y, image in zip(b, exact_product(a, x), strict=True)])
    return (residual / (np.abs(a).sum(1) * np.abs(x).max() + np.abs(b))).max()


def hpl_residual(a, x, b):
    return np.abs(a @ x - b).max() / (U * len(a) * (np.abs(a).sum(1).max() * np.abs(x).max() + np.abs(b).max()))


def conditioned(condition):
    left, _, right = np.linalg.svd(A)
    return left * np.geomspace(1, 1 / condition, N) @ right


def test_a_cheap_factorisation_is_refined_and_the_error_is_an_upper_bound():
    result = solve(A, B)
    assert result.converged
    assert exact_row_error(A, result.value, B) <= result.error <= 16 * U
    assert result.attempts == 1
    assert result.iterations > 1
    assert result.configs[0] == Residues(5)
    assert "converged=True" in repr(result)


@pytest.mark.parametrize("condition", [1e9, 1e14])
def test_the_precision_is_raised_when_refinement_stalls(condition):
    a = conditioned(condition)
    result = solve(a, B)
    assert result.attempts == 2
    assert result.configs[0].products < result.configs[1].products
    assert exact_row_error(a, result.value, B) <= result.error <= 16 * U


@pytest.mark.parametrize("condition", [10, 1e6, 1e13])
def test_the_answer_is_right_to_the_last_digit_and_says_so(condition):
    a, units = conditioned(condition), 2.0 ** np.random.default_rng(2).integers(-10, 10, N)
    for matrix, b in ((a, B), (a, a @ B), (a * units, a @ B)):
        result = solve(matrix, b)
        assert forward_error(result.value, matrix, b) <= min(result.forward_error, 4 * U)
    assert solve(a, B).forward_error <= 4 * U


@pytest.mark.slow
def test_many_columns_stop_at_the_rounding_noise():
    a, b = conditioned(1e12), random(2, (N, 300), np.float64)
    result = solve(a, b)
    assert result.iterations < 40
    assert forward_error(result.value[:, :3], a, b[:, :3]) <= result.forward_error <= 4 * U


def barely_refinable(seed, spread):
    """Single-precision factors only just serve, and the largest entries of x are tiny once it is equilibrated."""
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.normal(size=(N, N)))[0] for _ in range(2))
    a = left * np.logspace(0, -6.5, N) @ right * 2.0 ** rng.integers(-spread, spread + 1, N)
    return a, a @ rng.normal(size=N)


@pytest.mark.slow
@pytest.mark.parametrize("tol", [None, exhaustive_case(1e-6)])
def test_factors_that_barely_serve_lose_no_digit_in_the_callers_units(tol):
    for seed in range(30):
        a, b = barely_refinable(seed, 10)
        result = solve(a, b, tol)
        assert forward_error(result.value, a, b) <= min(result.forward_error, tol or 4 * U)


def test_the_hilbert_matrix():
    a, b = scipy.linalg.block_diag(scipy.linalg.hilbert(10), np.eye(N - 10)), np.ones(N)
    assert forward_error(solve(a, b).value, a, b) <= 4 * U


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"tol": 1e-6}, {"scheme": "native"}], ids=str)
def test_the_estimate_covers_an_answer_with_fewer_digits(options):
    a = conditioned(1e5)
    result = solve(a, B, **options)
    assert 4 * U < forward_error(result.value, a, B) <= result.forward_error <= 2e-6


def test_rows_and_columns_in_any_units_give_the_same_digits():
    rows, columns = 2.0 ** np.random.default_rng(2).integers(-300, 300, (2, N))
    result = solve(A * rows[:, None] * columns, B * rows)
    np.testing.assert_allclose(result.value * columns, np.linalg.solve(A, B), rtol=1e-10)


def test_pivoting_and_a_zero_right_side():
    np.testing.assert_array_equal(solve(np.eye(N)[::-1], B).value, B[::-1])
    result = solve(A, 0 * B)
    assert result.converged
    assert not result.value.any()


def singular_matrices():
    rng = np.random.default_rng(3)
    yield from (np.zeros((N, N)), np.ones((N, N)), np.vstack([A[1:], A[1]]), A * (np.arange(N) != 40))
    for _ in range(6):
        yield 1.0 * rng.integers(-9, 10, (N, N - 1)) @ rng.integers(-9, 10, (N - 1, N))


def test_a_singular_matrix_is_refused_even_where_the_system_has_solutions():
    for a in singular_matrices():
        for b in (B, a.sum(1)):
            with pytest.raises(np.linalg.LinAlgError, match="singular"):
                solve(a, b)


def test_non_finite_input_and_overflow_are_named():
    for a, b in ((np.where(A > 3, np.nan, A), B), (A, np.where(B > 1, np.inf, B))):
        with pytest.raises(np.linalg.LinAlgError, match="Inf or NaN"):
            solve(a, b)
    with pytest.raises(np.linalg.LinAlgError, match="overflows"):
        solve(A * 1e-300, B * 1e300)


@pytest.mark.slow
def test_under_jit_a_failure_is_not_converged_and_is_nan():
    stack = np.array([np.eye(3) + 1, np.arange(9.0).reshape(3, 3), np.full((3, 3), np.nan)])
    result = jax.jit(jax.vmap(lambda a: solve(a, jnp.ones(3), scheme="native")))(stack)
    assert result.status.tolist() == [Status.CONVERGED, Status.SINGULAR, Status.NON_FINITE]
    assert result.converged.tolist() == [True, False, False]
    np.testing.assert_allclose(result.value, [[0.25] * 3, [np.nan] * 3, [np.nan] * 3])


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((A[:5], B[:5]), {}, "square"),
        ((A, B[:5]), {}, "70 rows"),
        ((A[None], B), {}, "vmap"),
        ((A.astype(np.float32), B.astype(np.float32)), {"tol": 1e-12}, "float64"),
        ((A, B), {"tol": float("nan")}, "tol must be"),
        ((A, B), {"scheme": "quick"}, "scheme='quick'"),
        ((A, B), {"backend": "cuda"}, "backend='cuda'"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        solve(*arguments, **options)


@pytest.mark.parametrize(("scheme", "dtype"), [exhaustive_case("native", np.complex128), (None, np.float32)])
@pytest.mark.slow
def test_gradients_agree_with_jax(scheme, dtype):
    a, b = random(4, (6, 6), dtype) * 2.0 ** np.arange(6, dtype=np.float32), random(5, (6, 2), dtype)

    def gradients(solver):
        return jax.jit(jax.grad(lambda a, b: jnp.sin(solver(a, b)).real.sum(), (0, 1)))(a, b)

    ours = gradients(lambda a, b: solve(a, b, scheme=scheme).value)
    for got, expected in zip(ours, gradients(jnp.linalg.solve), strict=True):
        np.testing.assert_allclose(got, expected, atol=1000 * np.finfo(dtype).eps * np.abs(expected).max())


@pytest.mark.slow
def test_second_derivatives_agree_with_jax():
    def hessian(solver):
        return jax.jit(jax.hessian(lambda t: solver(A[:4, :4] + t * jnp.eye(4), B[:4] * t).sum()))(0.5)

    assert hessian(lambda a, b: solve(a, b, scheme="native").value) == pytest.approx(hessian(jnp.linalg.solve))


@pytest.mark.slow
def test_limbs_in_float32_with_x64_off():
    with jax.enable_x64(False):
        a, b = A.astype(np.float32), B.astype(np.float32)
        result = solve(a, b, 1e-5, scheme="limbs", backend="xla")
    assert all(isinstance(config, Limbs) for config in result.configs)
    assert exact_row_error(a.astype(float), result.value, b.astype(float)) <= result.error <= 1e-5


@pytest.mark.slow
def test_the_updates_are_int8_products():
    lowered = jax.jit(functools.partial(solve, tol=1e-4, backend="xla"))
    lowered = lowered.lower(A.astype(np.float32), B.astype(np.float32)).as_text()
    assert any("dot_general" in line and "64x32xi8>" in line for line in lowered.splitlines())


@needs_data
@pytest.mark.slow
@sweep("path", sorted(SHARED_DATA.glob("mtx/*.mtx")), ids=lambda path: path.stem)
def test_real_matrices_pass_hpl(path):
    own = scipy.io.mmread(path, spmatrix=False).toarray() * 1.0
    b = random(6, len(own), own.dtype)
    # An identity block brings the real ones to one order, so that they share a compilation.
    extra = 0 if np.iscomplexobj(own) else 1030 - len(own)
    arguments = scipy.linalg.block_diag(own, np.eye(extra)), np.pad(b, (0, extra))
    if path.stem == "dwt_878":
        with pytest.raises(np.linalg.LinAlgError, match="singular"):
            solve(*arguments)
        return
    result = solve(*arguments)
    assert result.converged
    assert hpl_residual(own, np.asarray(result.value)[: len(own)], b) < 16
    assert result.forward_error <= 4 * U
    if len(own) < 500:
        assert forward_error(result.value[: len(own)], own, b) <= 4 * U
