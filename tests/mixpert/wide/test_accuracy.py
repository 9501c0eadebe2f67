"""Each function against mpmath, over the whole range and at its hard places."""

import hashlib
import itertools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import exhaustive_case, needs_engine, slow

from mixpert import MultiWord, wide
from scripts import search_word_arithmetic
from scripts.search_wide import BOUND, FUNCTIONS, PRECISIONS, search

QUICK_ON_XLA = {("+", "4"), ("*", "2 x float32"), ("/", "2"), ("exp", "2")}


def cases():
    """Each real function is searched in one precision in every run."""
    for index, name in enumerate(FUNCTIONS):
        for turn, precision in enumerate(PRECISIONS):
            is_its_turn = (index + turn) % len(PRECISIONS) == 0
            yield pytest.param(name, precision, marks=() if is_its_turn and "complex" not in name else slow)


@pytest.mark.parametrize(("name", "precision"), list(cases()))
def test_the_relative_error_is_within_the_bound(name, precision):
    worst, faults = search(name, *PRECISIONS[precision], examples=60)
    assert faults == []
    assert worst <= (8 if name.split()[-1] in ("+", "*") else BOUND)
    assert worst > 0 or FUNCTIONS[name].is_exact


def on_xla(case):
    """`digamma` adds constants that are made from others, which XLA would regroup if it saw them."""
    if case in QUICK_ON_XLA:
        return case
    return pytest.param(*case, marks=slow) if case == ("digamma", "2") else exhaustive_case(*case)


@needs_engine
@pytest.mark.parametrize(
    ("name", "precision"),
    [on_xla(x) for x in itertools.product(FUNCTIONS, PRECISIONS)],
)
def test_each_kernel_gives_the_bits_of_xla(name, precision):
    assert search(name, *PRECISIONS[precision], examples=100, same_bits=True).faults == []


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", search_word_arithmetic.OPERATORS)
def test_words_that_cancel_or_barely_overlap(name, precision):
    worst, faults = search_word_arithmetic.search(name, *PRECISIONS[precision], examples=4000)
    assert faults == []
    assert worst > 0


@pytest.mark.usefixtures("x64")
def test_the_bits_of_the_functions_are_those_of_this_version():
    x = wide.arange(1, 40) / 7
    names = ["sqrt", "exp", "expm1", "log", "sin", "tan", "atan", "erfc", "lgamma", "digamma"]
    found = [x * x + x, wide.cumulative_sum(x), wide.prod(x)[None], *(getattr(wide, name)(x) for name in names)]
    assert hashlib.sha256(np.array(wide.concat(found).words)).hexdigest()[:16] == "336368b0549feb04"


def test_the_search_finds_a_lost_digit(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "/", FUNCTIONS["/"]._replace(ours=lambda x, y: x / y.astype(y.dtype)))
    assert search("/", 2, np.float64, examples=100).faults


@slow
@pytest.mark.usefixtures("x64")
@mpmath.workprec(1300)
def test_the_float_that_is_nearest_to_a_multiple_of_a_quarter_turn():
    x = math.ldexp(6381956970095103, 797)
    assert abs(mpmath.mpmathify(wide.cos(x).to_fractions().item()) / mpmath.cos(x) - 1) < 2.0**-212


@pytest.mark.parametrize("name", ["sqrt", "exp", "log", "log1p", "sin", "tanh", "atan", "erfc"])
@mpmath.workprec(300)
def test_one_word_gives_a_result_of_four(name):
    value = getattr(wide, name)(1.1).to_fractions().item()
    assert abs(mpmath.mpmathify(value) / getattr(mpmath, name)(1.1) - 1) < 2.0**-212


@pytest.mark.usefixtures("x64")
def test_exact_results_are_exact():
    k, x = wide.arange(1, 9), wide.asarray(["0.1", "1/3"]) + np.array([1e-200, 0])
    assert ((k * k) / k == k).all()
    assert (wide.sqrt(k * k) == k).all()
    assert ((-3.0) ** k).to_fractions().tolist() == [(-3) ** i for i in range(1, 9)]
    assert (x * 4 / -0.5 == -(x + x) * 4).all()
    assert (wide.exp(0 * k) == 1).all()


@slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("options", [{"dtype": "float32"}, {}, {"words": 3}, {"words": 4}], ids=str)
def test_whole_results_of_functions_are_exact(options):
    k = wide.arange(1, 13, **options)
    long = k + (2**30 if "dtype" in options else 2**60)
    cases = [
        (wide.log2(wide.exp2(-9 * k)), -9 * k),
        (wide.log10(10**k), k),
        (wide.cbrt(-(k**3)), -k),
        (wide.hypot(3 * k, 4 * k), 5 * k),
        (long * k / long, k),
        (long * 7 / 7, long),
        (long * 7 % long, 0),
        (wide.lgamma(k[:2]), 0),
    ]
    assert [bool((found == expected).all()) for found, expected in cases] == [True] * len(cases)


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("count", [2, 3, 4])
def test_a_sum_that_fits_is_exact(count):
    """The low bits of one addend cancel those of the other."""
    rng = np.random.default_rng(0)
    total = wide.asarray(rng.standard_normal(2000), words=count) / 3
    x = total * rng.uniform(-1, 2, 2000)
    rest = total.to_fractions() - x.to_fractions()
    fits = (y := wide.asarray(rest, words=count)).to_fractions() == rest
    assert fits.sum() > 100
    assert (x + y == total)[fits].all()


BOTH_ENDS = [
    ([2.0**1023, 2.0**968, 2.0**-1030, 0], [-(2.0**1023), -(2.0**968), 0, 0]),
    ([2.0**1023, 5e-324, 0, 0], [1, 1e-200, 0, 0]),
    ([-5e-324, 1.7e308, 3e-308, -1.7e308], [1e300, 0, 0, 0]),
    ([1e300, 2.0**900, 2.0**-1000, 0], [-1e300, 2.0**900, 5e-324, 0]),
]


@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("is_exported", [False, True])
def test_a_sum_is_exact_with_words_at_both_ends_of_the_range(is_exported):
    def add(x, y):
        return (MultiWord(*x) + MultiWord(*y)).words

    given = np.array(BOTH_ENDS).transpose(1, 2, 0)
    found = (jax.export.export(jax.jit(add))(*given).call if is_exported else add)(*given)
    assert MultiWord(*found).to_fractions().tolist() == [sum(map(Fraction, x + y)) for x, y in BOTH_ENDS]


@pytest.mark.usefixtures("x64")
def test_a_remainder_counts_every_bit_of_a_divisor_with_gaps():
    x, y = wide.asarray([1e308, -1e300, 5.0]), wide.asarray(3.0) + np.array([5e-324, 2.0**-900, 1e-100])
    exact = x.to_fractions() % y.to_fractions()
    assert (abs((x % y).to_fractions() - exact) <= exact / 2**105).all()


@pytest.mark.usefixtures("x64")
def test_complex_powers_that_are_exact_or_outside_the_range():
    z = np.array([1j, 1 + 1j, 1 + 1j, -4, -2, -1e200, np.inf, 2, 1 + 1e-200j])
    w = np.array([2, 3, 4, 0.5, 1, 2, -1.5, 1e20, 2])
    assert (wide.asarray(z) ** w == np.array([-1, -2 + 2j, -4, 2j, -2, np.inf, 0, np.inf, 1 + 2e-200j])).all()


@pytest.mark.usefixtures("x64")
def test_a_first_power_keeps_a_far_word():
    for x in (MultiWord(1e300, 1e-300), MultiWord(1e300j, 1e-300j)):
        assert x**1 == x


@pytest.mark.usefixtures("x64")
def test_a_complex_power_whose_angle_has_no_digit_is_nan():
    found = wide.asarray([2, 0.5, 0, 0]) ** np.array([1e30j, 1e30 + 1j, 1 + 1j, 0])
    np.testing.assert_array_equal(found.high, [np.nan, 0, 0, 1])


@needs_engine
@pytest.mark.usefixtures("x64")
def test_a_long_sum_compiles_to_one_call_and_prints_nothing(capfd):
    x = wide.ones(10**6)
    assert "fusion" not in jax.jit(wide.sum).lower(x).compile().as_text()
    assert (wide.sum(x), capfd.readouterr().err) == (10**6, "")


@pytest.mark.usefixtures("x64")
def test_a_sum_keeps_tiny_words_when_huge_ones_cancel():
    x, y = wide.asarray(2.0**1020) + 2.0**-965, 2.0**-1020 - wide.asarray(0)
    assert (x + type(x)(jnp.array(-(2.0**1020)), y.high)).words == (2.0**-965, 2.0**-1020)


@slow
@pytest.mark.usefixtures("x64")
def test_the_bits_do_not_depend_on_what_is_compiled_around_a_function():
    def function(a, b):
        x = wide.asarray(a * b + 1, words=3)
        return wide.sqrt(x / 7 + x * x)

    a, b = np.random.default_rng(0).integers(1, 2**20, (2, 1000)) / 1024
    np.testing.assert_array_equal(jax.jit(function)(a, b).words, function(a, b).words)
