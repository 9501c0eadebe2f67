"""`cholesky`, `lu` and `triangular_solve` under `emulate`, by LAPACK's test ratios and against JAX's conventions."""

import functools
import itertools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.io
from checks import exhaustive_case, slow, sweep, x64_for
from jax import lax
from jax.scipy.linalg import cho_solve
from jax.sharding import AxisType, PartitionSpec
from programs import count_products, in_float64, relative_error
from reference import SHARED_DATA, needs_data, random

import mixpert
from mixpert._programs.emulate import factorizations

N = 75  # three panels, the last of them short
PASSES = 30  # LAPACK's threshold

emulate = functools.partial(mixpert.emulate, bound="normwise")  # which compiles quickest
cholesky = functools.partial(lax.linalg.cholesky, symmetrize_input=False)


@pytest.fixture
def small(monkeypatch):
    monkeypatch.setattr(factorizations, "LARGEST_NATIVE", 40)


def on_int8(fn, *args, **options):
    emulated = emulate(fn, **options)
    with x64_for(args[0].dtype):
        assert count_products(emulated, *args)[0] == 0 < count_products(emulated, *args)[1]
        return jax.device_get(emulated(*args))


def wide(x):
    return np.asarray(x, np.result_type(x, float))


def ratio(residual, *factors):
    unit = np.prod([np.linalg.norm(x, 1) for x in factors]) * np.finfo(factors[0].dtype).eps / 2
    return np.linalg.norm(residual, 1) / unit


def definite(dtype, seed=0):
    x = random(seed, (N, N + 9), dtype)
    return x @ x.conj().T


def check_cholesky(a, factor):
    assert not np.triu(factor, 1).any()
    assert ratio(wide(factor) @ factor.conj().T - a, a) / len(a) < PASSES


def check_lu(a, lu, pivots, order):
    steps = min(a.shape)
    lower, upper = np.tril(lu, -1)[:, :steps] + np.eye(len(a), steps), np.triu(lu)[:steps]
    assert ratio(lower @ upper - a[order], a) / a.shape[1] < PASSES
    assert np.abs(lower).max() <= (2**0.5 if np.iscomplexobj(a) else 1)
    assert pivots.dtype == order.dtype == np.int32
    np.testing.assert_array_equal(lax.linalg.lu_pivots_to_permutation(pivots, len(a)), order)


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.complex128, marks=slow)])
def test_cholesky_reads_one_triangle_and_gives_nan_for_an_indefinite_matrix(dtype):
    a = definite(dtype)
    indefinite = a - np.diag(np.arange(N) == N - 1) * a[-1, -1]
    stack = np.stack([np.where(np.tri(N), a, np.nan), indefinite.astype(dtype)])
    factor, failed = on_int8(cholesky, stack)
    check_cholesky(a, factor)
    with x64_for(dtype):
        np.testing.assert_array_equal(
            failed.view(failed.real.dtype), np.array(cholesky(stack[1])).view(failed.real.dtype)
        )


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((N, N), np.float32),
        *(pytest.param(*x, marks=slow) for x in [((150, 50), np.complex64), ((50, 150), np.float32)]),
    ],
)
def test_lu_has_jaxs_pivots(shape, dtype):
    a = random(0, shape, dtype)
    lu, pivots, order = on_int8(lax.linalg.lu, a)
    check_lu(a, lu, pivots, order)
    np.testing.assert_array_equal(pivots, lax.linalg.lu(a)[1])
    a[:, [3, 40]] = 0
    check_lu(a, *on_int8(lax.linalg.lu, a))
    a[5, 5] = np.nan
    lu, pivots, order = on_int8(lax.linalg.lu, a)
    assert np.isnan(lu).any()
    assert sorted(order) == list(range(len(a)))


@slow
@pytest.mark.usefixtures("small")
def test_every_form_of_triangular_solve():
    a, b = random(0, (N, N), np.complex64) / 8 + 2 * np.eye(N, dtype=np.float32), random(1, (N, 33), np.complex64)
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    forms = [
        dict(zip(names, (*x, x[0] ^ x[1], x[1] ^ x[2]), strict=True))
        for x in itertools.product((False, True), repeat=3)
    ]

    def solve(a, b):
        unread = {True: ~np.tri(N, dtype=bool), False: np.tri(N, k=-1, dtype=bool)}
        return [
            lax.linalg.triangular_solve(jnp.where(unread[x["lower"]], jnp.nan, a), b if x["left_side"] else b.T, **x)
            for x in forms
        ]

    for found, expected in zip(on_int8(solve, a, b), solve(a, b), strict=True):
        assert relative_error(found, expected) < 1e-5


def likelihood(a, b):
    factor = jnp.linalg.cholesky(a)
    return jnp.log(factor.diagonal()).sum() + (b * cho_solve((factor, True), b)).sum()


def by_lu(a, b):
    return jnp.linalg.slogdet(a)[1] + jnp.sin(jnp.linalg.solve(a, b)).sum() + jnp.linalg.inv(a).trace()


@slow
@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("fn", [likelihood, exhaustive_case(by_lu)])
def test_derivatives_run_on_int8_too(fn):
    a, b = definite(np.float32) / N + np.eye(N, dtype=np.float32), random(1, (N, N))
    gradient = jax.grad(emulate(fn), (0, 1))
    assert count_products(gradient, a, b)[0] == 0
    expected = in_float64(jax.grad(fn, (0, 1)), a, b)
    assert relative_error(jax.jit(gradient)(a, b), expected) < 1e-5
    curvature = jax.make_jaxpr(jax.hessian(lambda t: emulate(fn)(t * a, b)))(1.0)
    assert "mixpert_dot_general" in str(curvature)


@slow
@pytest.mark.usefixtures("small")
def test_inside_shard_map():
    mesh, rows = jax.make_mesh((2,), ("x",), (AxisType.Auto,)), PartitionSpec("x")
    stack = np.stack([definite(np.float32, seed) + N * np.eye(N, dtype=np.float32) for seed in range(2)])
    fn = jax.shard_map(lambda a: jnp.linalg.solve(jnp.linalg.cholesky(a), a), mesh=mesh, in_specs=rows, out_specs=rows)
    assert relative_error(on_int8(fn, stack), fn(stack)) < 1e-5


@slow
@pytest.mark.usefixtures("small")
def test_a_nan_reaches_no_finished_row():
    a, b = definite(np.float32), np.ones((N, 32), np.float32)
    a[40, 40] = np.nan
    assert np.isfinite(
        on_int8(functools.partial(lax.linalg.triangular_solve, left_side=True, lower=True), a, b)[:40]
    ).all()
    assert np.isfinite(on_int8(lax.linalg.lu, a + 100 * np.eye(N, dtype=np.float32))[0][:32]).all()


@slow
@pytest.mark.usefixtures("small")
def test_a_function_that_turns_x64_on_for_itself():
    def fn(a):
        with jax.enable_x64(True):
            return jnp.linalg.inv(a.astype(np.float64)).astype(np.float32)

    a = definite(np.float32)
    assert relative_error(on_int8(fn, a), np.linalg.inv(wide(a))) < 1e-7


@pytest.mark.usefixtures("small")
def test_jaxs_other_settings():
    a = jax.ShapeDtypeStruct((2, N, N), np.float32)
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        assert jax.eval_shape(emulate(jnp.linalg.inv), a).dtype == np.float32
    mesh = jax.make_mesh((2,), ("x",), (AxisType.Explicit,))
    with jax.set_mesh(mesh):
        spread = a.update(sharding=jax.NamedSharding(mesh, PartitionSpec("x")))
        assert "mixpert_dot_general" in str(jax.make_jaxpr(jax.vmap(emulate(jnp.linalg.slogdet)))(spread))
    with pytest.warns(mixpert.UnreachedWarning, match="symbolic"):
        jax.export.export(jax.jit(emulate(cholesky)))(a.update(shape=jax.export.symbolic_shape("b, 8, 8")))


@pytest.mark.usefixtures("small")
def test_where_and_errors_see_the_whole_factorization():
    a = definite(np.float32)
    assert count_products(jax.grad(lambda a: emulate(jnp.linalg.slogdet, where=lambda _: False)(a)[1]), a)[1] == 0
    with pytest.raises(ValueError, match=r"^cholesky at test_emulate_factorizations.py:\d+: tol=1e-10"):
        emulate(lambda a: cholesky(a), tol=1e-10)(a)


def listed(fn, *shapes):
    return mixpert.sites(fn, *(jax.ShapeDtypeStruct(x, np.float32) for x in shapes))


def test_small_and_thin_ones_stay_native_and_are_listed():
    assert "too small to gain" in listed(cholesky, (512, 512))[0].native_because
    assert [site.is_open for site in listed(jnp.linalg.solve, (513, 513), (513, 32)) if site.work] == [True] * 3
    lu, *solves = (
        site
        for site in listed(emulate(jnp.linalg.solve, strict=True, where=lambda _: False), (513, 513), (513, 31))
        if site.work
    )
    assert lu.native_because == "emulate keeps it native"
    assert all("too few to gain" in site.native_because for site in solves)


@pytest.mark.parametrize("fn", [cholesky, lax.linalg.lu])
@pytest.mark.parametrize("order", [600, 20_000])
def test_any_order_has_one_product(fn, order):
    assert [site.native_because for site in listed(emulate(fn), (order, order))].count(None) == 1


def test_a_plan_keeps_the_factorizations_that_it_does_not_list_native():
    plan = mixpert.Plan.load(Path(__file__).parent / "data" / "plan_version_1.json")

    def fn(x, u, v, a):
        y = x @ u
        with jax.named_scope("head"):
            return y @ v, cholesky(a)

    listing = listed(mixpert.emulate(fn, plan=plan), (4, 8), (8, 8), (8, 8), (513, 513))
    assert listing[-1].native_because == "emulate keeps it native"


@slow
def test_explain_counts_one_triangle_of_a_symmetric_update():
    a = np.eye(576, dtype=np.float32) + 1
    report = mixpert.explain(emulate(cholesky), a)
    assert 0.75 < report.int8_share < 1
    assert 1 < sum(site.work for site in report) / (576**3 / 6) < 2.5


@needs_data
@slow
@sweep("name", ["nos3", "orsirr_1", "young1c", "dwt_878"])
def test_real_matrices_pass_lapacks_ratios(name):
    a = scipy.io.mmread(SHARED_DATA / "mtx" / f"{name}.mtx", spmatrix=False).toarray() * 1.0
    lu, pivots, order = on_int8(lax.linalg.lu, a, bound="entrywise")
    check_lu(a, lu, pivots, order)
    if name == "nos3":
        check_cholesky(a, on_int8(cholesky, a, bound="entrywise"))
    if name != "dwt_878":  # which is singular
        b = random(0, (len(a), 40), a.dtype)
        x = on_int8(functools.partial(lax.linalg.triangular_solve, left_side=True), lu, b, bound="entrywise")
        assert ratio(np.triu(lu) @ x - b, np.triu(lu), x) < PASSES
