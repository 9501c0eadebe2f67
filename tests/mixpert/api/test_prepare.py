import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest
from checks import DEFAULT_ON_A_CPU, check_promise, run, slow, sweep, x64_for
from reference import entrywise_error, random

import mixpert
from mixpert import Limbs, Residues
from mixpert._engines.backends.catalog import KERNEL_NAMES, obstacle
from mixpert._engines.backends.xla import XlaBackend
from mixpert._ways.fingerprint import fingerprint

X, W = random(0, (12, 300)), random(1, (300, 20))


def size_in_bytes(tree):
    return sum(x.nbytes for x in jax.tree.leaves(tree))


def distinct_checksums(operands):
    with jax.enable_x64(True):
        checksums = jax.jit(jax.vmap(functools.partial(fingerprint, XlaBackend())))(np.array(operands))
    return len(np.unique(np.asarray(checksums), axis=0))


@pytest.fixture(scope="module")
def weight():
    return mixpert.prepare(W, tol=1e-6)


def test_the_packing_serves_on_the_usual_way(weight):
    explanation = check_promise(X, weight, tol=1e-6, int8_share=1)[1]
    assert (explanation.config, explanation.way) == (weight.config, "usual")
    assert explanation.products == weight.config.count == 8
    assert size_in_bytes(weight) <= 4 * W.nbytes


def test_a_loose_tolerance_is_prepared_for_heavy_tails_too():
    prepared = mixpert.prepare(W, tol=2e-3)
    assert check_promise(X * np.exp(random(2, X.shape)), prepared, tol=2e-3, int8_share=1, jit=False)[1].way == "usual"
    assert isinstance(prepared.config, Residues)


@slow
def test_an_operand_that_the_packing_cannot_prove_packs_again(weight):
    x = np.zeros_like(X)
    x[np.arange(12), np.arange(12)] = 1
    assert "floats were used" in check_promise(x, weight, tol=1e-6, int8_share=0.9)[1].reason


def test_floats_that_changed_after_packing_are_noticed(weight):
    nudged = W.copy()
    nudged[7, 3] += 1
    for values in (nudged, W[::-1], -W):
        changed = dataclasses.replace(weight, values=jax.numpy.asarray(values))
        assert "floats were used" in check_promise(X, changed, tol=1e-6, int8_share=1)[1].reason


def test_no_two_flipped_signs_cancel_in_the_checksum():
    w = W[None, :8, :8]
    flips = 1 - 2 * np.eye(w.size, dtype=np.float32).reshape(-1, *w.shape)
    changed = [w * x * y for x, y in itertools.combinations(flips, 2)]
    assert distinct_checksums([w, *changed]) == 1 + len(changed)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_the_checksum_sees_swaps_of_values_and_of_rows(dtype):
    w = random(0, (2, 4, 5), dtype)
    changed = [w[::-1], w[:, ::-1], w[:, :, ::-1], 2 * w]
    for places in itertools.combinations(range(w.view(np.uint32).size), 2):
        changed.append(w.copy())
        changed[-1].view(np.uint32).flat[list(places)] = w.view(np.uint32).flat[list(places[::-1])]
    assert distinct_checksums([w, *changed]) == 1 + len(changed)


def test_two_far_places_of_a_large_weight_do_not_share_a_hash():
    w = random(0, (1, 4096, 1024))
    swapped = w.copy()
    swapped[0, [2586, 276], [74, 0]] = w[0, [276, 2586], [0, 74]]
    assert distinct_checksums([w, swapped]) == 2


@slow
def test_a_16_bit_packing_serves_a_float32_result():
    x, w = (jax.numpy.asarray(values, jax.numpy.bfloat16) for values in (X, W))
    prepared = mixpert.prepare(w, config=Limbs(2))
    blanked = jax.tree.map(lambda leaf: 0 * leaf if leaf.dtype == np.int8 else leaf, prepared)
    options = {"preferred_element_type": np.float32, "bound": "normwise", "tol": 5e-3}
    assert not mixpert.dot_general(x, blanked, (((1,), (0,)), ((), ())), **options).any()


def test_a_nan_row_spoils_no_other(weight):
    x = X.copy()
    x[2, 2] = np.nan
    result, explanation = run(x, weight, tol=1e-6)
    assert np.isnan(result[2]).all()
    assert entrywise_error(result[3:], x[3:], W) <= 1e-6
    assert explanation.int8_share == 11 / 12


@slow
@pytest.mark.parametrize(("dtype", "scheme"), [(np.float32, "limbs"), (np.complex64, None), (np.float64, None)])
def test_a_left_operand_in_uneven_units(dtype, scheme):
    units = np.exp2(np.linspace(-20, 20, 300))
    a, b = (random(0, X.shape, dtype) * units).astype(dtype), (random(1, W.shape, dtype) / units[:, None]).astype(dtype)
    with x64_for(dtype):
        prepared = mixpert.prepare(a, "left", scheme=scheme)
    assert size_in_bytes(prepared) <= 4 * a.nbytes
    assert "floats were used" not in check_promise(prepared, b, scheme=scheme, int8_share=1)[1].reason


@slow
def test_without_a_proof_preparing_changes_no_bit_under_any_transformation():
    product = functools.partial(mixpert.matmul, config=Limbs(2))
    prepared, expected = mixpert.prepare(W, config=Limbs(2)), product(X, W)
    np.testing.assert_array_equal(jax.jit(jax.vmap(product, (0, None)))(X, prepared), expected)
    gradients = jax.jit(jax.grad(lambda x, w: product(x, mixpert.prepare(w, config=Limbs(2))).sum(), (0, 1)))(X, W)
    np.testing.assert_equal(
        jax.device_get(gradients), jax.device_get(jax.jit(jax.grad(lambda x, w: product(x, w).sum(), (0, 1)))(X, W))
    )


def test_a_narrower_result_does_not_use_a_packing_that_has_no_room_for_its_rounding():
    options = {"bound": "normwise", "tol": mixpert.normwise_bound(Residues(3), 300) * 1.01}
    prepared = mixpert.prepare(W, **options)
    assert prepared.config == Residues(3)
    narrow = functools.partial(mixpert.dot_general, preferred_element_type=jax.numpy.bfloat16, **options)
    np.testing.assert_array_equal(*(narrow(X, w, (((1,), (0,)), ((), ()))) for w in (prepared, W)))


@slow
@pytest.mark.parametrize("dtype", [np.complex64, np.float64])
@pytest.mark.filterwarnings("ignore:Input type is incompatible")  # newer JAX deprecates this result type
def test_a_result_of_a_wider_type_uses_the_floats(dtype):
    options = {"config": Limbs(2), "preferred_element_type": dtype}
    with x64_for(dtype):
        weights = mixpert.prepare(W, config=Limbs(2)), W
        results = [np.asarray(mixpert.dot_general(X, w, (((1,), (0,)), ((), ())), **options)) for w in weights]
    np.testing.assert_array_equal(*results, strict=True)
    assert results[0].dtype == dtype


def test_an_operand_too_thin_to_pack_within_the_size_limit_keeps_only_its_floats():
    prepared = mixpert.prepare(W[:1], config=Residues(7))
    assert prepared.config is None
    check_promise(X[:, :1], prepared, config=Residues(7), int8_share=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bound": "normwise"}, "balanced"),
        ({"scheme": "limbs"}, r"as Residues\(\d\), not as limbs"),
        ({"config": Residues(12), "tol": 1e-6}, r"not Residues\(12\)"),
        ({"backend": "pallas"}, f"backend='{DEFAULT_ON_A_CPU}', not 'pallas'"),
    ],
)
def test_options_that_the_packing_cannot_honour(weight, options, message):
    with pytest.raises(ValueError, match=message):
        mixpert.matmul(X, weight, **options)


def test_other_misuse(weight):
    with pytest.raises(ValueError, match="side='left'"):
        mixpert.matmul(weight, W.T)
    with pytest.raises(TypeError, match="prepared as float32"):
        mixpert.matmul(X.astype(np.complex64), weight)
    with pytest.raises(ValueError, match="normwise bound"):
        mixpert.matmul(X, mixpert.prepare(W, config=Limbs(2)), bound="normwise")
    with pytest.raises(TypeError, match="floating-point"):
        mixpert.prepare(np.ones((2, 2), int))


@pytest.mark.slow
@pytest.mark.kernels
@sweep("name", KERNEL_NAMES, always=["triton"])
def test_a_kernel_prepares_under_jit_with_x64_off(name):
    if reason := obstacle(name, None):
        pytest.skip(reason)
    x, w = random(0, (4, 128)), random(1, (128, 128))

    def layer(backend, w):
        prepared = mixpert.prepare(w, bound="normwise", backend=backend)
        assert prepared.config is not None
        return mixpert.matmul(x, prepared, bound="normwise", backend=backend)

    np.testing.assert_array_equal(jax.jit(layer, static_argnums=0)(name, w), layer("xla", w))
    assert jax.eval_shape(jax.vmap(jax.grad(lambda w: layer(name, w).sum())), w[None]).shape == (1, 128, 128)


@pytest.mark.kernels
def test_a_kernel_keeps_a_packing_just_where_xla_does():
    """Padded to whole tiles, the planes would pass the size limit. The scales, which set the bits, still fit."""
    b = np.random.default_rng(0).standard_normal((130, 130), np.float32)
    on_xla, on_pallas = (jax.eval_shape(lambda x=x: mixpert.prepare(b, backend=x)) for x in ("xla", "pallas"))
    assert on_pallas.config == on_xla.config == mixpert.Residues(8)
    assert on_pallas.packing.planes is None
