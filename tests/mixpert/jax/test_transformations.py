"""The product under JAX's transformations. A coarse fixed configuration compiles fast, and shows that INT8 ran."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from reference import entrywise_error, random

import mixpert
from mixpert import Limbs

A, B = random(0, (6, 40)), random(1, (40, 5))
coarse = functools.partial(mixpert.matmul, config=Limbs(2))
proven = functools.partial(mixpert.matmul, tol=1e-6, scheme="residues", fallback="raise")


def assert_coarse(actual, expected):
    """Two limbs are right to about 15 bits: no float product is that far off, and no wrong rule is that near."""
    assert np.shape(actual) == np.shape(expected)
    assert 1e-6 < np.linalg.norm(actual - np.float64(expected)) / np.linalg.norm(expected) < 5e-4


def test_gradient():
    weights = random(2, (6, 5))
    da, db = jax.jit(jax.grad(lambda a, b: (coarse(a, b) * weights).sum(), (0, 1)))(A, B)
    assert_coarse(da, weights @ B.T)
    assert_coarse(db, A.T @ weights)


def test_jvp():
    da, db = random(2, A.shape), random(3, B.shape)
    primal, tangent = jax.jvp(coarse, (A, B), (da, db))
    assert_coarse(primal, A @ B)
    assert_coarse(tangent, da @ B + A @ db)


def test_a_tangent_from_both_operands_has_one_more_rounding():
    a, b, da, db = (random(i, shape).astype(jnp.bfloat16) for i, shape in enumerate([(40, 1), (1, 40)] * 2))
    _, tangent = jax.jvp(mixpert.matmul, (a, b), (da, db))
    tol, u = 2.0**-7, 2.0**-8
    assert entrywise_error(tangent, np.hstack([da, a]), np.vstack([b, db])) <= tol + u * (1 + tol)


def test_einsum_takes_labels_in_place_of_a_string():
    einsum = functools.partial(mixpert.einsum, config=Limbs(2))
    assert_coarse(einsum(A, [0, 1], B[:, 0], [1]), A @ B[:, 0])
    assert_coarse(jax.jit(lambda a, b: einsum(a, (..., 1), b, (1, 2), (2, ...)))(A, B), (A @ B).T)


def test_second_derivative():
    hessian = jax.jit(jax.hessian(lambda x: (coarse(A, x) ** 2).sum() / 2))(B[:, 0])
    assert_coarse(hessian, A.T @ A)


def test_linear_transpose():
    cotangent = random(2, (6, 5))
    assert_coarse(jax.linear_transpose(lambda b: coarse(A, b), B)(cotangent)[0], A.T @ cotangent)


@pytest.mark.parametrize("axes", [(0, None), (None, 2), (1, 0)])
def test_vmap(axes):
    def stack(x, axis):
        return x if axis is None else np.stack([x, -2 * x, x / 3], axis)

    operands = stack(A, axes[0]), stack(B, axes[1])
    assert_coarse(jax.vmap(coarse, axes)(*operands), jax.vmap(jnp.matmul, axes)(*operands))


@pytest.mark.slow
def test_gradient_through_scan_and_remat():
    square = random(2, (5, 5)) / 2

    def loss(product, w):
        step = jax.checkpoint(lambda x, _: (jnp.tanh(product(x, w)), None))
        return lax.scan(step, A[:, :5], length=3)[0].sum()

    assert_coarse(*(jax.jit(jax.grad(functools.partial(loss, product)))(square) for product in (coarse, jnp.matmul)))


@pytest.mark.slow
@pytest.mark.parametrize("jacobian", [jax.jacfwd, jax.jacrev])
def test_the_jacobian_of_a_product_is_its_matrix(jacobian):
    np.testing.assert_allclose(jax.jit(jacobian(lambda x: proven(A, x)))(B[:, 0]), A, rtol=1e-6)


def test_under_vmap_the_fallback_is_a_branch_that_is_not_taken():
    mapped = jax.jit(jax.vmap(functools.partial(mixpert.matmul, tol=1e-6, scheme="residues", fallback="warn")))
    a, b = np.stack([A, 2 * A]), np.stack([B, -B])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert entrywise_error(mapped(a, b), a, b) <= 1e-6
        jax.effects_barrier()
        assert not caught
        a[1, 2, 3] = np.nan
        assert np.isnan(mapped(a, b)).sum() == 5
        jax.effects_barrier()
    assert [w.category for w in caught] == [mixpert.FallbackWarning]


@pytest.mark.slow
def test_export_survives_serialization():
    pytest.importorskip("flatbuffers")
    function = jax.jit(functools.partial(mixpert.matmul, tol=1e-6, scheme="residues"))
    exported = jax.export.deserialize(jax.export.export(function)(A, B).serialize())
    assert "xi8>" in exported.mlir_module()
    assert entrywise_error(exported.call(A, B), A, B) <= 1e-6


def test_export_with_a_symbolic_size_says_what_to_do():
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("m"), 40), np.float32)
    with pytest.raises(TypeError, match="once for each shape"):
        jax.export.export(jax.jit(mixpert.matmul))(rows, B)


def test_the_callers_settings_change_no_bit():
    expected = coarse(A, B)
    with (
        jax.enable_x64(True),
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.default_matmul_precision("bfloat16"),
    ):
        np.testing.assert_array_equal(coarse(A, B), expected)
    with jax.disable_jit():
        np.testing.assert_array_equal(coarse(A, B), expected)


def test_a_constant_packs_as_an_argument_does():
    value = np.full((1, 1), 1 + 2.0**-20, np.float32)
    exact = functools.partial(mixpert.matmul, config=Limbs(3))
    assert exact(value, np.ones_like(value)) == jax.jit(lambda: exact(value, np.ones_like(value)))() == value


def test_dot_general_with_batch_and_two_inner_axes():
    lhs, rhs = random(2, (4, 3, 2, 5)), random(3, (5, 6, 4, 2))
    numbers = (((0, 3), (2, 0)), ((2,), (3,)))
    actual = mixpert.dot_general(lhs, rhs, numbers, precision="highest", out_sharding=None, config=Limbs(2))
    assert_coarse(actual, np.einsum("kibl,ljkb->bij", lhs, rhs))


def test_dot_general_widens_to_the_preferred_type():
    lhs, rhs = jnp.asarray(A, jnp.bfloat16), jnp.asarray(B, jnp.bfloat16)
    result = mixpert.dot_general(lhs, rhs, (((1,), (0,)), ((), ())), None, jnp.float32, config=Limbs(4))
    assert result.dtype == np.float32
    assert entrywise_error(result, lhs, rhs) <= 2.0**-24


@pytest.mark.slow
def test_einsum_of_three_operands_and_its_gradient():
    c = random(2, (5, 7))
    chain = functools.partial(mixpert.einsum, "ij,jk,kl->li", config=Limbs(2))
    result, pull_back = jax.jit(lambda a: jax.vjp(lambda a: chain(a, B, c), a))(A)
    assert_coarse(result, (A @ B @ c).T)
    assert_coarse(pull_back(np.float32(result))[0], result.T @ (B @ c).T)


def test_a_second_call_compiles_nothing(caplog):
    def call():
        return coarse(A, B), mixpert.einsum("ij,jk", A, B, config=Limbs(2)), coarse(A, B, fallback="warn")

    call()
    with jax.log_compiles():
        call()
        assert not [record for record in caplog.records if "ompil" in record.message]
        coarse(A[:2], B)
        assert [record for record in caplog.records if "ompil" in record.message]


@pytest.mark.slow
def test_an_eager_call_passes_a_transfer_guard():
    a, b = jnp.asarray(random(0, (48, 48))), jnp.asarray(random(1, (48, 48)))
    for left in (a, jnp.tril(a)):
        expected = mixpert.matmul(left, b)
        with jax.transfer_guard("disallow"):
            guarded = mixpert.matmul(left, b)
        np.testing.assert_array_equal(guarded, expected)
