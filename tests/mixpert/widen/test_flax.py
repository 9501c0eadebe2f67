"""Flax models run under `widen` as they are, and keep every word."""

import jax
import mpmath
import numpy as np
import pytest
from checks import slow
from digits import assert_right, each, exact

from mixpert import MultiWord, widen

linen, nnx, nn = (pytest.importorskip(x, exc_type=ImportError) for x in ("flax.linen", "flax.nnx", "mixpert.apps.nn"))

X = np.random.default_rng(0).standard_normal((3, 4), np.float32)


def test_a_flax_model_updates_its_state():
    model = nnx.BatchNorm(4, rngs=nnx.Rngs(0))
    found = widen(lambda model, x: model(x))(model, X)
    centred = exact(X) - (mean := exact(X).sum(0) / 3)
    assert_right(found, centred / each(mpmath.sqrt, (centred**2).sum(0) / 3 + mpmath.mpf("1e-5")))
    assert_right(model.mean.get_value(), mean / 100)


class Cnn(linen.Module):
    @linen.compact
    def __call__(self, x):
        x = linen.max_pool(linen.gelu(linen.Conv(3, (3, 3), strides=2)(x)), (2, 2))
        x = linen.Dropout(0.25, deterministic=False)(linen.avg_pool(linen.GroupNorm(1)(x), (2, 2)))
        return linen.MultiHeadDotProductAttention(1)(x.reshape(len(x), -1, 3)).var()


def assert_more_words_agree(function, *args):
    """Floats show that it is the same function, and three words that the second of two is right."""
    in_floats = jax.jit(function)(*args)
    two, three = (jax.tree.leaves(widen(function, n)(*args), lambda x: isinstance(x, MultiWord)) for n in (2, 3))
    largest = max(abs(x).max() for x in jax.tree.leaves(in_floats))
    for plain, a, b in zip(jax.tree.leaves(in_floats), two, three, strict=True):
        assert abs(a - plain).max() < 1e-6 * largest  # attention's softmax is in float32
        assert abs(a - b).max() < 1e-27 * largest


@slow
def test_the_gradient_of_a_network_with_convolutions_pools_and_dropout():
    x, key = np.random.default_rng(0).standard_normal((2, 8, 8, 2)), jax.random.key(0)
    weights = jax.tree.map(np.float64, Cnn().init(key, x))
    assert_more_words_agree(jax.grad(lambda weights: Cnn().apply(weights, x, rngs={"dropout": key})), weights)


@slow
@pytest.mark.parametrize("scheme", ["native", None])
def test_bert(scheme):
    sizes = {"hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = nn.BertConfig(vocab_size=20, max_position_embeddings=8, **sizes)
    graph, state = nnx.split(nn.Bert(config, rngs=nnx.Rngs(0), scheme=scheme))
    ids = np.arange(12).reshape(2, 6)
    assert_more_words_agree(lambda state: nnx.merge(graph, state)(ids, ids < 10), jax.tree.map(np.float64, state))
