"""`einsum` keeps the promise over all its terms, also along an index that only one operand has."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive, sweep
from jax import lax
from jax.sharding import AxisType, PartitionSpec
from reference import assert_same_bits, entrywise_error, random, rounded_product

import mixpert
from mixpert._arithmetic import summed_terms
from mixpert._jax import summed

CANCELLING, ONE = np.float32([[1e30, 1, -1e30]]), np.float32([1])


def emulated(subscripts, *operands, **options):
    return mixpert.emulate(functools.partial(jnp.einsum, subscripts), **options)(*operands)


def eager_and_compiled(fn, *args):
    return fn(*args), jax.jit(fn)(*args)


both_ways = pytest.mark.parametrize("einsum", [mixpert.einsum, emulated])
eagerly_and_under_jit = pytest.mark.parametrize(
    "transform", [lambda fn: fn, pytest.param(jax.jit, marks=exhaustive)], ids=["eager", "jit"]
)


@both_ways
@eagerly_and_under_jit
def test_small_terms_are_not_absorbed(einsum, transform):
    x = np.float32([[1, *[2.0**-24] * 30]])
    for subscripts in ("ij,i->", "ij,j->"):
        assert transform(functools.partial(einsum, subscripts))(x, ONE) == 1 + 30 * 2.0**-24


@pytest.mark.slow
@both_ways
@eagerly_and_under_jit
def test_sum_that_cancels_and_its_gradient(einsum, transform):
    fn = jax.value_and_grad(functools.partial(einsum, "ij,i->", tol=0), (0, 1))
    value, (of_x, of_w) = transform(fn)(CANCELLING, ONE)
    assert (value, of_x.tolist(), of_w.tolist()) == (1, [[1, 1, 1]], [1])


@pytest.mark.slow
@sweep("tol", [0, None])
@sweep(
    "inside",
    [lambda fn: fn, jax.jit, jax.checkpoint, lambda fn: lambda *xs: lax.map(lambda _: fn(*xs), ONE)[0]],
    ids=["plain", "jit", "remat", "scan"],
)
@sweep(
    "fn",
    [functools.partial(jnp.einsum, "ij,i->"), lambda x, w: jnp.einsum(x, [0, 1], w, [0], [])],
    ids=["text", "labels"],
)
def test_gradient_in_either_order_with_emulate(fn, inside, tol):
    for order in (mixpert.emulate(jax.grad(inside(fn), 1), tol=tol), jax.grad(mixpert.emulate(inside(fn), tol=tol), 1)):
        assert order(CANCELLING, ONE) == 1


def in_a_branch(fn):
    """The other branch saves a value of the sum's shape, and the two share its place."""
    return lambda a, b: lax.cond(a[0, 0] < 100, fn, lambda a, b: jnp.sin(a[0]) @ b, a, b)


def in_a_loop(fn):
    return lambda a, b: lax.map(lambda x: fn(x, b), a[None])[0]


def on_a_mesh(fn):
    mesh, columns = jax.make_mesh((2,), ("x",), (AxisType.Auto,)), PartitionSpec(None, "x")
    return jax.shard_map(fn, mesh=mesh, in_specs=(PartitionSpec(), columns), out_specs=PartitionSpec("x"))


def with_a_rule(fn):
    own = jax.custom_vjp(fn)
    own.defvjp(functools.partial(jax.vjp, fn), lambda backward, change: backward(change))
    return own


AROUND = {
    "nested": lambda fn: jax.jit(in_a_loop(jax.jit(fn))),
    "branch": in_a_branch,
    "saved by remat": lambda fn: jax.checkpoint(fn, policy=jax.checkpoint_policies.everything_saveable),
    "shard_map": on_a_mesh,
    "custom rule": lambda fn: jax.jit(with_a_rule(fn)),
}


@pytest.mark.slow
@sweep("name", AROUND, always=["nested", "saved by remat", "custom rule"])
def test_a_sum_that_is_saved_for_the_backward_product_is_not_rounded(name):
    a, b, weights = random(0, (16, 16)), random(1, (16, 16)), random(2, (16,))
    fn = AROUND[name](functools.partial(jnp.einsum, "ij,jk->k"))
    gradient = mixpert.emulate(jax.grad(lambda a, b: (fn(a, b) * weights).sum(), 1), tol=0)
    assert_same_bits(gradient(a, b), rounded_product(a.T, np.tile(weights, (16, 1))))
    assert_same_bits(mixpert.emulate(fn, tol=0)(a, b), rounded_product(a.reshape(1, -1), np.tile(b, (16, 1)))[0])
    if name == "branch":
        a[0, 0] = 101
        assert_same_bits(gradient(a, b), rounded_product(jnp.sin(a[0])[:, None], weights[None]))


@pytest.mark.slow
def test_gradients_over_broadcast_batch_axes():
    batch, weight = CANCELLING.reshape(3, 1, 1), np.ones((1, 1, 1), np.float32)
    for product in (
        functools.partial(mixpert.matmul, tol=0),
        lambda x, w: mixpert.matmul(x, w[0], tol=0),
        functools.partial(mixpert.einsum, "...ij,...jk", tol=0),
        mixpert.emulate(jnp.matmul, tol=0),
        lambda x, w: jax.vmap(functools.partial(mixpert.matmul, tol=0), (0, None))(x, w[0]),
        lambda x, w: jax.vmap(functools.partial(mixpert.einsum, "ij,jk->", tol=0), (0, None))(x, w[0].repeat(2, 1) / 2),
    ):
        for gradient in eager_and_compiled(jax.grad(lambda x, w, own=product: own(x, w).sum(), 1), batch, weight):
            assert gradient == 1


def test_only_einsums_own_sums_join_a_product():
    def joins(fn, **options):
        return "mixpert_summed" in str(jax.make_jaxpr(mixpert.emulate(fn, **options))(CANCELLING, ONE))

    assert joins(lambda x, w: jnp.einsum(x, [0, 1], w, [0], []))
    assert not joins(lambda x, w: x.sum(1) @ w)
    assert not joins(lambda x, w: jnp.einsum(jnp.einsum(x, [0, 1], [0]), [0], w, [0]))
    assert not joins(functools.partial(jnp.einsum, "ij,i->"), where=lambda site: False)


def test_checkpoint_policy_saves_the_product():
    def count(policy):
        block = jax.checkpoint(lambda x, w: jnp.sin(jnp.einsum("ij,i->", x, w)), policy=policy)
        return str(jax.make_jaxpr(jax.grad(mixpert.emulate(block)))(CANCELLING, ONE)).count("= mixpert_summed")

    policies = jax.checkpoint_policies
    assert [count(x) for x in (policies.nothing_saveable, policies.dots_with_no_batch_dims_saveable)] == [2, 1]


@pytest.mark.parametrize(
    ("subscripts", "left", "right", "dtype", "tol"),
    [
        ("ij,jk->", (1000, 1000), (1000, 1000), np.float32, 0),
        *(
            pytest.param(*case, marks=exhaustive)
            for case in [
                ("ij,jk->", (1000, 1000), (1000, 1000), np.float32, None),
                ("ijp,jk->ik", (4096, 4096, 2), (4096, 4096), np.float32, 0),
                ("ijp,jk->ik", (4096, 4096, 2), (4096, 4096), jnp.bfloat16, None),
                ("ijp,jk->ik", (4096, 4096, 2), (4096, 4096), jnp.bfloat16, 0.01),
                ("ip,k->ik", (8192, 2), (8192,), np.complex64, 0),
                ("ij,i->", (1 << 25, 2), (1 << 25,), jnp.bfloat16, 0),
                ("ij,i->", (1 << 25, 2), (1 << 25,), np.float32, None),
                ("ij,ik->", (3, 1 << 24), (3, 1 << 24), np.float32, None),
                ("i,j->", (1 << 26,), (1 << 26,), jnp.bfloat16, 0),
            ]
        ),
    ],
)
def test_memory_limit(subscripts, left, right, dtype, tol):
    fn = jax.jit(functools.partial(mixpert.einsum, subscripts, tol=tol, backend="xla"))
    used = fn.lower(*(jax.ShapeDtypeStruct(x, dtype) for x in (left, right))).compile().memory_analysis()
    assert used.temp_size_in_bytes <= 3 * (used.argument_size_in_bytes + used.output_size_in_bytes) + 64e6


@pytest.mark.slow
def test_a_billion_terms():
    a, b = (np.round(random(seed, (1000, 1000)) * 2.0**20) for seed in (0, 1))
    exact = rounded_product(a.sum(0, np.float64), b.sum(1, np.float64), np.float32)
    assert_same_bits(mixpert.einsum("ij,jk->", a, b, tol=0), exact)


@pytest.mark.slow
@sweep("platform", ["cpu", "tpu"])
def test_stretches_tiles_and_platforms_change_no_bit(platform, monkeypatch):
    monkeypatch.setattr(summed_terms, "STRETCH", 3)
    monkeypatch.setattr(summed, "_FREE_BYTES", 10_000)
    monkeypatch.setattr(summed, "platform_of", lambda *_: platform)
    x, y = random(0, (2, 5, 11, 2)), random(1, (2, 11, 7))
    expected = np.stack([rounded_product(a.reshape(5, -1), b.repeat(2, 0)) for a, b in zip(x, y, strict=True)])
    assert_same_bits(mixpert.einsum("bijp,bjk->bik", x, y, tol=0), expected)


@pytest.mark.slow
@sweep("tol", [0, None])
def test_inf_and_nan_are_what_their_terms_sum_to(tol):
    x = np.float32([[1, 2], [1, 0], [1, -2], [np.inf, 1], [np.inf, -np.inf], [3e38, 3e38]])
    y = np.float32([2.0**-30, np.inf, -np.inf, 0, np.nan])
    with np.errstate(all="ignore"):
        expected = (x.astype(float)[:, None] * y[:, None]).sum(2).astype(np.float32)
    for result in eager_and_compiled(functools.partial(mixpert.einsum, "ip,k->ik", tol=tol), x, y):
        np.testing.assert_array_equal(result, expected)
    assert emulated("ii,j->", np.float32([[1, np.nan], [-5, 1]]), np.float32([np.inf]), tol=tol) == np.inf


@pytest.mark.slow
@sweep("tol", [0, None])
def test_wide_and_integer_operands_keep_their_digits(tol):
    for x, expected in (
        ([[1 + 2.0**-40, -1]], 2.0**-40),
        ([[1 + 2.0**-40 + 1j, -1]], 2.0**-40 + 1j),
        (jnp.int32([[2**24 + 1, -(2**24)]]), 1),
        (np.int64([[2**62 + 1, -(2**62)]]), 1),
        (np.int64([[-(2**63), 2**63 - 1]]), -1),
        (np.uint64([[2**64 - 1, 1]]), 2.0**64),
    ):
        dtype = np.complex64 if np.iscomplexobj(x) else np.float32
        assert_same_bits(mixpert.einsum("ij,i->", x, ONE, tol=tol), dtype(expected))
        gradient = jax.grad(lambda w, x=x: mixpert.einsum("ij,i->", x, w, tol=tol).real)
        assert_same_bits(jax.jit(gradient)(ONE), np.float32([expected.real]))
    assert_same_bits(mixpert.einsum("ii,i->", [[1 + 2.0**-40, 7], [7, -1]], [1.0, 1.0], tol=0), np.float32(2.0**-40))
    assert_same_bits(mixpert.einsum("i,i", [1 + 2.0**-40, -1], [1.0, 1.0], tol=0), np.float32(2.0**-40))


@pytest.mark.slow
def test_one_operand_and_integers():
    assert_same_bits(mixpert.einsum("ij->i", CANCELLING), ONE)
    assert_same_bits(mixpert.einsum("ij->ji", [[0.1, 0.2]]), np.float32([[0.1], [0.2]]))
    assert mixpert.einsum("ij,i->", jnp.int32([[2**30, 5]]), jnp.int32([1]), tol=0) == 2**30 + 5
    with pytest.raises(OverflowError, match="does not fit int32"):
        mixpert.einsum("ij,i->", jnp.int32([[2**30] * 4]), jnp.int32([1]), tol=0)


@pytest.mark.slow
@both_ways
def test_transformations(einsum):
    x, y = (np.round(8 * random(seed, shape)) for seed, shape in enumerate([(2, 3, 3, 4), (2, 3, 5)]))
    for transform in (
        jax.vmap,
        lambda fn: lambda x, y: jax.vmap(fn, (1, None))(x.swapaxes(0, 1), y[0]),
        lambda fn: lambda x, y: jax.vmap(fn, (None, 0))(x[0], y),
        lambda fn: lambda x, y: jax.jvp(fn, (x[0], y[0]), (x[1], y[1])),
        lambda fn: lambda x, y: jax.jacrev(fn, (0, 1))(x[0], y[0]),
    ):
        native = transform(functools.partial(jnp.einsum, "iip,iq->i"))
        for own in (transform(functools.partial(einsum, "iip,iq->i", tol=0)), mixpert.emulate(native, tol=0)):
            jax.tree.map(np.testing.assert_array_equal, own(x, y), native(x, y))


@pytest.mark.slow
@sweep("tol", [0, None])
@sweep("kind", [AxisType.Explicit, AxisType.Auto])
def test_sharded_operands(kind, tol):
    x, y = random(0, (4, 6, 2)), random(1, (6, 3))
    fn = functools.partial(mixpert.einsum, "ijp,jk->ik", tol=tol)
    expected, rows = fn(x, y), PartitionSpec("x")
    with jax.set_mesh(jax.make_mesh((2,), ("x",), (kind,))):
        for spec in (rows, PartitionSpec(None, None, "x")):
            for result in eager_and_compiled(fn, jax.device_put(x, spec), y):
                assert_same_bits(result, expected)
        each = jax.shard_map(fn, in_specs=(rows, PartitionSpec()), out_specs=rows)
        assert_same_bits(jax.jit(each)(jax.device_put(x, rows), y), expected)
        gradient = jax.jit(jax.grad(lambda x, y: each(x, y).sum(), 1))(jax.device_put(x, rows), y)
        np.testing.assert_allclose(gradient, x.sum((0, 2))[:, None].repeat(3, 1), atol=1e-5)


@pytest.mark.slow
def test_the_sums_are_multiplied_on_int8_at_a_site_of_the_same_name():
    x, y = random(0, (48, 64, 3)), random(1, (64, 48))
    fn = functools.partial(jnp.einsum, "ijp,jk->ik")
    assert entrywise_error(mixpert.emulate(fn)(x, y), x.reshape(48, -1), y.repeat(3, 0)) <= 2.0**-20
    [native], [site], [exact] = mixpert.sites(fn, x, y), *(mixpert.explain(fn, x, y, tol=t) for t in (1e-6, 0))
    assert (site.name, site.work, site.int8_share) == (native.name, math.prod(native.sizes), 1)
    assert exact.configs == {"direct": 1}
    plan = mixpert.tune(
        lambda x, y: fn(x, y) + mixpert.einsum("ijp,jk->ik", x, y),
        x,
        y,
        tol=1e-3,
        scheme="residues",
        cost="operations",
        tolerances=[1e-4],
        progress=False,
    )
    assert [site.name for site in plan.sites] == [native.name]
    assert 0 < plan.error < 1e-3


@pytest.mark.slow
@sweep("tol", [0, None])
def test_jaxs_strict_settings(tol):
    x, w = jnp.asarray(CANCELLING), jnp.asarray(ONE)
    with (
        jax.numpy_dtype_promotion("strict"),
        jax.numpy_rank_promotion("raise"),
        jax.transfer_guard("disallow"),
        jax.debug_nans(True),
        jax.disable_jit(True),
    ):
        results = [einsum("ij,i->", x, w, tol=tol) for einsum in (mixpert.einsum, emulated)]
    assert results == [1, 1]


def test_a_scope_that_looks_like_subscripts_keeps_the_users_operations():
    def pooled(x):
        with jax.named_scope("mask, pool"):
            return jax.lax.select(x > 1.75, x, 0 * x).astype(jnp.int8).astype(x.dtype).sum(1) @ jnp.ones(2)

    assert mixpert.emulate(pooled)(np.float32([[1.5, 2.5], [3, 4]])) == 9
