import dataclasses
import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from reference import random
from safetensors.numpy import save_file
from sklearn.datasets import load_digits

import mixpert
from mixpert._programs.emulate.plan import PlannedSite

# A new JAX can come out before a Flax that imports with it.
nn, nnx, optax = (pytest.importorskip(x, exc_type=ImportError) for x in ("mixpert.apps.nn", "flax.nnx", "optax"))

SENTENCES = ["The cat sits outside.", "Integer units multiply matrices quickly.", "A naïve café in 東京", ""]
VERSION_1 = Path(__file__).parents[1] / "mixpert" / "programs" / "data" / "plan_version_1.json"
TINY = {"vocab_size": 9, "hidden_size": 8, "intermediate_size": 16, "num_attention_heads": 2, "num_hidden_layers": 2}


@pytest.mark.slow
def test_a_prepared_layer_has_the_same_bits_in_any_batch_and_follows_its_kernel():
    layer, x = nn.Linear(48, 40, rngs=nnx.Rngs(0), bound="normwise", tol=1e-3), random(0, (6, 48))
    nn.prepare(layer)
    assert layer.packing.get_value().config.products <= 4
    y = layer(x)
    assert 1e-6 < np.abs(y - x @ layer.kernel[...]).max() < 1e-3  # the error shows that INT8 ran
    np.testing.assert_array_equal(layer(x * np.float32([1, 1e6, 0, 3, 1e-9, 7])[:, None])[0], y[0])
    layer.kernel[...] *= 2
    np.testing.assert_array_equal(layer(x), 2 * y)
    nn.unprepare(layer)
    assert len(jax.tree.leaves(nnx.state(layer))) == 2


@pytest.mark.slow
def test_attention_and_its_gradient_agree_with_jax():
    layer, x = nn.Attention(16, 2, rngs=nnx.Rngs(0), bound="normwise"), random(1, (2, 8, 16))
    mask = (np.arange(8) < np.array([[8], [5]]))[:, None, None]

    def plain(x):
        q, k, v = (y.reshape(2, 8, 2, 8) for y in jnp.split(x @ layer.qkv.kernel[...], 3, -1))
        return jax.nn.dot_product_attention(q, k, v, mask=mask, is_causal=True).reshape(x.shape) @ layer.out.kernel[...]

    def with_gradient(f):
        return jax.jit(jax.value_and_grad(lambda x: jnp.sin(f(x)).mean()))(x)

    for got, expected in zip(
        with_gradient(lambda x: layer(x, mask, is_causal=True)), with_gradient(plain), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=2e-7)


@pytest.mark.slow
def test_an_mlp_trains_on_the_digits_to_float32s_accuracy():
    x, labels = load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)

    def trained_accuracy(**options):
        model = nn.MLP([64, 64, 10], rngs=nnx.Rngs(0), **options)
        optimizer = nnx.Optimizer(model, optax.adam(0.02), wrt=nnx.Param)

        @nnx.jit
        def step(model, optimizer):
            def loss(model):
                logits = model(x)
                return optax.softmax_cross_entropy_with_integer_labels(logits, labels)[::2].mean(), logits

            gradients, logits = nnx.grad(loss, has_aux=True)(model)
            optimizer.update(model, gradients)
            return (logits.argmax(1) == labels)[1::2].mean()

        return [step(model, optimizer) for _ in range(60)][-1]

    native = trained_accuracy(scheme="native")
    assert native > 0.95
    assert trained_accuracy(bound="normwise", tol=1e-3) >= native - 0.003


def test_bad_options_are_reported_when_the_layer_is_made():
    with pytest.raises(ValueError, match="bound='loose'"):
        nn.MLP([4, 4], rngs=nnx.Rngs(0), bound="loose")
    with pytest.raises(ValueError, match="divisor"):
        nn.Attention(10, 3, rngs=nnx.Rngs(0))


def test_a_model_that_cannot_be_downloaded_says_how_to_pass_a_folder(monkeypatch):
    def refuse(*args, **kwargs):
        raise ConnectionError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(OSError, match=r"no route.*pass a folder that holds config\.json"):
        nn.SentenceEncoder.load()


@pytest.mark.parametrize("package", ["huggingface_hub", "tokenizers"])
def test_a_missing_package_names_its_install_command(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install -U '\.\[nn\]'"):
        nn.SentenceEncoder.load("no/folder")


def test_a_folder_that_is_not_a_bert_encoder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        nn.Bert.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2"}))
    with pytest.raises(ValueError, match="model_type='gpt2'"):
        nn.Bert.load(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(TINY))
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ValueError, match="damaged"):
        nn.Bert.load(tmp_path)
    save_file({"other": np.zeros(1)}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="has no tensor"):
        nn.Bert.load(tmp_path)


@pytest.mark.slow
def test_a_plan_brings_its_bound():
    model = nn.Bert(nn.BertConfig(**TINY), rngs=nnx.Rngs(0), scheme="native")
    ids = jnp.ones((1, 4), int)
    graph, state = nnx.split(model)
    found = mixpert.sites(lambda state: nnx.merge(graph, state)(ids, ids), state)
    sites = tuple(PlannedSite.of(site, 1e-3) for site in found)
    model.use(dataclasses.replace(mixpert.Plan.load(VERSION_1), sites=sites, bound="normwise"))
    assert model.layers.attention.qkv.options["bound"] == "normwise"


@pytest.fixture(scope="module")
def encoder():
    return nn.SentenceEncoder.load("sentence-transformers/all-MiniLM-L6-v2", bound="normwise")


@pytest.mark.slow
def test_bert_agrees_with_onnx_runtime(encoder):
    import onnxruntime
    from huggingface_hub import hf_hub_download

    ids, mask = (np.asarray(x, np.int64) for x in encoder.tokenize(SENTENCES))
    assert ids[0, :8].tolist() == [101, 1996, 4937, 7719, 2648, 1012, 102, 0]
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    hidden = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
    summed = (hidden * mask[..., None]).sum(1)
    assert encoder.model.layers.attention.qkv.packing.get_value().config is not None
    np.testing.assert_allclose(encoder.encode(SENTENCES), summed / np.linalg.norm(summed, axis=1)[:, None], atol=1e-5)


@pytest.mark.slow
def test_new_text_does_not_compile_the_model_again(encoder, caplog):
    jax.clear_caches()
    with jax.log_compiles():
        encoder.encode(["One.", "Two words."])
        embeddings = encoder.encode(
            ["A sentence that is a good deal longer than those were, at twenty tokens or so."] * 5
        )
    assert embeddings.shape == (5, 384)
    assert sum(record.message.startswith("Compiling jit(_embed)") for record in caplog.records) == 1


@pytest.mark.slow
def test_tune_chooses_berts_settings(encoder):
    tuned = nn.SentenceEncoder(encoder.model.with_options(), encoder.tokenizer, encoder.pooling)
    plan = tuned.tune(SENTENCES, 1e-5, tolerances=[1e-6], progress=False)
    assert isinstance(plan, mixpert.Plan)
    assert len(plan.sites) == 6
    assert plan.error <= 1e-5
    assert tuned.model.layers.attention.qkv.options["tol"] == plan.sites[0].tol
