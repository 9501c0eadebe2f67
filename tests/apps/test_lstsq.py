import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from reference import SHARED_DATA, forward_error, needs_data, random

from mixpert.apps.linalg import lstsq

A, B = random(0, (100, 70)), random(1, 100)


def relative_error(x, a, b):
    expected = scipy.linalg.lstsq(a.astype(np.result_type(a, float)), b)[0]
    return np.abs(x - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("b", [B, A.sum(1)], ids=["large residual", "no residual"])
@pytest.mark.slow
def test_a_cheap_factorisation_is_refined_to_the_types_precision(b):
    result = lstsq(A, b)
    assert result.converged
    assert result.attempts == 1
    assert result.int8_share > 0
    assert result.error <= 2.0**-20
    assert relative_error(result.value, A, b) <= result.forward_error <= 4 * 2.0**-24


@pytest.mark.slow
def test_columns_in_any_units_give_the_same_bits():
    units = 2 ** np.random.default_rng(2).integers(-60, 60, 70).astype(np.float32)
    np.testing.assert_array_equal(lstsq(A * units, B).value * units, lstsq(A, B).value)


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
def test_the_precision_is_raised_when_refinement_stalls():
    left, _, right = np.linalg.svd(A.astype(float), full_matrices=False)
    a = left * np.geomspace(1, 1e-10, 70) @ right
    result = lstsq(a, B)
    assert result.converged
    assert result.attempts == 2
    assert forward_error(result.value, a, B) <= result.forward_error <= 4 * 2.0**-53
    shortest = lstsq(a.T, B[:70])
    assert forward_error(shortest.value, a.T, B[:70]) <= shortest.forward_error <= 4 * 2.0**-53


@pytest.mark.parametrize(
    ("a", "cause"),
    [(np.c_[A[:, 1:], A[:, 5]], "rank-deficient"), (0 * A, "rank-deficient"), (np.where(A > 3, np.nan, A), "NaN")],
)
@pytest.mark.slow
def test_bad_matrices_are_named(a, cause):
    with pytest.raises(np.linalg.LinAlgError, match=cause):
        lstsq(a, B)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("shape", [(4, 7), pytest.param((7, 4), marks=pytest.mark.exhaustive)])
@pytest.mark.slow
def test_complex_values_and_gradients_agree_with_jax(shape):
    a, b = random(3, shape, np.complex128), random(4, (shape[0], 2), np.complex128)

    def with_gradients(solver):
        return jax.tree.leaves(jax.jit(jax.value_and_grad(lambda *x: jnp.sin(solver(*x)).real.sum(), (0, 1)))(a, b))

    ours = with_gradients(lambda a, b: lstsq(a, b, scheme="native").value)
    for got, expected in zip(ours, with_gradients(lambda a, b: jnp.linalg.pinv(a) @ b), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-11)


@needs_data
@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("path", sorted(SHARED_DATA.glob("nist/*.dat")), ids=lambda path: path.stem)
def test_nist_regressions_get_scipys_digits(path):
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+\S+\s*$", path.read_text(), re.MULTILINE), float)
    y, x = np.split(np.loadtxt(path, skiprows=60), [1], axis=1)
    a = np.c_[np.ones(len(x)), x] if x.shape[1] > 1 else x ** np.arange(len(certified))

    def digits(estimate):
        return -np.log10(np.abs(estimate.ravel() / certified - 1).max(initial=1e-15))

    # Zero rows and an identity block bring the sets to one shape, so that they share a compilation.
    padded = scipy.linalg.block_diag(a, np.eye(11 - a.shape[1]))
    result = lstsq(np.pad(padded, ((0, 100 - len(padded)), (0, 0))), np.pad(y[:, 0], (0, 100 - len(y))))
    assert result.converged
    found = np.asarray(result.value)[: len(certified)]
    assert forward_error(found, a, y) <= 4 * 2.0**-53
    assert digits(found) >= (15 if path.stem == "Wampler1" else digits(scipy.linalg.lstsq(a, y)[0]) - 1)
