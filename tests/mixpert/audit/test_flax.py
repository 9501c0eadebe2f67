"""Audits of Flax NNX models."""

import numpy as np
import pytest

import mixpert

nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

pytestmark = pytest.mark.slow
X = np.random.default_rng(0).standard_normal((2, 4, 8)).astype(np.float32)


def test_flaxs_fast_variance_is_found_in_its_own_file_and_the_model_is_left_unchanged():
    model = nnx.BatchNorm(8, rngs=nnx.Rngs(0))
    report = mixpert.audit(model, 300 + X)
    assert report.digits < 2.5
    assert report.lines[0].source.startswith("normalization.py:")
    assert report.cancellations[0].bits > 15
    assert not model.mean[...].any()


def test_the_gradient_of_attention_has_its_digits_though_that_of_the_keys_bias_is_zero():
    model = nnx.MultiHeadAttention(2, 8, decode=False, rngs=nnx.Rngs(0))
    report = mixpert.audit(nnx.grad(lambda model, x: (model(x) ** 2).mean()), model, X)
    assert 5.5 < report.digits < 7.5
    assert [path for path, x in report.outputs.items() if x.is_zero] == ["['key']['bias'].value"]
