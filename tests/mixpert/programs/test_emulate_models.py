"""Flax linen and Equinox models, and JAX's own solvers and layers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import sweep
from programs import assert_all_emulated, assert_coarse, coarse, in_float64, relative_error
from reference import random

import mixpert

nn, eqx = map(pytest.importorskip, ("flax.linen", "equinox"))

X = random(0, (8, 8))


def test_equinox_model_as_argument_or_closed_over():
    model = eqx.nn.MLP(8, 8, 8, 1, key=jax.random.key(0))
    expected = jax.vmap(model)(X)
    assert_coarse(coarse(lambda model, x: jax.vmap(model)(x))(model, X), expected)
    assert_coarse(jax.vmap(coarse(model))(X), expected)
    loss = coarse(lambda model, x: jax.vmap(model)(x).sum())
    assert_all_emulated(lambda x: eqx.filter_jit(eqx.filter_grad(loss))(model, x), X)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = x + nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        return x + nn.Dense(32)(nn.gelu(nn.Dense(32)(nn.LayerNorm()(x))))


class Cnn(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.relu(nn.Conv(8, (3, 3), strides=2)(x))
        return nn.Dense(4)(nn.avg_pool(x, (2, 2), (2, 2)).reshape(len(x), -1))


def linen(model, shape):
    x = random(1, shape)
    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    leaves, structure = jax.tree.flatten(shapes)
    return model.apply, jax.tree.unflatten(structure, [random(i, s.shape) / 6 for i, s in enumerate(leaves)]), x


def mlp():
    arrays, rest = eqx.partition(eqx.nn.MLP(32, 32, 32, 2, key=jax.random.key(0)), eqx.is_array)
    return lambda arrays, x: jax.vmap(eqx.combine(arrays, rest))(x), arrays, random(1, (32, 32))


def gmres():
    def solve(a, b):
        return jax.scipy.sparse.linalg.gmres(a, b, tol=1e-6, restart=12, maxiter=3, solve_method="incremental")[0]

    return solve, random(0, (128, 128)) / 40 + np.eye(128, dtype=np.float32), random(1, (128,))


def attention():
    return lambda qk, v: jax.nn.dot_product_attention(*qk, v), random(0, (2, 1, 16, 2, 16)), random(1, (1, 16, 2, 16))


MODELS = {
    "transformer": lambda: linen(Block(), (2, 16, 32)),
    "cnn": lambda: linen(Cnn(), (8, 8, 8, 3)),
    "mlp": mlp,
    "gmres": gmres,
    "attention": attention,
}


def with_gradient(fn):
    def both(parameters, x):
        result, pullback = jax.vjp(fn, parameters, x)
        return result, pullback(jnp.cos(result))[0]

    return both


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_no_native_product_is_left(name):
    fn, *args = MODELS[name]()
    for emulated in (mixpert.emulate(fn), with_gradient(mixpert.emulate(fn)), mixpert.emulate(with_gradient(fn))):
        assert_all_emulated(emulated, *args)


def test_query_key_and_value_run_as_one():
    fn, *args = MODELS["transformer"]()
    listing = mixpert.sites(mixpert.emulate(fn), *args)
    names = [f"Block/MultiHeadDotProductAttention_0/{part}/dot" for part in ("query", "key", "value")]
    assert listing[names[1]].name == " + ".join(names)
    assert len(listing) == len(mixpert.sites(fn, *args)) - 2


@pytest.mark.slow
@sweep("name", MODELS, always=["mlp"])
def test_int8_serves_and_agrees_with_float64(name):
    fn, *args = MODELS[name]()
    emulated = with_gradient(mixpert.emulate(fn, scheme="residues"))
    results = []  # taken from the run that is explained, since a second would compile the loops anew
    report = mixpert.explain(lambda *args: jax.debug.callback(results.extend, emulated(*args)), *args)
    jax.effects_barrier()
    assert report.int8_share >= 0.9
    for actual, expected in zip(results, in_float64(with_gradient(fn), *args), strict=True):
        assert relative_error(actual, expected) < 3e-6
