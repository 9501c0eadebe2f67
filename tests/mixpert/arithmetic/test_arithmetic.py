"""The integer building blocks, against Python's integers and fractions."""

import math
from fractions import Fraction

import jax
import numpy as np
import pytest
from checks import check_promise, exhaustive_case, run, slow
from reference import assert_same_bits, entrywise_error, exact_product, nearest_words, random

from mixpert import Limbs, Residues
from mixpert._arithmetic import floats, levels, long_integers, rounding
from mixpert._engines.schemes import residues
from mixpert._ways.fallback.compensated import compensated_product


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def test_levels_bracket_every_float32_mantissa():
    x = np.arange(2**23, 2**24, dtype=np.int32)
    true = np.log2(x.astype(np.float64)) * levels.BINADE
    above, below, rough = (jax.jit(f)(x) for f in (levels.log2_above, levels.log2_below, levels.rough_log2_below))
    # The margin covers the conversion of a wider integer, and the subtractions in the angle bound.
    assert np.min(np.asarray(above) - true) > 0.01
    assert np.min(true - np.asarray(below)) > 0.01
    assert 0.01 < np.min(true - np.asarray(rough)) <= np.max(true - np.asarray(rough)) < 0.09 * levels.BINADE
    assert levels.rough_log2_below(np.float32([0, 1e-40])).tolist() == [levels.ZERO] * 2
    assert np.max(np.asarray(above) - true) < levels.LOG_OVERSHOOT


def test_powers_and_sums_of_levels_err_on_their_side():
    level = np.arange(-30 * levels.BINADE, levels.BINADE, dtype=np.int32)
    true = np.exp2(level / levels.BINADE)
    excess = np.asarray(levels.exp2_above(level)) / true
    assert 1 <= excess.min() <= excess.max() < 1.0001
    total = jax.jit(lambda x: (levels.Upper(x) + levels.Upper(0 * x)).level)(level)
    excess = np.exp2(np.asarray(total) / levels.BINADE) / (true + 1)
    assert 1 <= excess.min() <= excess.max() < 1.002


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scaled_values_round_to_the_nearest_integer(dtype):
    rng = np.random.default_rng(0)
    values = np.concatenate([random(0, 3000, dtype), np.arange(-500, 500, dtype=dtype) / 4])
    scales = np.concatenate([rng.integers(-8, 90, 3000), np.zeros(1000)]).astype(np.int32)
    values[:3], scales[3:6] = (
        (0, np.finfo(dtype).smallest_subnormal, -np.finfo(dtype).smallest_normal),
        (-150, -300, -(2**20)),
    )
    rounded = jax.jit(lambda x, s: floats.rounded_digits(x, s, 6, 16))(values, scales)
    actual = sum(np.asarray(digit).astype(object) << (16 * i) for i, digit in enumerate(rounded))
    assert list(actual) == [
        round(Fraction(float(x)) * Fraction(2) ** int(s)) for x, s in zip(values, scales, strict=True)
    ]


@pytest.mark.parametrize(("word", "width", "places"), [(np.int32, 16, 6), (np.int64, 48, 2), (np.int64, 48, 1)])
@pytest.mark.parametrize(("dtype", "bits"), [(np.float32, 24), (np.float64, 53)])
def test_wide_integers_round_once(dtype, bits, word, width, places):
    rng = np.random.default_rng(0)
    ties = [((int(rng.integers(2 ** (bits - 1), 2**bits)) * 2 + 1) << int(rng.integers(1, 50))) for _ in range(300)]
    integers = [0, 1, 2**100, *(x + nudge for x in ties for nudge in (-1, 0, 1))]
    integers += [-x for x in integers]
    digits = [word([(x >> (width * i)) % 2**width for x in integers]) for i in range(places)]
    digits.append(word([x >> (width * places) for x in integers]))
    actual = jax.jit(lambda d: long_integers.to_float(d, np.int32(0), dtype, width))(digits)

    def nearest(x):
        unit = 2 ** max(abs(x).bit_length() - bits, 0)
        return round(Fraction(x, unit)) * unit

    assert [int(x) for x in np.asarray(actual)] == [nearest(x) for x in integers]


@pytest.mark.parametrize("word", [np.int32, np.int64])
@pytest.mark.parametrize("name", ["float64", "float32", "bfloat16", "float16", "float8_e5m2"])
def test_the_one_rounding_at_both_ends_of_the_range(name, word):
    dtype, rng = np.dtype(name), np.random.default_rng(0)
    info, bits = jax.numpy.finfo(dtype), np.iinfo(word).bits - 1
    heads = [
        0,
        1,
        3,
        2**bits - 1,
        2 ** (bits - 1) + 1,
        *(2**20 + x for x in (-1, 0, 1)),
        *rng.integers(2**bits, size=4),
    ]
    tops = [*range(info.minexp - info.nmant - 2, info.minexp - info.nmant + 4), info.minexp, info.minexp + 1]
    tops += [-5000, 0, info.maxexp, info.maxexp + 1, info.maxexp + 2, 5000]
    cases = [(sign * int(x), top - int(x).bit_length()) for x in heads for top in tops for sign in (1, -1)]
    values = [x * Fraction(2) ** exponent for x, exponent in cases]
    expected = np.array([nearest_words(x, dtype, 1)[0] for x in values])
    for saturates in (False, True):
        head, exponent = np.array(cases).T
        found = jax.jit(rounding.nearest_float, static_argnames=("dtype", "saturates"))(
            word(head), np.int32(exponent), dtype, saturates=saturates
        )
        is_kept = np.array([saturates and abs(x) <= 2**info.maxexp for x in values])
        own = np.where(is_kept, np.clip(expected, -float(info.max), float(info.max)), expected)
        assert_same_bits(floats.from_holder(found, dtype), own.astype(dtype))


def test_the_quotients_fractions_are_fine_enough_at_every_count():
    for count in range(1, len(residues.MODULI) + 1):
        own = residues.weights(count, count, 31, 1)
        largest = [abs(factor) * (modulus // 2) for factor, modulus in zip(own.factors, residues.MODULI, strict=False)]
        pairs = [(sum(largest[i : i + 2]), math.prod(residues.MODULI[:count][i : i + 2])) for i in range(0, count, 2)]
        assert (
            sum(y * abs(Fraction(x, 2**35) - Fraction(1, m)) for (y, m), x in zip(pairs, own.fractions, strict=True))
            < 2**-9
        )


def test_the_moduli_are_coprime_and_reduce_any_int32():
    assert math.lcm(*residues.MODULI) == math.prod(residues.MODULI)
    x = np.concatenate([np.random.default_rng(0).integers(-(2**31), 2**31, 50_000), [-(2**31), 2**31 - 1]])
    table = residues.modulus_table(49, 2)
    reduced = jax.jit(jax.vmap(lambda row: residues.residue(np.int32(x) + 0 * row[0], *row)))(table)
    moduli = np.array(residues.MODULI)[:, None]
    np.testing.assert_array_equal(reduced, (x + moduli // 2) % moduli - moduli // 2)


@pytest.mark.parametrize(
    ("count", "dtype"),
    [
        (2, np.float32),
        (8, np.float32),
        pytest.param(13, np.float64, marks=slow),
        pytest.param(14, np.float64, marks=slow),
        pytest.param(15, np.float64, marks=slow),
        exhaustive_case(24, np.float64),
    ],
)
def test_parallel_lines_at_the_largest_norm_do_not_wrap_around(count, dtype):
    """The norms sweep a binade finely, so some land just under the capacity. Equal values also round alike."""
    norms = np.exp2(np.arange(2048) / 2048)[:, None]
    for direction in (np.ones(16), random(0, 16), np.eye(16)[0]):
        a = (norms * direction).astype(dtype)
        result, explanation = run(a, np.hstack([a.T, -a.T])[:, ::61], config=Residues(count))
        expected = np.float64(a) @ np.hstack([a.T, -a.T])[:, ::61]
        np.testing.assert_allclose(result, expected, rtol=explanation.error_bound + 2e-15)


@slow
@pytest.mark.parametrize(
    "config", [Limbs(1), Limbs(2, 3), Limbs(3, 2, products=4), Limbs(3, products=1), Limbs(5, products=15)]
)
def test_limbs_sum_exactly_the_pairs_that_they_keep(config):
    rng = np.random.default_rng(0)
    a_limbs, b_limbs = rng.integers(-128, 128, (config.a, 4, 50)), rng.integers(-128, 128, (config.b, 50, 3))
    a_limbs[-1], b_limbs[-1] = np.clip(a_limbs[-1], -120, 120), np.clip(b_limbs[-1], -120, 120)
    a_limbs[-1, :, 0] = b_limbs[-1, 0] = 120  # fixes the scale
    a, b = (sum(limb * 256.0**i for i, limb in enumerate(limbs)) for limbs in (a_limbs, b_limbs))
    pairs = sorted(((i, j) for i in range(config.a) for j in range(config.b)), key=lambda p: (-sum(p), p))
    expected = sum((a_limbs[i] @ b_limbs[j]).astype(object) * 256 ** (i + j) for i, j in pairs[: config.products])
    np.testing.assert_array_equal(check_promise(a, b, config=config)[0], expected.astype(np.float64))


def test_the_compensated_product_rounds_once_at_any_scale():
    rng = np.random.default_rng(0)
    a, b = random(0, (6, 203), np.float64), random(1, (203, 5), np.float64)
    product = jax.jit(lambda a, b: compensated_product(a[None], b[None])[0])
    np.testing.assert_array_equal(product(a, b), exact_product(a, b).astype(np.float64))
    units = np.exp2(rng.integers(-1015, 1015, 203))
    spread = np.exp2(rng.integers(-300, 300, a.shape))
    for x, y in (
        (a * units, b / units[:, None]),
        (a * spread, b),
        (a * 2.0**-1000, b * 2.0**-15),
        (a * 2.0**1000, b * 2.0**14),
    ):
        assert entrywise_error(product(x, y), x, y) <= 2.0**-53 + 2.0**-67
