"""The listing of a program's sites, and `explain` of a function."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.sparse import BCOO
from jax.sharding import AxisType, PartitionSpec
from programs import coarse
from reference import random

import mixpert
from mixpert import Limbs

X, W = random(0, (8, 8)), random(1, (8, 8)) / 3
CONFIG = Limbs(2, products=3)


@jax.jit
def layer(x, w):
    return jnp.tanh(x @ w)


def network(x, w):
    with jax.named_scope("embed"):
        first = x @ w
    y = lax.scan(lambda y, _: (layer(layer(y, w), w), None), first, length=3)[0]
    side = x.astype(jnp.bfloat16) @ w.astype(jnp.bfloat16)
    return jnp.linalg.cholesky(y @ side)


def test_listing():
    listing = mixpert.sites(network, X, W)
    assert [(site.name, site.work // 8**3, site.depends_on) for site in listing] == [
        ("embed/dot", 1, ()),
        ("scan/layer/dot", 3, ("embed/dot", "scan/layer#2/dot")),
        ("scan/layer#2/dot", 3, ("scan/layer/dot",)),
        ("dot", 1, ()),
        ("dot#2", 1, ("scan/layer#2/dot", "dot")),
        ("cholesky/cholesky", 0, ("dot#2",)),
    ]
    first = listing["embed/dot"]
    assert (first.shapes, first.dtype, first.work_share) == (((8, 8), (8, 8)), "float32", 8**3 / (9 * 8**3 + 85))
    assert first.source == f"test_sites.py:{network.__code__.co_firstlineno + 2}"
    assert [site.name for site in listing if site.native_because] == ["dot", "cholesky/cholesky"]
    assert "16 bits" in listing["dot"].native_because
    assert len(str(listing).splitlines()) == 1 + len(listing) + 2
    assert "5: Native: an order of up to 512 is too small to gain." in str(listing)
    with pytest.raises(KeyError, match="'embed/dot'"):
        listing["embed"]


@pytest.mark.parametrize(
    ("fn", "work"),
    [
        (jnp.linalg.cholesky, 1 / 6),
        (lax.linalg.lu, 1 / 3),
        (lambda a: lax.linalg.triangular_solve(a, a[..., :30, :]), 1 / 4),
        (jnp.linalg.qr, 4 / 3),
        (functools.partial(jnp.linalg.qr, mode="complete"), 4 / 3),
        (jnp.linalg.eigh, 4.5),
        (jnp.linalg.eigvals, 5),
        (jnp.linalg.svdvals, 4 / 3),
    ],
)
def test_a_factorization_has_its_usual_count(fn, work):
    [site] = mixpert.sites(fn, jax.ShapeDtypeStruct((2, 60, 60), np.float32))
    assert site.work == site.work_per_call == round(2 * work * 60**3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mixpert.UnreachedWarning")
def test_the_total_counts_factorizations_and_says_what_it_cannot_count():
    report = mixpert.explain(coarse(lambda a: jnp.linalg.eigh(a)[1] @ a), X)
    assert report.int8_share == 1 / 5.5
    assert str(report).endswith("INT8 served 18.1% of the work.")
    report = mixpert.explain(coarse(lambda a: BCOO.fromdense(a, nse=64) @ (a @ a)), X)
    assert str(report).endswith("INT8 served 100% of the known work, which leaves out 1 site.")


@pytest.mark.parametrize("width", [80, 120])
def test_a_long_listing_fits_the_terminal_and_folds_sites_with_no_work(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    listing = mixpert.sites(lambda a: jax.scipy.sparse.linalg.gmres(a, a[0])[0], X)
    assert max(map(len, str(listing).splitlines())) <= width
    assert f"Not shown: {sum(not site.work for site in listing)} sites with no work" in str(listing)


def test_explain_says_how_to_emulate():
    assert "explain(mixpert.emulate(fn), *args)" in str(mixpert.explain(layer, X, W))
    assert "mixpert.emulate" not in str(mixpert.explain(coarse(layer), X, W))


def test_emulating_keeps_names_and_sources():
    before, after = mixpert.sites(network, X, W), mixpert.sites(coarse(network), X, W)
    assert [(x.name, x.source, x.depends_on) for x in before] == [(x.name, x.source, x.depends_on) for x in after]


def test_names_are_distinct_when_an_emulated_function_is_called_twice():
    twice = coarse(lambda x: x @ W @ W)
    assert len({site.name for site in mixpert.sites(lambda x: twice(twice(x)) @ W, X)}) == 5


def test_calls_in_loops_and_branches(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")

    def fn(x, w):
        x = lax.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, layer(s[1], w)), (0, x))[1]
        return lax.cond(x.sum() < 1e9, lambda: x @ w, lambda: w @ x)

    report = mixpert.explain(fn, X, W, config=CONFIG)
    assert [(site.name, site.calls, site.configs, site.int8_share) for site in report] == [
        ("while/body/layer/dot", 5, {CONFIG: 5}, 1),
        ("cond/0/dot", 0, {}, None),
        ("cond/1/dot", 1, {CONFIG: 1}, 1),
    ]
    assert report[0].work_share == 5 / 6
    assert "Limbs(2, products=3) x5" in str(report)


def test_backward_products_of_a_function_that_calls_mixpert():
    def loss(x, w):
        return jnp.sin(mixpert.dot_general(x, w, (((1,), (0,)), ((), ())), config=CONFIG) @ w).sum()

    report = mixpert.explain(jax.jit(jax.grad(loss)), X, W)
    assert [(site.name, site.calls, site.int8_share, site.native_because) for site in report] == [
        ("loss/dot", 1, 1, None),
        ("loss/dot#2", 1, 0, "it is outside emulate"),
        ("loss/dot:backward", 1, 0, "it is outside emulate"),
        ("loss/dot:backward#2", 1, 1, None),
    ]
    assert report.int8_share == 0.5


@pytest.mark.slow
def test_products_inside_shard_map_and_prepared_ones():
    mesh = jax.make_mesh((1,), ("rows",), (AxisType.Auto,))
    rows = PartitionSpec("rows")

    def fn(x, w):
        inner = functools.partial(lax.scan, lambda y, _: (y @ W, None), length=2)
        y = jax.shard_map(lambda x: inner(x)[0], mesh=mesh, in_specs=rows, out_specs=rows)(x)
        return mixpert.matmul(y, w, config=CONFIG)

    report = mixpert.explain(coarse(fn), X, mixpert.prepare(W, config=CONFIG))
    assert [site.configs for site in report] == [{CONFIG: 2}, {CONFIG: 1}]
    assert report[0].name == "shard_map/scan/dot"


@pytest.mark.slow
def test_newton_schulz_starts_on_int8_and_ends_on_the_fallback():
    """The iterates tend to the identity, whose zeros leave `|a| @ |b|` tiny off the diagonal."""

    def polar(x):
        return lax.fori_loop(0, 6, lambda _, x: 1.5 * x - 0.5 * (x @ x.T) @ x, (x + x.T) / 2)

    start = np.eye(16, dtype=np.float32) + 0.05 * random(0, (16, 16))
    report = mixpert.explain(mixpert.emulate(polar, scheme="residues", fallback="raise"), start)
    gram = report["scan/dot"]
    assert gram.calls == len(gram.int8_shares) == sum(gram.configs.values()) == 6
    assert gram.int8_shares[0] == 1
    assert gram.int8_shares[-1] == gram.int8_share < 0.5
    assert gram.reason in str(report)


def test_arrays_survive_a_function_that_donates_them():
    x = jnp.asarray(X)
    mixpert.explain(coarse(lambda x: jax.jit(jnp.sin, donate_argnums=0)(x) @ W), x)
    assert not x.is_deleted()


def test_explain_refuses_tracers_and_odd_calls():
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda x: mixpert.explain(layer, x, W))(X)
    with pytest.raises(TypeError, match="two operands"):
        mixpert.explain(X)
