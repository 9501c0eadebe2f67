"""Each function against mpmath, over the whole range and at its hard places."""

import math

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import costly_case, slow

from mixpert import wide
from scripts.search_wide import BOUND, FUNCTIONS, PRECISIONS, search

pytestmark = pytest.mark.rounding

QUICK = {("+", "4"), ("*", "3"), ("/", "2"), ("sqrt", "2 x float32"), ("exp", "2"), ("sin", "2")}


def cases():
    for index, name in enumerate(FUNCTIONS):
        for turn, precision in enumerate(PRECISIONS):
            case = name, precision
            in_every_run = (index + turn) % len(PRECISIONS) == 0
            yield case if case in QUICK else pytest.param(*case, marks=slow) if in_every_run else costly_case(*case)


@pytest.mark.parametrize(("name", "precision"), list(cases()))
def test_the_relative_error_is_within_the_bound(name, precision):
    worst, faults = search(name, *PRECISIONS[precision], examples=100)
    assert faults == []
    assert 0 < worst <= (8 if name[-1] in "+*" and name != "**" else BOUND)


def test_the_search_finds_a_lost_digit(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "/", FUNCTIONS["/"]._replace(ours=lambda x, y: x / y.astype(y.dtype)))
    assert search("/", 2, np.float64, examples=100).faults


@slow
@pytest.mark.usefixtures("x64")
@mpmath.workprec(1300)
def test_the_float_that_is_nearest_to_a_multiple_of_a_quarter_turn():
    x = math.ldexp(6381956970095103, 797)
    assert abs(mpmath.mpmathify(wide.cos(x).to_fractions().item()) / mpmath.cos(x) - 1) < 2.0**-212


@pytest.mark.parametrize("name", [costly_case(x) for x in ("sqrt", "exp", "log", "log1p", "sin", "tanh")])
@mpmath.workprec(300)
def test_one_word_gives_a_result_of_four(name):
    value = getattr(wide, name)(1.1).to_fractions().item()
    assert abs(mpmath.mpmathify(value) / getattr(mpmath, name)(1.1) - 1) < 2.0**-212


@slow
@pytest.mark.usefixtures("x64")
def test_exact_results_are_exact():
    k, x = wide.arange(1, 9), wide.asarray(["0.1", "1/3"]) + np.array([1e-200, 0])
    assert ((k * k) / k == k).all()
    assert (wide.sqrt(k * k) == k).all()
    assert ((-3.0) ** k).to_fractions().tolist() == [(-3) ** i for i in range(1, 9)]
    assert (x * 4 / -0.5 == -(x + x) * 4).all()
    assert (wide.exp(0 * k) == 1).all()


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
