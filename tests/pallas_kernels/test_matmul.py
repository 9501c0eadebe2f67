"""The whole of `matmul` gives the same bits on every back end."""

import functools

import jax
import numpy as np
import pytest
from checks import exhaustive_case

import mixpert
from mixpert._engines.backends.catalog import KERNEL_NAMES, obstacle
from mixpert.pallas_kernels.cards import target_card

pytestmark = pytest.mark.kernels

CASES = {
    "normwise": (np.float32, {"bound": "normwise", "tol": 1e-6}),
    "limbs": (np.float32, {"config": mixpert.Limbs(3, products=8)}),
    "proven": (np.float32, {"tol": 1e-6}),
    "careful": (np.float32, {"tol": 1e-6}),
    "float64": (np.float64, {}),
    "bfloat16": (jax.numpy.bfloat16, {"config": mixpert.Limbs(2, products=3)}),
    "complex": (np.complex64, {"config": mixpert.Residues(7)}),
}


@functools.cache
def product(case, backend):
    dtype, options = CASES[case]
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal((*shape, 2)) @ [1, 1j if case == "complex" else 0] for shape in [(35, 200), (200, 21)])
    if case == "careful":
        a, b = a * np.exp2(np.arange(200) % 40), b / np.exp2(np.arange(200) % 40)[:, None]
    with jax.enable_x64(dtype == np.float64):
        explanation = mixpert.explain(a.astype(dtype), b.astype(dtype), backend=backend, **options)
        assert (explanation.backend, explanation.int8_share) == (backend, 1)
        assert (explanation.way == "careful") == (case == "careful")
        result = mixpert.matmul(a.astype(dtype), b.astype(dtype), backend=backend, fallback="raise", **options)
    np.testing.assert_allclose(np.asarray(result, a.dtype), a @ b, atol=0.5)
    return np.asarray(result)


# Interpreting is slow, so the kernels share out the cases. A GPU runs them all.
INTERPRETED = [
    ("pallas", "proven"),
    ("mosaic", "careful"),
    ("triton", "bfloat16"),
    ("triton", "complex"),
]
EXHAUSTIVE = [
    ("pallas", "float64"),
    ("triton", "careful"),
    ("triton", "float64"),
    *(("mosaic", case) for case in ("proven", "float64", "complex", "limbs")),
]


@pytest.mark.parametrize(
    ("place", "name", "case"),
    [
        ("interpreter", "pallas", "limbs"),
        *(pytest.param("interpreter", *pair, marks=pytest.mark.slow) for pair in INTERPRETED),
        *(exhaustive_case("interpreter", *pair) for pair in EXHAUSTIVE),
        *(pytest.param("gpu", name, case, marks=pytest.mark.gpu) for name in KERNEL_NAMES for case in CASES),
    ],
)
def test_same_bits_as_xla(place, name, case):
    card = target_card()
    if (card is None) != (place == "interpreter"):
        pytest.skip("needs an NVIDIA GPU" if card is None else "runs on the GPU instead")
    if reason := obstacle(name, card):
        pytest.skip(reason)
    assert product(case, name).tobytes() == product(case, "xla").tobytes()
