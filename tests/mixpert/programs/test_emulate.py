"""`emulate` reaches every product, wherever it stands and whatever is applied around it."""

import functools
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import sweep
from jax import lax
from jax.sharding import AxisType, PartitionSpec
from programs import assert_all_emulated, assert_coarse, coarse, count_products, relative_error
from reference import assert_same_bits, entrywise_error, random, rounded_product

import mixpert

X, W = random(0, (8, 8)), random(1, (8, 8)) / 3


@jax.custom_jvp
def with_jvp_rule(x, w):
    return x @ w


with_jvp_rule.defjvp(lambda primals, dots: (primals[0] @ primals[1], dots[0] @ primals[1] + primals[0] @ dots[1]))


@jax.custom_vjp
def with_vjp_rule(x, w):
    return x @ w


with_vjp_rule.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (g @ saved[1].T, saved[0].T @ g))

leaves_work_native = pytest.mark.filterwarnings("ignore::mixpert.UnreachedWarning")  # test_emulate_reach.py tests that


def sharded(x, w):
    mesh = jax.make_mesh((1,), ("rows",), (AxisType.Auto,))
    rows = PartitionSpec("rows")
    return jax.shard_map(jax.jit(lambda x, w: x @ w), mesh=mesh, in_specs=(rows, PartitionSpec()), out_specs=rows)(x, w)


def looped(x, w):
    return lax.while_loop(lambda state: state[0] < 2, lambda state: (state[0] + 1, state[1] @ w), (0, x))[1]


PROGRAMS = {
    "plain": lambda x, w: jnp.tanh(x @ w),
    "einsum": lambda x, w: jnp.einsum("ij,jk->ik", x, w),
    "jit": jax.jit(lambda x, w: jax.jit(jnp.dot)(x, w) + 1),
    "scan": lambda x, w: lax.scan(lambda c, s: (c @ w * s, c), x, jnp.arange(1.0, 3.0), reverse=True)[1].sum(0),
    "while_loop": looped,
    "cond": lambda x, w: lax.cond(x[0, 0] > -9, lambda: x @ w, lambda: w @ x),
    "remat": jax.checkpoint(lambda x, w: jnp.tanh(x @ w)),
    "shard_map": sharded,
    "custom_jvp": with_jvp_rule,
    "custom_vjp": with_vjp_rule,
    "linear_solve": lambda x, w: lax.custom_linear_solve(lambda y: w @ y, x, lambda _, b: w.T @ b, lambda _, b: w @ b),
}


def gradient(fn):
    return jax.grad(lambda x, w: jnp.sin(fn(x, w)).sum(), (0, 1))


@pytest.mark.parametrize("name", PROGRAMS)
def test_products_are_reached(name):
    fn = PROGRAMS[name]
    assert_all_emulated(coarse(fn, strict=True), X, W)
    assert_coarse(coarse(fn)(X, W), fn(X, W))


@pytest.mark.parametrize("name", PROGRAMS)
def test_either_order_with_transformations(name):
    fn = PROGRAMS[name]
    transformations = [jax.jit, jax.checkpoint, lambda fn: lambda x, w: jax.vmap(fn, (0, None))(x[None], w)]
    if name != "while_loop":
        transformations.append(gradient)
    if name != "custom_vjp":
        transformations.append(jax.jacfwd)
    for transform in transformations:
        assert_all_emulated(transform(coarse(fn)), X, W)
        assert_all_emulated(coarse(transform(fn)), X, W)


@pytest.mark.parametrize(
    "name", ["custom_jvp", "custom_vjp", *(pytest.param(x, marks=pytest.mark.slow) for x in ("scan", "linear_solve"))]
)
def test_gradients_are_right(name):
    fn = PROGRAMS[name]
    expected = gradient(fn)(X, W)
    assert_coarse(gradient(coarse(fn))(X, W), expected)
    assert_coarse(coarse(gradient(fn))(X, W), expected)


@leaves_work_native
def test_rule_with_a_product_that_its_function_lacks():
    @jax.custom_vjp
    def mixed(x, w):
        return x + w

    mixed.defvjp(lambda x, w: (x + w, w), lambda w, g: (g @ w, None))
    fn = jax.jit(mixed)
    assert_all_emulated(gradient(coarse(fn)), X, W)
    assert_coarse(gradient(coarse(fn))(X, W), gradient(fn)(X, W))


def test_rules_are_still_used():
    @jax.custom_jvp
    def straight_through(x):
        return jnp.round(x)

    straight_through.defjvp(lambda primals, dots: (jnp.round(primals[0]), dots[0]), symbolic_zeros=True)
    fn = coarse(lambda x: straight_through(x @ W).sum())
    assert_coarse(jax.grad(fn)(X), np.ones_like(X) @ W.T)


def test_second_derivative_through_a_rule():
    assert_all_emulated(jax.hessian(coarse(lambda x: (with_jvp_rule(x, W) ** 2).sum())), X)


def test_checkpoint_policy_still_saves_products():
    def block(policy):
        return gradient(coarse(jax.checkpoint(lambda x, w: jnp.sin(x @ w), policy=policy)))

    policies = jax.checkpoint_policies
    assert count_products(block(policies.nothing_saveable), X, W) == (0, 4)
    assert count_products(block(policies.dots_saveable), X, W) == (0, 3)
    assert count_products(block(policies.dots_with_no_batch_dims_saveable), X, W) == (0, 3)


def test_decorator_keeps_the_function():
    @mixpert.emulate(config=mixpert.Limbs(2, products=3))
    def layer(x, *, weights, activation, repeats, label):
        """Text."""
        for _ in range(repeats):
            x = activation(x @ weights["w"])
        return {"x": x, "label": label, "nothing": None}

    result = layer(X, weights={"w": W}, activation=jnp.abs, repeats=2, label="kept")
    assert (layer.__name__, layer.__doc__, result["label"], result["nothing"]) == ("layer", "Text.", "kept", None)
    assert_coarse(result["x"], abs(abs(X @ W) @ W))
    assert_all_emulated(mixpert.emulate(jnp.matmul), X, W)


def test_numpy_arguments_and_constant_results():
    product, constant = coarse(lambda x, w: (x @ w, jnp.float32(2)))(np.float64(X), np.float64(W))
    assert_coarse(product, X @ W)
    assert (product.dtype, isinstance(constant, jax.Array), constant) == (np.float32, True, 2)


@pytest.mark.slow
def test_data_parallel_program():
    def fn(images, w):
        y = lax.conv(images, w.reshape(4, 4, 2, 2), (1, 1), "VALID").reshape(8, -1)
        rows = PartitionSpec("rows")
        gram = jax.shard_map(lambda y: lax.psum(y.T @ y, "rows"), in_specs=rows, out_specs=PartitionSpec())
        return gram(y[:, :8] @ w)

    images = random(2, (8, 4, 3, 3))
    with jax.set_mesh(jax.make_mesh((2,), ("rows",), (AxisType.Explicit,))):
        spread = jax.device_put(images, PartitionSpec("rows"))
        assert_all_emulated(coarse(fn), spread, W)
        assert_coarse(jax.jit(coarse(fn))(spread, W), jax.jit(fn)(spread, W))
        assert [(site.calls, site.int8_share) for site in mixpert.explain(coarse(fn), spread, W)] == [
            (1, 1),
            (1, 1),
            (2, 1),
        ]


@leaves_work_native
def test_narrow_floats_and_integers_stay():
    for dtype in (jnp.bfloat16, jnp.float16, jnp.int8):
        x = jnp.asarray(X, dtype)
        assert count_products(coarse(lambda x: jnp.dot(x, x, preferred_element_type=jnp.float32), strict=True), x) == (
            1,
            0,
        )
        assert count_products(coarse(lambda x: x @ x), x) == (1, 0)
    assert_all_emulated(coarse(jnp.matmul), X.astype(jnp.bfloat16), W)
    assert_all_emulated(coarse(jnp.matmul), X.astype(np.complex64), W)


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (jnp.bfloat16, jnp.bfloat16),
        pytest.param(jnp.float16, jnp.float16, marks=pytest.mark.exhaustive),
        pytest.param(jnp.bfloat16, jnp.float32, marks=pytest.mark.exhaustive),
        pytest.param(jnp.int16, jnp.float32, marks=pytest.mark.exhaustive),
    ],
)
@leaves_work_native
def test_narrow_products_are_rounded_correctly(dtype, result):
    a, b = (np.array(x).astype(dtype) for x in ([[2**14, 1, -(2**14)]], [[2**14], [3], [2**14]]))
    inner = jax.jit(functools.partial(jnp.dot, preferred_element_type=result))
    fn = mixpert.emulate(inner, tol=0, strict=True)
    for run in (fn, jax.jit(fn)):
        assert_same_bits(run(a, b), rounded_product(a, b, result))
    assert count_products(mixpert.emulate(inner, tol=0, where=lambda site: False), a, b) == (1, 0)
    assert count_products(coarse(inner), a, b) == (1, 0)


def test_products_of_mixpert_keep_their_options():
    fn = functools.partial(mixpert.matmul, config=mixpert.Limbs(2, products=3))
    np.testing.assert_array_equal(mixpert.emulate(fn, config=mixpert.Limbs(1))(X, W), fn(X, W))


def test_effects_are_kept_in_order():
    seen = []

    def fn(x, w):
        jax.debug.callback(lambda: seen.append("before"), ordered=True)
        total = jax.new_ref(jnp.zeros_like(x))

        def add(_, carry):
            total[...] += x @ w
            return carry

        lax.fori_loop(0, 2, add, 0)
        jax.debug.callback(lambda: seen.append("after"), ordered=True)
        return total[...]

    assert_coarse(coarse(fn)(X, W), 2 * X @ W)
    jax.effects_barrier()
    assert seen == ["before", "after"]


def test_compiled_call_is_rewritten_once():
    inner = jax.jit(lambda x, w: jax.nn.relu(x @ w))
    first, second = (jax.make_jaxpr(lambda x, w: coarse(inner)(x, w))(X, W) for _ in range(2))
    assert first.eqns[0].params["jaxpr"] is second.eqns[0].params["jaxpr"]


def projections(x, weights):
    return [(x @ w.T + 1) for w in weights]


@pytest.mark.parametrize(
    "fn",
    [
        projections,
        lambda x, weights: [w @ x for w in weights],
        pytest.param(
            lambda x, weights: [
                jnp.einsum("bi,bij->bj", x, jnp.stack([weights[0]] * 8)),
                jnp.einsum("bi,kibj->bkj", x, jnp.stack([weights[1][:3]] * 2).reshape(3, 1, 8, 2).repeat(8, 1)),
            ],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_shared_operand_is_packed_once(fn):
    weights = [W, random(2, (8, 8)), random(3, (8, 8))]
    assert count_products(coarse(fn), X, weights) == (0, 1)
    assert count_products(coarse(fn, share_operands=False), X, weights)[1] > 1
    together, apart = coarse(fn)(X, weights), coarse(fn, share_operands=False)(X, weights)
    assert_coarse(together, fn(X, weights))
    assert relative_error(together, apart) == 0


def gated(w):
    return (X @ w) * jnp.tanh(X @ W)


AROUND = {
    "nothing": lambda fn: fn,
    "jit": jax.jit,
    "remat": jax.checkpoint,
    "vmap": lambda fn: lambda w: jax.vmap(fn)(w[None])[0],
    "scan": lambda fn: lambda w: lax.map(fn, w[None])[0],
    "cond": lambda fn: lambda w: lax.cond(jnp.bool_(True), fn, jnp.zeros_like, w),
}


@sweep("name", AROUND, always=["nothing", "jit", "remat"])
def test_transpose_where_one_of_two_joined_products_is_linear(name):
    assert count_products(coarse(gated), W) == (0, 1)
    for fn in (AROUND[name](coarse(gated)), coarse(AROUND[name](gated))):
        assert_coarse(jax.linear_transpose(fn, W)(X), jax.linear_transpose(gated, W)(X))


def test_derivative_of_a_joined_product_is_its_own():
    infinite = np.full_like(W, np.inf)
    fn = coarse(lambda x: (x @ W, x @ infinite))
    assert_coarse(jax.grad(lambda x: (fn(x)[0] * X).sum())(X), X @ W.T)


def test_product_that_needs_the_other_is_not_joined():
    def chained(x, w):
        return x @ jnp.tanh(x @ w)

    assert count_products(coarse(chained), X, W) == (0, 2)
    assert_coarse(coarse(chained)(X, W), chained(X, W))


@leaves_work_native
def test_strict_names_what_is_hidden():
    def fn(x):
        return jnp.linalg.qr(x @ x.T)

    assert count_products(coarse(fn), X) == (0, 1)
    with pytest.raises(mixpert.UnreachedError, match=r"qr at test_emulate.py:\d+: qr hides its products"):
        coarse(fn, strict=True)(X)


@leaves_work_native
def test_custom_root_is_reached_or_refused():
    def root(x):
        return lax.custom_root(lambda y: y - x, x, lambda _, y: y @ W, lambda _, y: y)

    (site,) = mixpert.sites(coarse(root), X)
    if site.is_unreached:
        with pytest.raises(mixpert.UnreachedError, match="CustomRoot"):
            coarse(root, strict=True)(X)
    else:
        assert_all_emulated(coarse(root), X)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: mixpert.emulate(X), TypeError, "Expected a function"),
        (lambda: mixpert.emulate(jnp.dot, tol=2), ValueError, "between 0 and 1"),
        (lambda: mixpert.emulate(jnp.dot, tolerance=0.1), TypeError, "no option tolerance"),
        (lambda: mixpert.emulate(jnp.dot, plan="plan.json"), TypeError, r"Plan.load\(path\)"),
        (lambda: mixpert.emulate(jnp.dot, tol=1e-12)(X, W), ValueError, "more than a float32 result can hold"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.slow
def test_promise_holds_for_joined_products():
    x = X * np.logspace(-6, 6, 8, dtype=np.float32)
    weights = [W / np.logspace(-6, 6, 8, dtype=np.float32)[:, None] * scale for scale in (1e-9, 1, 1e9)]
    results = mixpert.emulate(lambda x: [x @ w for w in weights], tol=1e-5, scheme="residues", fallback="raise")(x)
    assert max(entrywise_error(c, x, w) for c, w in zip(results, weights, strict=True)) <= 1e-5


@pytest.mark.slow
def test_import_is_light():
    code = "import sys, mixpert; print({'flax', 'rich', 'scipy', 'equinox'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.skipif(not hasattr(jax, "Inline"), reason="this JAX cannot ask XLA to inline late")
def test_equal_sites_share_their_code():
    def lowered(depth):
        fn = mixpert.emulate(
            lambda x, w: functools.reduce(lambda x, _: jnp.tanh(x @ w), range(depth), x), scheme="residues"
        )
        return jax.jit(fn).trace(X, W).lower(lowering_platforms=("cpu",)).as_text()

    one, many = lowered(1), lowered(12)
    assert many.count("stablehlo.dot_general") == one.count("stablehlo.dot_general") > 0
    assert many.count('inlineable = "xla_late"') == 12
