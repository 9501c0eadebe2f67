"""How `widen` reads the numbers that are written in a function."""

import math
import warnings

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from digits import assert_right, exact
from jax import lax

from mixpert import ConstantWarning, wide, widen

LONG = 0.1234567890123456


def test_a_short_constant_has_every_word():
    with mpmath.workprec(400):
        one, pi = mpmath.mpf(1), +mpmath.pi
        meant = {
            0.1: one / 10,
            -8 / 3: -8 * one / 3,
            1e-200: one / 10**200,
            1 - 0.999: one / 1000,
            6.02214076e23: 602214076 * 10**15,
            1 / math.factorial(20): one / math.factorial(20),
            2 * math.pi: 2 * pi,
            math.pi / 180: pi / 180,
            math.sqrt(2 / math.pi): mpmath.sqrt(2 / pi),
            math.sqrt(3) / 2: mpmath.sqrt(3) / 2,
            1 / math.log(10): 1 / mpmath.log(10),
            math.e: +mpmath.e,
            2.0**-70: mpmath.ldexp(1, -70),
            1 - 2.0**-53: 1 - mpmath.ldexp(1, -53),
            0.1 + 0.3j: mpmath.mpc(1, 3) / 10,
        }
    found = widen(lambda x: [x * constant for constant in meant], 4)(2.0**200)
    for own, expected in zip(found, meant.values(), strict=True):
        assert_right(own, expected * mpmath.ldexp(1, 200), 1)


def test_a_float32_program_has_its_constants_too():
    found = widen(lambda x: x * 0.1 + jnp.pi)(np.float32(3))
    assert_right(found, mpmath.mpf("0.3") + mpmath.pi, 2)


def test_constants_in_loops_branches_and_lists():
    def function(x):
        total = lax.fori_loop(0, 3, lambda _, total: total + 0.1, 0.2)
        return total, lax.cond(x > 0, lambda: 0.7, lambda: 0.0), jnp.where(x > 0, 0.3, x), jnp.full((), 1 / 3)

    for found, expected in zip(widen(function)(1.0), ("0.5", "0.7", "0.3", "1/3"), strict=True):
        assert_right(found, mpmath.mpf(expected), 2)


def test_arguments_and_arrays_are_taken_as_given():
    held = np.array([0.1, LONG])
    found = widen(lambda x, y: (x + 0, y + 0, held + 0 * x, wide.asarray(0.1) + 0 * x))(0.1, np.float32(0.1))
    for own, expected in zip(found, (0.1, np.float32(0.1), held, 0.1), strict=True):
        assert (exact(own) == exact(expected)).all()


def test_one_warning_names_the_line_of_each_long_constant():
    def function(x):
        y = x * LONG
        return jnp.hypot(y, 0.9876543210987654)

    widened, first = widen(function), function.__code__.co_firstlineno
    with pytest.warns(ConstantWarning, match="wide.asarray") as caught:
        found = [widened(x) for x in (1.0, np.ones(2))]
    [message] = (str(x.message) for x in caught)
    assert f"{LONG} at test_constants.py:{first + 1}" in message
    assert f"0.9876543210987654 at test_constants.py:{first + 2}" in message
    assert caught[0].filename == __file__
    assert_right(found[0], mpmath.hypot(LONG, 0.9876543210987654))


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, lambda f: lambda x: jax.vmap(f)(jnp.full(2, x))])
def test_it_warns_under_a_transformation(transform):
    with pytest.warns(ConstantWarning):
        transform(widen(lambda x: x * LONG))(1.0)


def test_the_remedy_keeps_all_the_digits():
    digits = "0.12345678901234567890123456789012345678901234567890123456789012345"
    assert_right(widen(lambda x: x * wide.asarray(digits), 4)(1.0), mpmath.mpf(digits), 1)
    assert_right(widen(lambda x: x * wide.pi, 3)(1.0), mpmath.pi, 1)


def test_a_random_float_is_seldom_taken_for_a_short_number():
    drawn = np.random.default_rng(0).uniform(0, 10, 100).tolist()
    with warnings.catch_warnings(action="ignore"):
        found = widen(lambda x: jnp.stack([x * own for own in drawn]))(1.0)
    assert (found == np.array(drawn)).all()
