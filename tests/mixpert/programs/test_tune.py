"""`tune` on real programs. Each tolerance costs a compilation, so they share one shape and a few tolerances."""

import functools
import itertools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case
from jax import lax
from jax.sharding import AxisType, PartitionSpec
from programs import count_products, in_float64, relative_error
from reference import random

import mixpert
from mixpert._jaxpr.program import trace
from mixpert._programs.tune.reference import reference_result

N = 40  # too large for the direct way
X, U, V = random(0, (N, N)), random(1, (N, N)) / 6, random(2, (N, N)) / 6
TIGHT, LOOSE = 2.0**-12, 2.0**-1
tune = functools.partial(mixpert.tune, scheme="limbs", cost="operations", tolerances=[TIGHT, LOOSE], progress=False)


def corrected(x, u, v):
    """The second product hardly matters."""
    y = x @ u
    return y + 1e-3 * (y @ v)


@pytest.fixture(scope="module")
def plan():
    return tune(corrected, X, U, V, tol=2e-4)


def test_insensitive_site_is_lowered(plan):
    assert [(site.name, site.tol) for site in plan.sites] == [("dot", TIGHT), ("dot#2", LOOSE)]
    assert plan.speedup > 0


def test_plan_has_the_error_that_it_reports(plan):
    emulated = mixpert.emulate(corrected, plan=plan)
    error = relative_error(emulated(X, U, V), in_float64(corrected, X, U, V))
    assert plan.error == pytest.approx(error, rel=0.01)
    assert 1e-6 < error <= 2e-4
    assert mixpert.explain(emulated, X, U, V).int8_share == 1


@pytest.mark.slow
def test_a_normwise_plan_is_saved_and_applied_as_one(tmp_path):
    tune(corrected, X, U, V, tol=2e-3, bound="normwise").save(tmp_path / "plan.json")
    plan = mixpert.Plan.load(tmp_path / "plan.json")
    emulated = mixpert.emulate(corrected, plan=plan)
    assert plan.error == pytest.approx(relative_error(emulated(X, U, V), in_float64(corrected, X, U, V)), rel=0.01)
    assert all(site.int8_share == 1 and "normwise" in site.reason for site in mixpert.explain(emulated, X, U, V))
    assert "normwise" in str(plan)


@pytest.mark.slow
def test_plan_keeps_the_proof(plan):
    """The fixed configurations that served the sample would lose every digit here."""
    scales = np.logspace(-9, 9, N, dtype=np.float32)
    args = X * scales, U / scales[:, None], V
    assert relative_error(mixpert.emulate(corrected, plan=plan)(*args), in_float64(corrected, *args)) < 1e-3


def test_unreachable_tolerance_gives_the_best_error():
    with pytest.raises(mixpert.ToleranceError, match="No setting reaches tol=1e-09") as caught:
        tune(corrected, X, U, V, tol=1e-9)
    best = relative_error(
        mixpert.emulate(corrected, tol=TIGHT, scheme="limbs")(X, U, V), in_float64(corrected, X, U, V)
    )
    assert caught.value.best_error == pytest.approx(best, rel=0.01)
    assert f"{caught.value.best_error:.3g}" in str(caught.value)


def test_native_is_a_candidate_unless_a_scheme_is_named(capsys):
    plan = mixpert.tune(corrected, X, U, V, tol=1e-6, tolerances=[LOOSE])
    assert [site.tol for site in plan.sites] == [None, None]
    assert plan.speedup == 1
    assert count_products(mixpert.emulate(corrected, plan=plan), X, U, V) == (2, 0)
    assert "Running the reference" in capsys.readouterr().err


@pytest.mark.slow
def test_native_and_int8_are_mixed():
    plan = tune(corrected, X, U, V, tol=5e-5, scheme=None, tolerances=[LOOSE])
    assert [site.tol for site in plan.sites] == [None, LOOSE]
    listing = mixpert.sites(mixpert.emulate(corrected, plan=plan), X, U, V)
    assert [site.native_because for site in listing] == ["emulate keeps it native", None]


@pytest.mark.slow
def test_worst_sample_decides_under_a_metric():
    def largest_difference(output, reference):
        assert reference.dtype == np.float64
        return np.abs(output - reference).max()

    tuned = functools.partial(tune, corrected, tol=1.0, metric=largest_difference)
    assert [site.tol for site in tuned(X, U, V).sites] == [LOOSE, LOOSE]
    assert [site.tol for site in tuned(samples=[(X, U, V), (X * 100, U, V)]).sites] == [TIGHT, LOOSE]


@pytest.mark.slow
def test_setting_that_keeps_a_loop_from_ending_is_given_up():
    def solve(x, u):
        def residual(y):
            return x - y - y @ (u / 4)

        start = jnp.zeros_like(x), x
        return lax.while_loop(lambda s: abs(s[1]).max() > 1e-3, lambda s: (s[0] + s[1], residual(s[0] + s[1])), start)[
            0
        ]

    assert [site.tol for site in tune(solve, X, U, tol=0.1).sites] == [TIGHT]


@pytest.mark.slow
def test_sites_in_scan_and_shard_map():
    mesh = jax.make_mesh((1,), ("rows",), (AxisType.Auto,))
    rows = PartitionSpec("rows")

    def fn(x, u, v):
        y = lax.scan(lambda y, _: (jnp.tanh(y @ u), None), x, length=2)[0]
        return y + 1e-3 * jax.shard_map(jnp.matmul, mesh=mesh, in_specs=(rows, PartitionSpec()), out_specs=rows)(y, v)

    plan = tune(fn, X, U, V, tol=3e-4)
    assert [(site.name, site.tol) for site in plan.sites] == [("scan/dot", TIGHT), ("shard_map/dot", LOOSE)]
    assert relative_error(mixpert.emulate(fn, plan=plan)(X, U, V), in_float64(fn, X, U, V)) <= 3e-4


@pytest.mark.slow
def test_plan_applies_in_another_process(plan, tmp_path):
    plan.save(tmp_path / "plan.json")
    np.save(tmp_path / "inputs.npy", [X, U, V])
    code = """if True:
        import sys, mixpert, numpy as np
        def renamed(a, b, c):
            y = a @ b
            return y + 1e-3 * (y @ c)
        emulated = mixpert.emulate(renamed, plan=mixpert.Plan.load(sys.argv[1] + "/plan.json"))
        np.save(sys.argv[1] + "/output.npy", emulated(*np.load(sys.argv[1] + "/inputs.npy")))
    """
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "output.npy"), mixpert.emulate(corrected, plan=plan)(X, U, V))


def chain(dot, x, u, v):
    return dot(2, jnp.tanh(dot(1, jnp.tanh(dot(0, x, u)), v)), u)


def residual_blocks(dot, x, u, v):
    y = dot(0, x, u)
    for site, weight in ((1, 1e-1), (2, 1e-2), (3, 1e-4)):
        y = y + weight * jnp.tanh(dot(site, y, v))
    return y


def repeated(dot, x, u, v):
    """The middle site runs eight times, and so costs eight times as much."""
    y = lax.scan(lambda y, _: (y + 0.02 * dot(1, y, v), None), dot(0, x, u), length=8)[0]
    return dot(2, y, u)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "count", "tol"),
    [(chain, 3, 1e-2), exhaustive_case(residual_blocks, 4, 1e-4), exhaustive_case(repeated, 3, 1e-2)],
)
def test_within_a_tenth_of_an_exhaustive_search(program, count, tol):
    tolerances = [LOOSE, 2.0**-8, TIGHT, 2.0**-16]
    native = functools.partial(program, lambda _, a, b: a @ b)
    reference = in_float64(native, X, U, V)

    @functools.cache
    def outcome(settings):
        products = []

        def dot(site, a, b):
            options = {"tol": settings[site], "scheme": "limbs", "fallback": "allow"}
            products.append(mixpert.explain(a, b, **options).products)
            return mixpert.matmul(a, b, **options)

        with jax.disable_jit():
            error = relative_error(program(dot, X, U, V), reference)
        return sum(products) * N**3, error

    def least_cost(candidates, tol):
        return min(cost for cost, error in map(outcome, candidates) if error <= tol)

    plan = tune(native, X, U, V, tol=tol, tolerances=tolerances)
    cost, error = outcome(tuple(site.tol for site in plan.sites))
    assert (cost, error <= tol) == (plan.operations, True)
    assert cost <= 1.1 * least_cost(itertools.product(tolerances, repeat=count), tol)
    if program is residual_blocks:
        assert cost < least_cost([(x,) * count for x in tolerances], tol)


def test_reference_is_wide_where_the_function_names_its_types():
    weights = jnp.asarray(U)

    def fn(x, dtype):
        def step(y, scale):
            return jax.nn.softmax(y.at[np.array([0, 0, 1])].add(y[:3] * scale) @ weights.astype(dtype)), None

        noise = jax.random.uniform(jax.random.key(0), x.shape, jnp.float32).astype(dtype)
        return lax.scan(step, x.astype(dtype) + noise, jnp.arange(2, dtype=dtype))[0]

    reference = reference_result(trace(functools.partial(fn, dtype=jnp.float32), (X,), {}).placed())
    assert relative_error(reference, in_float64(functools.partial(fn, dtype=jnp.float64), X)) < 1e-14


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"tol": 0}, ValueError, "positive number"),
        ({"tol": float("nan")}, ValueError, "positive number"),
        ({"tol": "1e-3"}, TypeError, "positive number"),
        ({"cost": "money"}, ValueError, "'time', 'operations'"),
        ({"scheme": "limb"}, ValueError, "not known"),
        ({"metric": "l2"}, TypeError, "metric must be a function"),
        ({"metric": lambda a, b: a - b}, TypeError, "one real number"),
        ({"samples": [X]}, TypeError, "must be a tuple"),
        ({"samples": [(X[:3, :4], U[:4, :5], V[:5, :5])]}, mixpert.PlanError, "sample 1 and sample 2"),
        ({"tolerances": []}, ValueError, "empty"),
        ({"tolerances": [2]}, ValueError, "between 0 and 1"),
    ],
)
def test_bad_options(arguments, error, message):
    with pytest.raises(error, match=message):
        tune(corrected, X, U, V, **{"tol": 1e-3} | arguments)


def test_functions_that_cannot_be_tuned():
    with pytest.raises(ValueError, match="no float32 or float64 product"):
        tune(mixpert.emulate(corrected), X, U, V, tol=1e-3)
    with pytest.raises(ValueError, match="pass metric="):
        tune(lambda x, u: (x @ u).argmax(), X, U, tol=1e-3)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: tune(corrected, x, U, V, tol=1e-3))(X)
