"""Which float product serves what INT8 cannot, and the one that sums trees."""

import functools
import re

import jax
import numpy as np
import pytest
from checks import check_promise, slow
from reference import entrywise_error, random

from mixpert._engines.backends.tuning import Rates
from mixpert._engines.problem import Problem
from mixpert._options import Options
from mixpert._ways.choice import choose_way
from mixpert._ways.fallback import trees
from mixpert._ways.fallback.products import choose_fallback
from mixpert._ways.usual import UsualWay

U = 2.0**-53


def problem(size, dtype):
    return Problem(1, size, size, size, np.dtype(dtype), np.dtype(dtype))


@pytest.mark.parametrize(
    ("dtype", "tol", "name"),
    [
        (np.float64, 1000 * U, "native"),
        (np.float64, 999 * U, "trees"),
        (np.float64, 8 * U, "trees"),
        (np.float64, 7 * U, "compensated"),
        (np.complex128, 16 * U, "trees"),
        (np.complex128, 11 * U, "compensated"),
        (np.float32, 2.0**-23, "float64"),
    ],
)
def test_the_cheapest_that_keeps_the_tolerance(dtype, tol, name):
    assert choose_fallback(problem(1000, dtype), tol).name == name


@pytest.mark.parametrize("dtype", [np.float64, pytest.param(np.complex128, marks=slow)])
@pytest.mark.parametrize(("inner", "columns"), [(5, 3), (101, 131)])
def test_trees_at_any_spread(dtype, inner, columns):
    rng = np.random.default_rng(0)
    for spread in (0, 12, 70):
        shapes = (2, 3, inner), (2, inner, columns)
        a, b = (random(1, x, dtype) * np.exp(spread * rng.standard_normal(x)) for x in shapes)
        with jax.enable_x64(True):
            assert entrywise_error(jax.jit(trees.fallback_product)(a, b), a, b) <= 8 * U


def test_trees_keep_small_terms_and_non_finite_ones():
    a, b = np.full((1, 3, 4096), 0.03 * U), np.ones((1, 4096, 2))
    a[0, :, 0], a[0, 2, -1] = (1, np.inf, np.inf), -np.inf
    with jax.enable_x64(True):
        result = np.asarray(jax.jit(trees.fallback_product)(a, b))
    assert entrywise_error(result[:, :1], a[:, :1], b) <= 2 * U
    np.testing.assert_array_equal(result[0, 1:, 0], [np.inf, np.nan])


@slow
def test_trees_leave_sharded_columns_where_they_are():
    a, b = random(0, (1, 8, 70), np.float64), random(1, (1, 70, 1600), np.float64)
    mesh = jax.make_mesh((8,), ("x",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu"))
    with jax.enable_x64(True), jax.set_mesh(mesh):
        spread = jax.device_put(b, jax.P(None, None, "x"))
        compiled = jax.jit(functools.partial(trees.fallback_product, is_sharded=True)).lower(a, spread).compile()
        assert entrywise_error(compiled(a, spread), a, b) <= 8 * U
    assert not re.search("all-gather|all-to-all|collective-permute", compiled.as_text())


@slow
@pytest.mark.parametrize(("tol", "name"), [(16 * U, "trees"), (2 * U, "compensated")])
def test_wide_float64_input_runs_no_int8_product(tol, name):
    a, b = (random(i, shape, np.float64) * np.exp(12 * random(i + 2, shape)) for i, shape in enumerate([(40, 40)] * 2))
    explanation = check_promise(a, b, tol=tol, jit=False)[1]
    assert (explanation.products, explanation.fallback) == (0, name)


@pytest.mark.parametrize(
    ("int8_rate", "size", "is_int8"), [(3e-12, 512, False), (3e-12, 2048, True), (1.2e-11, 8192, False)]
)
def test_fastest_weighs_trees_against_int8(monkeypatch, int8_rate, size, is_int8):
    monkeypatch.setattr(
        "mixpert._engines.choice.rates", lambda *_, **__: Rates(int8_rate, 1.3e-11, 2.6e-11, 4e-10, 1e-6)
    )
    assert isinstance(choose_way(problem(size, np.float64), Options(scheme="fastest"), "cpu"), UsualWay) == is_int8
