"""Wide numbers to and from text and Python's numbers, as floats do it but with every digit."""

import math
from fractions import Fraction

import jax
import mpmath
import numpy as np
import pytest
from checks import exhaustive_case, slow

import mixpert
from mixpert import wide

pytestmark = pytest.mark.usefixtures("x64")


@pytest.mark.parametrize(("words", "dtype"), [(2, "float32"), (2, "float64"), (3, "float64"), (4, "float64")])
def test_text_reads_back(words, dtype):
    rng = np.random.default_rng(0)
    ratios = [Fraction(int(x), 997) * Fraction(10) ** int(e) for x, e in rng.integers([-999, -30], [999, 30], (150, 2))]
    x = wide.asarray(ratios, words=words, dtype=dtype)
    texts = [str(jax.tree.map(lambda word, i=i: np.asarray(word)[i], x)) for i in range(len(ratios))]
    assert (wide.asarray(texts, words=words, dtype=dtype).to_fractions() == x.to_fractions()).all()


@pytest.mark.parametrize("words", [2, 4])
def test_a_plain_float_reads_back(words):
    for value in (0.1, -math.pi, 1e300, 1e-200, 2.0**200):
        np.testing.assert_array_equal(wide.asarray(str(wide.asarray(value, words=words))).words, [value, 0])


def test_text_is_no_longer_than_it_must_be():
    given = ["0.1", "-2.5e-07", "1e+300", "3.0", "5e-324", "0.1-0.3j", f"2.{'9' * 25}"]
    assert [str(wide.asarray(x)) for x in given] == given
    assert str(mixpert.DoubleWord(1.0, 1e-300)) == "1.0"  # whose words lie far apart


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1.5*^-10", Fraction(15, 10**11)),
        ("0.5`20.", 0.5),
        ("2.5Q+00", 2.5),
        ("0.1-100", Fraction(1, 10**101)),
        (" -1//3 ", Fraction(-1, 3)),
        ("1_000", 1000),
        *((x, 1 + 2j) for x in ("1. + 2.*I", "(1.0,2.0)", "1.0 + 2.0im", "(1.0 + 2.0j)", "1+2J")),
        ("-j", -1j),
        ("0.5-100j", 0.5 - 100j),
    ],
)
def test_what_other_languages_write(text, value):
    np.testing.assert_array_equal(wide.asarray(text).words, wide.asarray(value).words)


@pytest.mark.parametrize("text", ["1 2j", "(1+2j", "1+2j)", "1 2", "1+2", "1+-+2j", "*j", "1/0", "1e", "", "0.5-10"])
def test_what_is_no_number(text):
    with pytest.raises(ValueError, match="is not a number"):
        wide.asarray(text)


@pytest.mark.parametrize("function", [math.floor, math.ceil, math.trunc, round, int])
def test_whole_numbers_are_exact(function):
    for high, low in [(3, -1e-25), (3, 1e-25), (-3, 1e-25), (2.5, 1e-30), (2.5, 0), (3.5, -1e-30), (1e30, 1.5), (0, 0)]:
        assert function(mixpert.DoubleWord(float(high), float(low))) == function(Fraction(high) + Fraction(low))
    for value, error in ((math.inf, OverflowError), (math.nan, ValueError), (1j, TypeError), ([1], TypeError)):
        with pytest.raises(error):
            function(wide.asarray(value))


def test_rounding_to_decimals():
    third = wide.asarray("1/3", words=3)
    np.testing.assert_array_equal(round(third, 40).words, wide.asarray(f"0.{'3' * 40}", words=3).words)
    assert [str(round(wide.asarray(x), n)) for x, n in (("-0.001", 2), (1250, -2), ("inf", 2), (7, 10**9))] == [
        "-0.0",
        "1200.0",
        "inf",
        "7.0",
    ]


def test_mpmath_takes_every_digit_but_does_not_take_over():
    x = wide.asarray("1/997", words=4)
    exact = x.to_fractions().item()
    with mpmath.workprec(300):
        assert mpmath.mpf(x) == mpmath.mpf(exact.numerator) / exact.denominator
    assert (mpmath.mpf(x), mpmath.mpf(wide.asarray("-inf"))) == (float(exact), -mpmath.inf)
    assert isinstance(mpmath.mpf(2) * x, mixpert.MultiWord)


@pytest.mark.parametrize("transform", [lambda f: f, pytest.param(jax.jit, marks=slow)])
def test_a_half_power_is_no_root_at_its_ends(transform):
    found = np.asarray(transform(lambda x: wide.pow(x, 0.5))(wide.asarray([-0.0, -np.inf, 4, -4])).high)
    np.testing.assert_array_equal(found, [0, np.inf, 2, np.nan])
    assert not np.signbit(found[0])


@slow
@pytest.mark.parametrize("transform", [lambda f: f, exhaustive_case(jax.jit)])
@mpmath.workdps(100)
def test_an_exponent_keeps_its_parity_and_its_digits(transform):
    def power(x, y):
        return transform(lambda x: x**y)(wide.asarray(x))

    for n in (10**40, 7**90 + 1):
        assert [float(power(-1, n + i)) for i in (0, 1)] == [1, -1]
        assert math.isnan(power(-1, n + Fraction(1, 2)))
    x, n = -1 - Fraction(1, 2**124), 10**40 + 1
    assert abs(mpmath.mpf(power(x, n)) / -((1 + mpmath.mpf(2) ** -124) ** n) - 1) < 2**-104
    assert abs(mpmath.mpf(power(2**1020, Fraction(1, 3))) / 2**340 - 1) < 2**-104
