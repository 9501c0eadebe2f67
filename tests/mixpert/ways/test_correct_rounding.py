"""`tol=0`, bit for bit against exact arithmetic. Naming a scheme brings these small shapes to INT8."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import scipy.io
from checks import run, slow, sweep, x64_for
from reference import SHARED_DATA, assert_same_bits, needs_data, random, rounded_product

import mixpert
from mixpert import Residues
from mixpert._engines.backends.catalog import KERNEL_NAMES, obstacle
from mixpert._engines.int8 import bands

ROWS, INNER, COLUMNS = 5, 12, 3
exact = functools.partial(mixpert.matmul, tol=0)


def variants(*quick):
    types = np.float32, np.float64, np.complex64, np.complex128, jnp.bfloat16, np.float16
    names = {f"{np.dtype(x).name}-{scheme}": (x, scheme) for x in types for scheme in (None, "residues")}
    swept = "complex128-None", "complex128-residues", "complex64-None", "bfloat16-None", "float16-residues"
    marks = dict.fromkeys(quick, ()) | dict.fromkeys(swept, pytest.mark.exhaustive)
    cases = [pytest.param(*x, id=name, marks=marks.get(name, slow)) for name, x in names.items()]
    return pytest.mark.parametrize(("dtype", "scheme"), cases)


every_variant = variants("float64-residues", "float32-None")


def product(a, b, scheme=None, **options):
    """On the default back end, and on `xla` too."""
    result, explanation = run(a, b, tol=0, scheme=scheme, **options)
    if "backend" not in options:
        assert_same_bits(result, product(a, b, scheme, backend="xla", **options))
    assert (explanation.way, explanation.int8_share) == (("exact", 1) if scheme else ("direct", 0))
    assert explanation.fallback is None
    return result


def pair(dtype, seed=0, shape=(ROWS, INNER, COLUMNS)):
    return random(seed, shape[:2], dtype), random(seed + 1, shape[1:], dtype)


def scattered(x, low, high, seed):
    """With each value's exponent drawn from that range."""
    exponents = np.random.default_rng(seed).integers(low, high, x.shape)
    return (x.astype(np.result_type(x.dtype, np.float64)) / 4 * np.ldexp(1.0, exponents)).astype(x.dtype)


def dot(left, right, dtype, scheme):
    """In the shape that is already compiled."""
    a, b = np.zeros((ROWS, INNER), dtype), np.zeros((INNER, COLUMNS), dtype)
    a[0, : len(left)], b[: len(right), 0] = left, right
    return product(a, b, scheme)[0, 0]


@every_variant
def test_any_range_is_rounded_correctly(dtype, scheme):
    info = ml_dtypes.finfo(dtype)
    least, most = info.minexp - info.nmant, info.maxexp - 1
    ranges = (2, 3), (-6, 6), (least, most), (least // 2 - 2, least // 2 + 9), (most // 2, most // 2 + 4), (least, 0)
    for seed, (low, high) in enumerate(ranges):
        a, b = (scattered(x, low, high, seed) for x in pair(dtype, seed))
        assert_same_bits(product(a, b, scheme), rounded_product(a, b))
        a[:, 6:11], b[6:11] = a[:, :5], -b[:5]
        assert_same_bits(product(a, b, scheme), rounded_product(a, b))


@every_variant
def test_ties_go_to_even_and_the_least_term_breaks_them(dtype, scheme):
    info = ml_dtypes.finfo(dtype)
    eps, least, most = float(info.eps), float(info.smallest_subnormal), float(info.max)
    half_of_the_last = 2.0 ** (info.maxexp - 2 - info.nmant)
    for left, right, expected in [
        ([most, 1, -most], [most, 1, most], 1),
        ([1, eps / 2], [1, 1], 1),
        ([1, eps / 2, least], [1, 1, least], 1 + eps),
        ([1 + eps, eps / 2], [1, 1], 1 + 2 * eps),
        ([1 + eps, eps / 2, least], [1, 1, -least], 1 + eps),
        ([least], [0.5], 0),
        ([least], [-0.5], -0.0),
        ([least, least], [0.5, least], least),
        ([least], [1.5], 2 * least),
        ([1, -1], [-1, -1], 0),
        ([most, half_of_the_last], [1, 1], np.inf),
        ([most, half_of_the_last, least], [1, 1, -least], most),
    ]:
        assert_same_bits(dot(left, right, dtype, scheme), np.array(expected, dtype))


def test_known_values():
    assert dot([2.0**200, 1, -(2.0**200)], [1, 1, 1], np.float64, "residues") == 1
    assert dot([1, 2.0**-53, 2.0**-300], [1, 1, 1], np.float64, "residues") == 1 + 2.0**-52
    assert dot([1e-40], [1e30], np.float32, None) == np.float32(9.999946e-11)


@every_variant
def test_inf_and_nan_reach_only_their_own_entries(dtype, scheme):
    a, b = pair(dtype)
    expected = rounded_product(a, b)
    a[0, 0], a[1, 1], a[2, :2], b[0, 0] = np.inf, np.nan, (np.inf, -np.inf), 0
    expected[3:] = rounded_product(a[3:], b)
    result = product(a, b, scheme)
    assert_same_bits(result[3:], expected[3:])
    with np.errstate(invalid="ignore"):
        sums = (a[:3, :, None] * b).astype(np.result_type(dtype, np.float64)).sum(1)
    np.testing.assert_array_equal(result[:3].astype(sums.dtype).view(float), sums.view(float))


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        pytest.param(np.float64, np.float64, np.float32, marks=slow),
        (jnp.bfloat16, jnp.bfloat16, np.float32),
        pytest.param(np.float32, np.complex64, np.complex64, marks=slow),
        pytest.param(np.float32, np.float64, np.float64, marks=slow),
        pytest.param(jnp.float8_e5m2, jnp.float8_e5m2, jnp.float8_e5m2, marks=slow),
    ],
)
def test_the_one_rounding_is_to_the_results_type(left, right, result):
    a, b = pair(left)[0], pair(right)[1]
    a[0] = ml_dtypes.finfo(left).smallest_subnormal
    with jax.enable_x64(True):
        found = mixpert.dot_general(a, b, (((1,), (0,)), ((), ())), preferred_element_type=result, tol=0)
    assert_same_bits(found, rounded_product(a, b, result))


@slow
def test_einsum_makes_no_sum_of_its_own():
    a, b = (scattered(x, -149, 20, 0) for x in pair(np.float32, shape=(4, 4, 4)))
    summed = rounded_product(a.reshape(1, -1), np.tile(b, (4, 1)))[0]
    assert_same_bits(mixpert.einsum("ij,jk->k", a, b, tol=0), summed)
    assert_same_bits(mixpert.einsum("ii,ik->k", a, b, tol=0), rounded_product(np.diag(a), b))
    assert_same_bits(mixpert.einsum(a, [1, 0], b, [2, 1], tol=0), rounded_product(a.T, b.T))
    assert_same_bits(mixpert.einsum("i,j", a[0], b[0], tol=0), rounded_product(a[0, :, None], b[:1]))


def test_an_einsum_of_three_is_refused():
    with pytest.raises(ValueError, match="two operands, not 3"):
        mixpert.einsum("ij,jk,kl", *[np.eye(2, dtype=np.float32)] * 3, tol=0)


@slow
def test_transformations_vectors_and_emulate():
    a, b = (scattered(x, -30, 30, 0) for x in pair(np.float32))
    expected, weights = rounded_product(a, b), random(2, (ROWS, COLUMNS))
    assert_same_bits(jax.vmap(exact, (0, None))(a, b), expected)
    assert_same_bits(exact(a[0], b[:, 0]), expected[0, 0])
    assert_same_bits(mixpert.emulate(jnp.dot, tol=0)(a, b), expected)
    assert_same_bits(exact(a, mixpert.prepare(b, tol=0)), expected)
    assert_same_bits(jax.grad(lambda a: (exact(a, b) * weights).sum())(a), rounded_product(weights, b.T))
    assert_same_bits(exact(a[:, :0], b[:0]), np.zeros_like(expected))


@slow
@sweep("scheme", [None, "residues"], always=["residues"])
def test_long_sums_and_small_tiles(scheme, monkeypatch):
    a, b = (scattered(x, -40, 40, 0) for x in pair(np.float32, shape=(3, 140_001, 2)))
    a[0], b[:, 0] = 1 - 2.0**-24, 2.0**-24 - 1
    for name in ("_FREE_BYTES", "_CACHE_BYTES"):
        monkeypatch.setattr(bands, name, 0)
    assert_same_bits(product(a, b, scheme), rounded_product(a, b))


@slow
@pytest.mark.kernels
@sweep("name", KERNEL_NAMES, always=["triton"])
def test_kernels_give_the_same_answer(name):
    if reason := obstacle(name, None):
        pytest.skip(reason)
    for spread in (1, 25):
        a, b = (scattered(x, -spread, spread, 0) for x in pair(np.float32))
        assert_same_bits(product(a, b, "residues", backend=name), rounded_product(a, b))


@slow
def test_a_config_fixes_the_most_residues():
    a, b = (scattered(x, -60, 60, 0) for x in pair(np.float64))
    ran = {count: run(a, b, tol=0, config=Residues(count)) for count in (18, 49)}
    for result, _ in ran.values():
        assert_same_bits(result, rounded_product(a, b))
    assert "pairs of bands, each in Residues(18)" in ran[18][1].reason
    assert "correctly rounded" in repr(ran[49][1])


def test_the_program_grows_no_faster_than_the_count_of_residues():
    def length(count):
        with jax.enable_x64(True):
            return len(jax.jit(functools.partial(exact, config=Residues(count))).lower(*pair(np.float64)).as_text())

    assert length(49) < 49 / 25 * length(25)


def real_pairs():
    for path in sorted(SHARED_DATA.glob("mtx/*.mtx")):
        matrix = scipy.io.mmread(path, spmatrix=False).toarray() * 1.0
        yield matrix, matrix
    for path in sorted(SHARED_DATA.glob("nn/*.npz")):
        yield tuple(np.load(path).values())


@needs_data
@slow
@pytest.mark.exhaustive
def test_real_input():
    """Some lines of each product, brought to one shape for each type."""
    for a, b in real_pairs():
        left, right = np.zeros((8, 3072), a.dtype), np.zeros((3072, 8), a.dtype)
        left[:, : len(b)], right[: len(b)] = a[-8:], b[:, -8:]
        with x64_for(a.dtype):
            assert_same_bits(product(left, right, "residues"), rounded_product(a[-8:], b[:, -8:]))
