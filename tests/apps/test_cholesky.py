import jax
import jax.numpy as jnp
import jax.scipy.linalg
import numpy as np
import pytest
import scipy.io
import scipy.linalg
from checks import sweep, x64_for
from reference import SHARED_DATA, needs_data, random

from mixpert.apps.linalg import Status, cho_solve, cholesky

N = 70
ROOT = random(0, (N, 2 * N), np.float64)
A = (ROOT @ ROOT.T).astype(np.float32)
TOL = 2e-3


def error_of(a, factor):
    """In a wider type than the factor's."""
    wide = np.longdouble if factor.dtype == np.float64 else np.complex128
    a, factor = np.asarray(a, wide), np.asarray(factor, wide)
    roots = np.sqrt(np.abs(a.diagonal()))
    return (np.abs(a - factor @ factor.conj().T) / roots / roots[:, None]).max()


def with_smallest_eigenvalue(smallest):
    vectors = np.linalg.eigh(A.astype(float))[1]
    a = (vectors * np.append(smallest, np.ones(N - 1)) @ vectors.T).astype(np.float32)
    return (a + a.T) / 2


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0, 40])
def test_a_loose_tol_is_met_cheaply_in_any_units(spread):
    units = 2 ** np.random.default_rng(1).integers(-spread, spread + 1, N).astype(np.float32)
    a = A * units * units[:, None]
    result = cholesky(a, TOL)
    assert result.converged
    assert result.attempts == 1
    assert result.configs[0].products <= 4
    assert 2e-7 < error_of(a, result.value) <= result.error <= TOL
    assert not np.triu(result.value, 1).any()


@pytest.mark.slow
def test_the_precision_is_raised_for_a_nearly_singular_matrix():
    a = with_smallest_eigenvalue(5e-7)
    result = cholesky(a, TOL)
    assert result.attempts == 2
    assert error_of(a, result.value) <= result.error <= TOL


@pytest.mark.parametrize(
    ("a", "cause"),
    [
        (-A, "positive definite"),
        (np.ones_like(A), "positive definite"),
        (with_smallest_eigenvalue(-1), "positive definite"),
        (with_smallest_eigenvalue(-3e-7), "positive definite"),  # within tol of a definite matrix
        (with_smallest_eigenvalue(0), "positive definite"),
        (np.tril(A), "not symmetric"),
        (np.where(A > 150, np.inf, A), "Inf or NaN"),
    ],
)
def test_bad_matrices_are_named(a, cause):
    with pytest.raises(np.linalg.LinAlgError, match=cause):
        cholesky(a, TOL)


@pytest.mark.slow
@sweep(("dtype", "condition"), [(np.float32, 1e3), (np.float64, 1e12)])
def test_an_inverse_and_a_posterior_are_factored_and_plain_asymmetry_is_not(dtype, condition):
    vectors, points = np.linalg.eigh(A.astype(float))[1], np.linspace(0, 20, 2 * N, dtype=dtype)
    k = (vectors * np.geomspace(1, condition, N) @ vectors.T).astype(dtype)
    inverse = scipy.linalg.lu_solve(scipy.linalg.lu_factor(k), np.eye(N, dtype=dtype))  # NumPy's would use float64
    prior = np.exp(-abs(points[:, None] - points))
    posterior = prior[::2, ::2] - prior[::2, 1::2] @ np.linalg.inv(prior[1::2, 1::2]) @ prior[1::2, ::2]
    with x64_for(dtype):
        for a in (inverse, posterior):
            assert (a != a.T).any()
            for result in (cholesky(a), jax.jit(cholesky)(a)):
                assert result.converged
                assert error_of(a, result.value) <= float(result.error)
                assert error_of((np.longdouble(a) + a.T) / 2, result.value) <= (16 + N**0.5) * np.finfo(dtype).eps / 2
        with pytest.raises(np.linalg.LinAlgError, match="not symmetric"):
            cholesky(np.eye(N, dtype=dtype) + np.eye(N, k=1, dtype=dtype) / 100)


@pytest.mark.slow
def test_a_failure_under_jit_reaches_cho_solve():
    result = jax.jit(lambda a: cho_solve(cholesky(a, scheme="native"), jnp.ones(2)))(jnp.array([[1.0, 2], [2, 1]]))
    assert result.status == Status.INDEFINITE
    assert not result.converged
    assert np.isnan(result.value).all()


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "on_int8"), [((N,), False), ((N, 40), True)])
def test_cho_solve(shape, on_int8):
    factor, b = np.linalg.cholesky(A), random(2, shape)
    result = cho_solve(factor, b)
    assert result.converged
    assert bool(result.configs) == on_int8
    assert result.error < 1e-7
    expected = scipy.linalg.cho_solve((factor.astype(float), True), b)
    np.testing.assert_allclose(result.value, expected, atol=2e-6 * np.abs(expected).max())


@pytest.mark.slow
def test_cho_solve_refuses_a_singular_factor_and_scipys_pair():
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        cho_solve(np.tril(A, -1), A[0])
    with pytest.raises(TypeError, match="pair"):
        cho_solve(scipy.linalg.cho_factor(A), A[0])


@pytest.mark.usefixtures("x64")
@pytest.mark.slow
def test_the_gradient_of_a_gaussian_process_likelihood_agrees_with_jax():
    x, y = random(3, (N, 2), np.float64), random(4, N, np.float64)
    squares = ((x[:, None] - x) ** 2).sum(-1)

    def gradient(factor_of, solved):
        def likelihood(logs):
            height, length, noise = jnp.exp(logs)
            factor = factor_of(height * jnp.exp(-squares / length) + noise * jnp.eye(N))
            return -y @ solved(factor) / 2 - jnp.log(factor.diagonal()).sum()

        return jax.jit(jax.grad(likelihood))(jnp.array([0.3, 0.5, -4.0]))

    ours = gradient(lambda k: cholesky(k).value, lambda f: cho_solve(f, y).value)
    expected = gradient(jnp.linalg.cholesky, lambda f: jax.scipy.linalg.cho_solve((f, True), y))
    np.testing.assert_allclose(ours, expected, rtol=1e-10)


@pytest.mark.slow
def test_hermitian():
    root = random(5, (N, 2 * N), np.complex64)
    a = root @ root.conj().T
    result = cholesky(a, 1e-6)
    assert error_of(a, result.value) <= result.error <= 1e-6
    np.testing.assert_allclose(cho_solve(result, a[:, 0]).value, np.eye(N)[0], atol=1e-5)


@needs_data
@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@sweep("name", ["bcsstk03", "nos3", "494_bus", "gr_30_30"])
def test_real_matrices_meet_tol(name):
    own = scipy.io.mmread(SHARED_DATA / "mtx" / f"{name}.mtx", spmatrix=False).toarray()
    n = len(own)
    # An identity block brings them to one order, so that they share a compilation.
    result = cholesky(scipy.linalg.block_diag(own, np.eye(960 - n)), 1e-12)
    factor = np.asarray(result.value)[:n, :n]
    roots = np.sqrt(own.diagonal())
    # The reference's own rounding is a few roundoffs, far under tol.
    assert (np.abs(own - factor @ factor.T) / roots / roots[:, None]).max() <= result.error <= 1e-12
