"""Inputs that have broken similar libraries, in every type and scheme.

Small cases are padded with zeros to one shape, so that each variant compiles once.
"""

from typing import NamedTuple

import numpy as np
import pytest
from checks import check_promise, exhaustive_case, run, slow
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import assert_same_bits, default_tol, entrywise_error, random

from mixpert import Limbs, Residues

N = 48
TILES = 2, 29  # which make a product large enough to be measured in steps and repaired line by line


class Variant(NamedTuple):
    dtype: type
    scheme: str
    backend: str = "xla"
    size: str = "small"

    @property
    def options(self):
        return {"scheme": self.scheme, "backend": self.backend}

    @property
    def info(self):
        return np.finfo(self.dtype)

    def padded(self, x):
        x = np.asarray(x, self.dtype)
        return np.pad(x, [(0, N - size) for size in x.shape])

    def sized(self, a, b):
        rows, columns = TILES if self.size == "large" else (1, 1)
        return np.tile(self.padded(a), (rows, 1)), np.tile(self.padded(b), (1, columns))

    def check(self, a, b, int8_share=0.0):
        result, explanation = check_promise(*self.sized(a, b), int8_share=int8_share, **self.options)
        if self.backend == "cpu":
            assert explanation.kernel or explanation.config is None
            assert_same_bits(result, run(*self.sized(a, b), scheme=self.scheme, backend="xla")[0])
        return result[: len(a), : len(b[0])]

    def pair(self, seed=0):
        return random(seed, (N, N), self.dtype), random(seed + 1, (N, N), self.dtype)


EXHAUSTIVE = (pytest.mark.exhaustive,)


def _param(*variant, marks=()):
    return pytest.param(Variant(*variant), marks=marks, id="-".join(getattr(x, "__name__", x) for x in variant))


@pytest.fixture(
    scope="module",
    params=[
        _param(np.float32, "residues"),
        _param(np.float32, "residues", "cpu"),
        _param(np.float64, "residues", "cpu", marks=slow),
        _param(np.complex64, "residues", "cpu", marks=EXHAUSTIVE),
        _param(np.complex128, "residues", "cpu", marks=EXHAUSTIVE),
        _param(np.float32, "residues", "cpu", "large", marks=EXHAUSTIVE),
        _param(np.float32, "residues", "xla", "large", marks=EXHAUSTIVE),
        _param(np.float32, "limbs", marks=slow),
        _param(np.float64, "residues", marks=EXHAUSTIVE),
        _param(np.complex64, "residues", marks=EXHAUSTIVE),
        _param(np.float64, "limbs", marks=EXHAUSTIVE),
        _param(np.complex64, "limbs", marks=EXHAUSTIVE),
        _param(np.complex128, "residues", marks=EXHAUSTIVE),
        _param(np.complex128, "limbs", marks=EXHAUSTIVE),
        _param(np.float32, "residues", "pallas", marks=EXHAUSTIVE),
        _param(np.float32, "limbs", "pallas", marks=EXHAUSTIVE),
    ],
)
def variant(request):
    return request.param


@slow
def test_opposite_scales_in_one_sum(variant):
    for t in range(0, 101):
        assert variant.check([[2.0**-t, 1]], [[2.0**t], [1]], int8_share=1) == 2


def test_features_in_different_units(variant):
    a, b = variant.pair()
    units = np.geomspace(2.0**-20, 2.0**20, N)
    variant.check(a * units, b / units[:, None], int8_share=1)


@pytest.mark.parametrize("span", [1, 4, 8, 12, 20, 50])
def test_demmels_fixed_point_detector(variant, span):
    x = np.random.default_rng(0).uniform(1, 2, N)
    d = 2.0 ** np.round(np.linspace(span, -span, N))
    cyclic = (np.arange(N)[:, None] + np.arange(N)) % N
    variant.check((x * d)[cyclic], (x / d)[cyclic], int8_share=span == 1)


@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_a_common_scale_changes_no_mantissa(variant, scale):
    a, b = variant.pair()
    np.testing.assert_array_equal(variant.check(a * scale, b * scale, int8_share=1), variant.check(a, b) * scale**2)


def test_a_large_value_against_a_zero(variant):
    assert variant.check([[2.0**40, 1, 0]], [[0], [1], [0]], int8_share=1) == 1


def test_identity(variant):
    variant.check(variant.pair()[0], np.eye(N), int8_share=0.9)


def test_zero_lines_and_disjoint_supports(variant):
    a, b = variant.pair()
    a[3], b[:, 5] = 0, 0
    a[7, N // 2 :], b[: N // 2, 9] = 0, 0
    result = variant.check(a, b, int8_share=1)
    assert not result[3].any()
    assert not result[:, 5].any()
    assert result[7, 9] == 0
    assert not variant.check(0 * a, b, int8_share=1).any()


def test_subnormal_operands(variant):
    info, (a, b) = variant.info, variant.pair()
    tiny, huge = float(info.smallest_normal), 2.0 ** (info.maxexp - 8)
    assert variant.check([[3 * info.smallest_subnormal]], [[huge]], int8_share=1) == 3 * huge * tiny * float(info.eps)
    for depth in (-1, 2, 11, info.nmant - 1):
        variant.check(a * tiny / 2.0**depth, b * huge, int8_share=depth < 12)
        variant.check(b * huge, np.triu(a) * tiny / 2.0**depth)
    units = np.where(np.arange(N) % 2, tiny / 64, 1)
    variant.check(a * units, b * (tiny / 64 * huge / units[:, None]), int8_share=1)
    variant.check(np.where(np.eye(N), 1, a * tiny / 4), np.where(np.eye(N)[0][:, None], 0, b * huge))
    assert run(*variant.sized([[-info.smallest_subnormal]], [[np.inf]]), **variant.options)[0][0, 0].real == -np.inf


def test_the_ends_of_the_range(variant):
    info = variant.info
    assert variant.check([[2.0 ** (info.maxexp - 1)]], [[info.smallest_normal]], int8_share=1) == 2
    np.testing.assert_allclose(variant.check([[info.max]], [[0.5]], int8_share=1), info.max / 2, rtol=float(info.eps))
    assert variant.check([[info.max]], [[1]], int8_share=1) == info.max
    assert variant.check([[-info.max]], [[1]], int8_share=1) == -info.max
    huge = 2.0 ** (info.maxexp - 28)
    assert variant.check([[huge]], [[huge]]) == np.inf
    assert variant.check([[1 / huge]], [[1 / huge]]) == 0


def test_a_row_maximum_at_each_power_of_two_and_beside_it(variant):
    info = variant.info
    powers = np.ldexp(info.dtype.type(1), np.arange(info.minexp + 16, info.maxexp, 1 if info.bits == 32 else 8))
    maxima = np.concatenate([powers, np.nextafter(powers, 0), np.nextafter(powers, np.inf)])
    rng = np.random.default_rng(0)
    for start in range(0, len(maxima), N):
        column = maxima[start : start + N, None]
        a = column * np.hstack([np.ones_like(column), rng.uniform(0.1, 1, (len(column), 7))])
        variant.check(a, rng.uniform(-1, 1, (8, 2)) / 16, int8_share=1)


def test_rounding_that_carries_out_of_the_top_limb(variant):
    almost_two = np.full((N, N), np.nextafter(variant.info.dtype.type(2), 0))
    variant.check(almost_two, -almost_two, int8_share=1)


def test_non_finite_terms(variant):
    a, b = variant.pair()
    signalling = np.array(0x7F800001, np.uint32).view(np.float32)
    b[0], b[1], b[2], b[3] = 1, 0, 1, 1
    a[0, 0], a[1, 1], a[2, 2], a[2, 3] = np.inf, np.inf, np.inf, -np.inf
    b[5, 9] = -np.inf
    with np.errstate(invalid="ignore"):
        a[3, 4] = signalling
    result, explanation = run(*variant.sized(a, b), **variant.options)
    (rows, columns), result = result.shape, result[-N:, -N:]

    others = np.arange(N) != 9
    assert (result[0, others].real == np.inf).all()
    assert np.isnan(result[1:4]).all()
    np.testing.assert_array_equal(result[4:, 9].real, -np.inf * np.sign(a[4:, 5].real))
    assert entrywise_error(result[4:, others], a[4:], b[:, others]) <= default_tol(variant.dtype)
    assert explanation.int8_share == (N - 4) * (N - 1) / N**2
    assert explanation.non_finite_rows == tuple((0, row) for row in range(rows) if row % N < 4)
    assert explanation.non_finite_columns == tuple((0, column) for column in range(9, columns, N))


def test_a_row_among_much_larger_ones(variant):
    a, b = variant.pair()
    a[1:] *= 1e6
    variant.check(a, b, int8_share=1)


@pytest.mark.parametrize("phi", [0, 0.5, 1, 2, 4])
def test_the_standard_families(variant, phi):
    rng = np.random.default_rng(0)
    a, b = ((rng.random((N, N)) - 0.5) * np.exp(phi * rng.standard_normal((N, N))) for _ in "ab")
    variant.check(a, b, int8_share=phi <= 1)


def test_jit_gives_the_bits_of_an_eager_call(variant):
    a, b = variant.pair()
    for left, way in ((a, "usual"), (np.tril(a), "careful")):
        (eager, explanation), (compiled, _) = (
            run(*variant.sized(left, b), jit=x, **variant.options) for x in (False, True)
        )
        assert (explanation.way, explanation.int8_share) == (way, 1)
        np.testing.assert_array_equal(eager, compiled)


@pytest.mark.parametrize("depth", [1, 2, 4, 6, 10, 30])
def test_opposed_magnitudes(variant, depth):
    """Each line has one mantissa, so that its rounding errors add up."""
    rng = np.random.default_rng(depth)
    a, b = (
        rng.uniform(1, 2, (N, 1)) * np.exp2(-rng.integers(1, depth + 1, (N, 1)) * (np.arange(N) % 2 == side))
        for side in (0, 1)
    )
    variant.check(a, b.T, int8_share=depth <= 10)


def test_a_product_with_its_own_transpose_is_symmetric(variant):
    a = variant.pair()[0]
    heavy = a * np.exp(random(2, (N, N)))
    lower = np.tril(a, -1) + np.eye(N)
    for x in (a, 1.3 * a, 1.7 * a, 3 * a, heavy, lower, lower * np.exp2(np.arange(N) / 8)):
        x = x.astype(variant.dtype)
        symmetric, hermitian = variant.check(x, x.T, int8_share=1), variant.check(x, x.conj().T, int8_share=1)
        np.testing.assert_array_equal(symmetric, symmetric.T)
        np.testing.assert_array_equal(hermitian, hermitian.conj().T)


@st.composite
def operands(draw, dtype):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    m, k, n = (draw(st.integers(1, size)) for size in (12, N, 12))
    inner = np.exp2(draw(st.sampled_from([0, 3, 20])) * rng.uniform(-1, 1, k))

    def lines(count):
        values = random(rng.integers(2**32), (count, k), dtype)
        values = abs(values) if draw(st.booleans()) else values
        values = values * np.exp2(draw(st.sampled_from([0, 1, 4, 15])) * rng.uniform(-1, 1, (count, k)))
        values = values * np.exp2(draw(st.sampled_from([0, 25])) * rng.uniform(-1, 1, (count, 1)))
        return values * (rng.random((count, k)) < draw(st.sampled_from([1, 0.5, 0.1])))

    return lines(m) * inner, (lines(n) / inner).T


def test_the_promise_over_shapes_scales_and_sparsity(variant):
    shares = []

    @settings(max_examples=60)
    @given(operands(variant.dtype))
    def check(pair):
        shares.append(check_promise(*variant.sized(*pair), **variant.options)[1].int8_share)

    check()
    assert np.mean(np.equal(shares, 1)) > 0.5


@pytest.mark.parametrize("config", [Limbs(2), Limbs(3, products=8), Residues(5)])
def test_the_largest_float_stays_finite_in_a_fixed_configuration(config):
    largest = np.finfo(np.float32).max
    assert run(np.float32([[largest]]), np.float32([[1]]), config=config)[0] == largest


@pytest.mark.parametrize("backend", ["cpu", "xla"])
def test_a_16_bit_result_is_rounded_once_and_a_subnormal_one_is_kept(backend):
    """Through float32, the first sum would become a tie, and go down to even."""
    options = {"config": Residues(10), "backend": backend}
    a, b = np.float16([[1, 2.0**-11, 2.0**-14]]), np.float16([[1], [1], [2.0**-14]])
    assert run(a, b, **options)[0] == 1 + 2.0**-10
    a, b = np.float32([[1.75 * 2.0**-100, 0, 0]]), np.float32([[2.0**-49], [0], [0]])
    assert_same_bits(run(a, b, **options)[0], np.float32([[2.0**-148]]))


@pytest.mark.parametrize(
    ("inner", "dtype", "scheme"),
    [
        (140_000, np.float32, "residues"),
        *(exhaustive_case(inner, np.float32, "limbs") for inner in (45_000, 67_000, 140_000, 1_000_000)),
        exhaustive_case(1_000_000, np.float32, "residues"),
        exhaustive_case(140_000, np.float64, "residues"),
        exhaustive_case(140_000, np.complex64, "residues"),
        exhaustive_case(67_000, np.complex64, "limbs"),
    ],
)
@pytest.mark.slow
def test_sums_too_long_for_an_int32(inner, dtype, scheme):
    # Every limb of the first is near 127 and of the second near -128, at any limb count.
    for value in (0x7E7F7F / 2**22, -0x7E8080 / 2**22, 1.2345678):
        a = np.full((2, inner), value * (1 + 1j) if dtype == np.complex64 else value, dtype)
        assert_same_bits(*(check_promise(a, a.T, scheme=scheme, backend=x, int8_share=1)[0] for x in ("cpu", "xla")))


@pytest.mark.parametrize("inner", [256, 65_536])
def test_the_error_does_not_grow_with_the_inner_size(inner):
    rng = np.random.default_rng(0)
    a, b = rng.random((4, inner), np.float32), rng.random((inner, 4), np.float32)
    result, _ = check_promise(a, b, config=Limbs(3, products=8), int8_share=1)
    assert entrywise_error(result, a, b) < 2 * 2.0**-24
