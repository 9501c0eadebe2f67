"""Flax NNX models, which change in place."""

import functools

import jax.numpy as jnp
import pytest
from programs import assert_all_emulated, assert_coarse, coarse
from reference import random

import mixpert

nnx = pytest.importorskip("flax.nnx", reason="needs a Flax whose NNX imports with this JAX", exc_type=ImportError)

X = random(0, (8, 8))


class Normalized(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.linear = nnx.Linear(8, 8, rngs=rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.linear(x)))

    def twice(self, x):
        return self(self(x))


global_model = None


def through_a_global(x):
    return global_model(x)


def with_global(model, transform):
    global global_model
    global_model = model
    result = transform(lambda x: through_a_global(x))(X)
    assert global_model is model
    return result


WAYS = {
    "argument": lambda model, transform: transform(lambda model, x: model(x))(model, X),
    "in a dict": lambda model, transform: transform(lambda x, parts: parts["model"](x))(X, parts={"model": model}),
    "twice": lambda model, transform: transform(lambda a, b: a(b(X)))(model, model),
    "itself": lambda model, transform: transform(model)(X),
    "method": lambda model, transform: transform(model.twice)(X),
    "partial": lambda model, transform: transform(functools.partial(Normalized.twice, model))(X),
    "closed over": lambda model, transform: transform(lambda x: model(x))(X),
    "global": with_global,
    "inside nnx.jit": lambda model, transform: nnx.jit(transform(lambda model, x: model(x)))(model, X),
    "around nnx.jit": lambda model, transform: transform(nnx.jit(lambda model, x: model(x)))(model, X),
}


@pytest.mark.parametrize("way", WAYS)
def test_nnx_state_updates_are_kept(way):
    native, emulated = Normalized(), Normalized()
    assert_coarse(WAYS[way](emulated, coarse), WAYS[way](native, lambda fn: fn))
    assert_coarse(emulated.norm.mean[...], native.norm.mean[...])
    assert emulated.dropout.rngs.count[...] == native.dropout.rngs.count[...] > 0


def test_nnx_model_that_is_only_read_can_be_closed_over_under_jit():
    model = nnx.Linear(8, 8, rngs=nnx.Rngs(0))
    for fn in (model, lambda x: model(x)):
        assert_all_emulated(coarse(fn), X)


def test_nnx_training_step():
    def step(model, x):
        gradients = nnx.grad(lambda model: jnp.sin(model(x)).sum())(model)
        model.kernel[...] -= gradients["kernel"][...]
        model.seen = nnx.Intermediate(x.sum())

    native, emulated = (nnx.Linear(8, 8, rngs=nnx.Rngs(0)) for _ in range(2))
    step(native, X)
    coarse(step)(emulated, X)
    assert_coarse(emulated.kernel[...], native.kernel[...])
    assert emulated.seen[...] == pytest.approx(X.sum(), rel=1e-5)


def test_explain_leaves_a_model_as_it_was():
    model = Normalized()
    assert mixpert.explain(coarse(model), X).int8_share == 1
    assert not model.norm.mean[...].any()
