"""Flax NNX models, which change in place."""

import concurrent.futures
import functools
import sys
import threading

import jax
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
global_calls = 0


def through_a_global(x):
    return global_model(x)


def through_a_recursion(model, transform):
    def repeated(x, times=1):
        return repeated(model(x), times - 1) if times else x

    return transform(functools.partial(repeated, times=2))(X)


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
    "recursion": through_a_recursion,
    "inside nnx.jit": lambda model, transform: nnx.jit(transform(lambda model, x: model(x)))(model, X),
    "around nnx.jit": lambda model, transform: transform(nnx.jit(lambda model, x: model(x)))(model, X),
}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_nnx_state_updates_are_kept(way):
    native, emulated = Normalized(), Normalized()
    assert_coarse(WAYS[way](emulated, coarse), WAYS[way](native, lambda fn: fn))
    assert_coarse(emulated.norm.mean[...], native.norm.mean[...])
    assert emulated.dropout.rngs.count[...] == native.dropout.rngs.count[...] > 0


@pytest.mark.slow
def test_threads_never_see_a_copy_in_their_variable():
    global global_model
    model = global_model = Normalized()
    both_tracing, seen = threading.Barrier(2, timeout=60), []

    def look():
        seen.extend([id(cell.cell_contents), id(sys.modules[__name__].global_model)])

    def fn(x):
        y = global_model(model(x))
        both_tracing.wait()
        look()
        both_tracing.wait()
        return y

    cell = fn.__closure__[fn.__code__.co_freevars.index("model")]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(coarse(fn), [X, X]))
    look()
    assert seen == [id(model)] * 6
    assert not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(nnx.state(model)))
    assert model.norm.mean[...].any()


def test_function_still_assigns_its_other_variables():
    global global_model
    global_model, before, calls = Normalized(), global_calls, 0

    def fn(x):
        global global_calls
        nonlocal calls
        y = global_model(x)
        global_calls, calls = global_calls + 1, calls + 1
        return y

    coarse(fn)(X)
    assert (global_calls, calls) == (before + 1, 1)


def count_a_call():
    global global_calls
    global_calls += 1


def test_function_sees_what_a_callee_assigns():
    global global_model
    global_model, seen = Normalized(), []

    def fn(x):
        count_a_call()
        seen.append(global_calls)
        return global_model(x)

    coarse(fn)(X)
    assert seen[-1] == global_calls


@pytest.mark.parametrize("read", [lambda x: x.norm.mean[...], lambda x: x.dropout.rngs.count[...]])
def test_reading_updated_state_by_another_route_is_refused(read):
    model = Normalized()
    hidden = type("Holder", (), {"model": model})
    with pytest.raises(Exception, match="Pass the object as an argument"):
        coarse(lambda x: model(x) * read(hidden.model))(X)


def test_state_that_cannot_be_updated_is_refused():
    model = Normalized()
    hidden = type("Holder", (), {"model": model})
    for fn in (coarse(lambda x: hidden.model(x)), jax.jit(coarse(lambda x: model(x)))):
        with pytest.raises(Exception, match="Pass the object as an argument"):
            fn(X)
        assert not model.norm.mean[...].any()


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
