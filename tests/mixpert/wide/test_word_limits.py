"""Double words at the ends of the range, their equality and signs, and their gradients."""

from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mixpert
from mixpert import DoubleWord

LARGEST = float(np.finfo(np.float64).max)

pytestmark = pytest.mark.usefixtures("x64")


def drawn(rng, dtype, exponents):
    high = np.ldexp(rng.choice([-1, 1], len(exponents)) * rng.uniform(1, 2, len(exponents)), exponents).astype(dtype)
    low = high * (rng.uniform(-0.5, 0.5, len(high)) * np.finfo(dtype).eps / 2).astype(dtype)
    return DoubleWord(high, np.where(abs(low) < np.finfo(dtype).smallest_normal, 0, low).astype(dtype))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_operators_lose_only_what_is_subnormal_anywhere_in_the_range(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    near_ends = [*range(info.minexp, info.minexp + 2 * info.nmant), *range(info.maxexp - 4, info.maxexp - 1), 0]
    x, y = (drawn(rng, dtype, rng.choice(near_ends, 3000)) for _ in "xy")
    exact_x, exact_y = x.to_fractions(), y.to_fractions()
    squared, tiny = Fraction(float(info.eps) / 2) ** 2, Fraction(float(info.smallest_normal))
    for found, exact, bound in ((x + y, exact_x + exact_y, 3), (x * y, exact_x * exact_y, 8)):
        fits = abs(exact) <= Fraction(float(info.max))
        assert np.isinf(found.high[abs(exact) > 2**info.maxexp]).all()
        error = abs(found[fits].to_fractions() - exact[fits])
        assert (error <= bound * squared * abs(exact[fits]) + 3 * tiny).all()
        assert (error <= 1.01 * float(info.eps) * abs(exact[fits]))[abs(exact[fits]) > 2**info.nmant * tiny].all()


@pytest.mark.parametrize(("x", "y"), [(1e-305, 1.0), (1e-305, 1e300), (np.float32(1.1e-35), 1), (LARGEST, 0.75)])
def test_a_product_of_single_words_is_exact(x, y):
    assert (DoubleWord(x) * y).to_fractions() == Fraction(float(x)) * Fraction(y)


def test_a_sum_of_small_values_is_as_good_as_a_plain_one():
    x, y = np.linspace(1e-306, 1e-292, 1000), np.linspace(2.3e-308, 5e-308, 1000)
    np.testing.assert_array_equal((DoubleWord(x) + y).high, x + y)


@pytest.mark.parametrize("order", [1, -1])
def test_a_sum_beside_the_largest_float_is_exact(order):
    x, y = (-1.5 * 2.0**971, LARGEST)[::order]
    assert (DoubleWord(x) + y).to_fractions() == Fraction(x) + Fraction(y)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cpu", "xla"])
@pytest.mark.parametrize("size", [1, pytest.param(24, marks=[pytest.mark.exhaustive])])
def test_a_product_counts_words_that_normalize_to_a_subnormal_one(backend, size):
    words = float.fromhex("0x1.6617b57d9a8aep-969"), float.fromhex("-0x1.31a6bd15cea81p-1022")
    x = DoubleWord(*(np.full((size, size), word) for word in words))
    exact = size * sum(map(Fraction, words)) * 2**1020
    found = mixpert.matmul(x, np.full((size, size), 2.0**1020), backend=backend).to_fractions()
    assert (abs(found - exact) <= 16 * Fraction(2) ** -106 * exact).all()


def test_equality_is_exact():
    tenth, least = DoubleWord.from_fractions(Fraction(1, 10)), 5e-324
    unequal = [
        (tenth, Fraction(1, 10)),
        (tenth, 0.1),
        (tenth, 10**400),
        (tenth, None),
        (tenth, "0.1"),
        (tenth, [None]),
        (tenth, Decimal("inf")),
        (DoubleWord(2.0**60), np.array(2**60 + 1)),
        (DoubleWord(1e-320), 0),
        (DoubleWord(1.0, least), 1),
        (DoubleWord(np.nan), np.nan),
        (DoubleWord(np.float32(1)), 1 + 2.0**-23 * (1 + 2.0**-29) - 2.0**-23),
        (DoubleWord(np.float32(np.inf)), 1e300),
        (DoubleWord(2.0**60), jnp.array(2**60 + 1)),
        (DoubleWord(np.float32(2**60), np.float32(2**30)), jnp.array(2**60 + 2**30 + 1)),
    ]
    equal = [
        (tenth, tenth.to_fractions()),
        (DoubleWord(least, least), 2 * least),
        (DoubleWord(3e-308, -2.5e-308), 3e-308 - 2.5e-308),
        (DoubleWord(least, 1.0), DoubleWord(1.0, least)),
        (DoubleWord(-0.0), 0),
        (DoubleWord(np.inf), [np.inf]),
        (DoubleWord(2.0**60, 1.0), jnp.array(2**60 + 1)),
    ]
    assert [(bool(x == y), bool(x != y)) for x, y in unequal] == [(False, True)] * len(unequal)
    assert [(bool(x == y), bool(x != y)) for x, y in equal] == [(True, False)] * len(equal)


def test_zeros_have_the_signs_of_plain_floats():
    x, y = (np.array(grid).ravel() for grid in np.meshgrid(*[[-0.0, 0.0, -2.0, 2.0, 1e-200]] * 2))
    for operator in (np.add, np.subtract, np.multiply):
        found = {np.add: DoubleWord(x) + y, np.subtract: DoubleWord(x) - y, np.multiply: DoubleWord(x) * y}[operator]
        np.testing.assert_array_equal(np.signbit(found.high), np.signbit(operator(x, y)))


def test_a_list_may_hold_inf_beside_long_integers():
    total = DoubleWord(1.0) + [np.inf, 2**60 + 1]  # noqa: RUF005
    assert (total.high.tolist(), total.low.tolist()) == ([np.inf, 2.0**60], [0, 2])


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_jaxs_integers_keep_their_digits(dtype):
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    zero = DoubleWord(np.zeros((), dtype.replace("uint", "int").replace("int", "float")))
    assert jax.jit(zero.__add__)(np.array(ends, dtype)).to_fractions().tolist() == ends
