import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import check_promise, exhaustive_case, slow, sweep
from reference import entrywise_error, random

import mixpert
from mixpert import Limbs, Residues

SIZES = (0, 1, 2, 3, 5, 9)


def test_empty_products():
    for m, k, n in [(0, 3, 2), (2, 0, 3), (3, 2, 0), (0, 0, 0)]:
        a, b = np.ones((m, k), np.float32), np.ones((k, n), np.float32)
        np.testing.assert_array_equal(mixpert.matmul(a, b, fallback="raise"), np.zeros((m, n), np.float32), strict=True)
    assert mixpert.explain(a, b).products == 0


@slow
@sweep("inner", SIZES, always=[9])
def test_every_small_shape(inner):
    pairs = [(random(m, (m, inner)), random(n + 10, (inner, n))) for m, n in itertools.product(SIZES, SIZES)]
    results = jax.jit(lambda pairs: [mixpert.matmul(a, b, config=Residues(9)) for a, b in pairs])(pairs)
    for result, (a, b) in zip(results, pairs, strict=True):
        assert entrywise_error(result, a, b) <= 1e-6


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 1), (1, 1)),
        ((2, 1, 7, 68), (3, 68, 61)),
        ((2, 9), (9, 51_865)),
        ((9, 1), (1, 5)),
        exhaustive_case((3, 2), (2, 1)),
        ((1, 5), (5, 3)),
    ],
)
@pytest.mark.slow
def test_awkward_shapes_with_the_proof(left, right):
    check_promise(random(0, left), random(1, right), tol=1e-6, scheme="residues", int8_share=1)


@pytest.mark.parametrize(("left", "right"), [((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,)), ((4, 3, 5), (5, 2))])
def test_vectors_and_broadcasts(left, right):
    a, b = random(0, left), random(1, right)
    result = mixpert.matmul(a, b, config=Limbs(2))
    assert result.shape == (a @ b).shape
    assert 0 < np.abs(result - np.float64(a) @ b).max() < 1e-3


def test_more_elements_than_an_int32_counts():
    a, b = jax.ShapeDtypeStruct((70_000, 40_000), np.float32), jax.ShapeDtypeStruct((40_000, 8), np.float32)
    assert "70000x40000" in jax.jit(mixpert.matmul).lower(a, b).as_text()


def test_an_inner_size_past_the_limit_is_refused():
    a = jax.ShapeDtypeStruct((2**30 + 1,), np.float32)
    with pytest.raises(ValueError, match="above the limit"):
        jax.jit(mixpert.matmul).lower(a, a)


def test_result_types_are_those_of_jnp_matmul():
    types = [jnp.bfloat16, jnp.float16, np.float32, np.float64, np.complex64, np.int8, np.int32, bool]
    for x64, left, right in itertools.product((False, True), types, types):
        with jax.enable_x64(x64):
            a, b = np.ones((2, 3), left), np.ones((3, 2), right)
            assert jax.eval_shape(mixpert.matmul, a, b).dtype == jax.eval_shape(jnp.matmul, a, b).dtype


def test_numpy_float64_and_lists_become_float32():
    for a in (np.array([[1.5, 2.0]]), [[1.5, 2.0]]):
        np.testing.assert_array_equal(mixpert.matmul(a, [[2], [1]], config=Limbs(2)), np.float32([[5]]), strict=True)
        with pytest.raises(ValueError, match="jax_enable_x64"):
            mixpert.matmul(a, np.ones((2, 1)), tol=1e-12)


def test_only_one_roundoff_past_the_largest_float_saturates():
    a, b = (np.full((1, 1), value, jnp.float8_e4m3fn) for value in (16, 32))
    assert np.isnan(np.float32(mixpert.matmul(a, b, config=Limbs(1))))


def test_integers_go_to_jnp_matmul():
    a = np.arange(6, dtype=np.int32).reshape(2, 3) * 10**5
    np.testing.assert_array_equal(mixpert.matmul(a, a.T), jnp.matmul(a, a.T), strict=True)


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
@pytest.mark.slow
def test_16_bit_floats(dtype):
    a, b = random(0, (12, 300), dtype), random(1, (300, 12), dtype)
    check_promise(a, b, int8_share=1)
    a, b = np.zeros_like(a), np.zeros_like(b)
    a[0, 0], b[0, 0] = jnp.finfo(dtype).max, 1
    assert check_promise(a, b, int8_share=1)[0][0, 0] == a[0, 0]


@pytest.mark.parametrize("dtype", [np.float64, np.complex64, np.complex128])
@pytest.mark.slow
def test_gradients_in_the_other_types(dtype):
    a, b, weights = random(0, (5, 5), dtype), random(1, (5, 5), dtype), random(2, (5, 5), dtype)
    product = functools.partial(mixpert.matmul, bound="normwise")
    with jax.enable_x64(True):
        gradient = jax.grad(lambda a: (product(a, b) * weights).sum().real)(a)
    assert gradient.dtype == dtype
    assert entrywise_error(gradient, weights, b.T) < 20 * np.finfo(dtype).eps


@pytest.mark.parametrize("options", [{"config": mixpert.Residues(8)}, pytest.param({"tol": 0}, marks=pytest.mark.slow)])
@pytest.mark.filterwarnings("ignore:Input type is incompatible")  # newer JAX deprecates this result type
def test_a_real_result_of_complex_operands_is_the_real_part(options):
    a, b = random(0, (8, 30), np.complex64), random(1, (30, 8), np.complex64)
    found = mixpert.dot_general(a, b, (((1,), (0,)), ((), ())), preferred_element_type=np.float32, **options)
    np.testing.assert_array_equal(found, mixpert.matmul(a, b, **options).real, strict=True)
