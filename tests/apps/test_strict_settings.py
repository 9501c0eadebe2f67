"""JAX's strict settings change no answer."""

import contextlib
import functools

import jax
import numpy as np
import pytest
from checks import sweep
from reference import random

from mixpert.apps.linalg import cho_solve, cholesky, lstsq, solve
from mixpert.apps.neighbors import kmeans, knn, similarity

pytestmark = pytest.mark.slow

ROOT = random(0, (40, 60))
MATRIX = ROOT @ ROOT.T


def read(result):
    assert "converged=True" in repr(result) or isinstance(result.status, jax.core.Tracer)
    return result.value, result.converged


APPS = {
    "solve": lambda a, b: read(solve(a, b)),
    "lstsq": lambda a, b: read(lstsq(a, b)),
    "cholesky": lambda a, b: read(cholesky(a + (b - b))),  # JAX would transfer the zero gradient of an unused b
    "cho_solve": lambda a, b: read(cho_solve(a, b)),
    "knn": lambda a, b: tuple(knn(a, b, 1)),
    "kmeans": lambda a, b: (kmeans(a, 3).centers, None),
}


@contextlib.contextmanager
def strictly():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.transfer_guard("disallow"):
        yield


def assert_same(found, expected, tol=0):
    for x, y in zip(*map(jax.tree.leaves, jax.device_get((found, expected))), strict=True):
        np.testing.assert_allclose(np.float64(x), np.float64(y), rtol=0, atol=tol * abs(np.float64(y)).max())


def operands(order):
    return jax.device_put((MATRIX[:order, :order], ROOT[:order, :order]))


@sweep("name", APPS)
@pytest.mark.parametrize("order", [4, 40])
def test_strict_promotion_and_no_implicit_transfer(name, order):
    arrays, app = operands(order), APPS[name]
    with strictly():
        found = app(*arrays), jax.jit(app)(*arrays)
    assert_same(found, (app(*arrays),) * 2)


def pulled_back(app, *arrays):
    if app is APPS["kmeans"]:  # which has only forward derivatives
        return jax.jvp(lambda *x: app(*x)[0], arrays, arrays)[1]
    value, pull = jax.vjp(lambda *x: app(*x)[0], *arrays)
    return pull(value)


@sweep("name", APPS)
def test_derivatives_under_those_settings(name):
    arrays, gradient = operands(4), functools.partial(pulled_back, APPS[name])
    with strictly():
        found = jax.jit(gradient)(*arrays), gradient(*arrays)
    assert_same(found, (gradient(*arrays),) * 2, 1e-5)


@sweep("name", APPS)
def test_no_nan_shows_without_jit(name):
    arrays, app = operands(4), APPS[name]
    with jax.debug_nans(True), jax.disable_jit():
        found = app(*arrays), pulled_back(app, *arrays)
    assert_same(found, (app(*arrays), pulled_back(app, *arrays)), 1e-5)


def test_similarity_and_the_layers_under_every_setting():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    from mixpert.apps import nn

    counts, x = jax.device_put((np.arange(12, dtype=np.int32).reshape(3, 4), ROOT[:3, :4]))
    layers = nn.MLP([4, 5, 2], rngs=nnx.Rngs(0)), nn.Attention(4, 2, rngs=nnx.Rngs(0))
    sizes = {"hidden_size": 4, "intermediate_size": 5, "num_attention_heads": 2, "num_hidden_layers": 1}
    bert = nn.Bert(nn.BertConfig(vocab_size=12, **sizes), rngs=nnx.Rngs(0))

    def run():
        return similarity(counts).value, [layer(x) for layer in layers], bert(counts)

    with strictly():
        strict = run()
        nn.prepare(layers[0])
        prepared = run()
    with jax.debug_nans(True), jax.disable_jit():
        stepwise = run()
    assert_same((strict, prepared, stepwise), (run(),) * 3, 1e-5)
