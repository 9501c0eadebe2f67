"""An MLP's inference and training, and BERT. Flax is imported only when one of them runs."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._measure import Case, Compute, Reading, Request, described, in_64_bits, relative_error, sample_rows

_TRAINING_STEPS = 20
_LEARNING_RATE = 0.2
_ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
_WORDS = "the a river engine market winter doctor signal garden carries repairs follows quietly under near before old"


def _normwise(tol: float | None) -> str:
    return f"normwise, tol={tol:g}" if tol else "normwise"


def _perceptrons(sizes: Sequence[int], seed: int, tol: float | None) -> tuple[Callable[..., Any], Callable[[], Any]]:
    """Makers of mixpert's MLP and of Flax's own, which start from the same weights."""
    from .. import nn  # isort: skip  # first, since it names the extra to install
    from flax import nnx

    def plain() -> Any:
        rngs = nnx.Rngs(seed)
        layers = [x for pair in itertools.pairwise(sizes) for x in (nnx.Linear(*pair, rngs=rngs), jax.nn.relu)]
        return nnx.Sequential(*layers[:-1])

    return lambda **options: nn.MLP(sizes, rngs=nnx.Rngs(seed), tol=tol, bound="normwise", **options), plain


def mlp(request: Request, tol: float | None = None) -> Case:
    """Inference with prepared weights, and a ReLU between them."""
    rng, n = request.rng, request.size
    made_up = (rng.standard_normal(shape, np.float32) for shape in ((n, n), (n, 4 * n), (4 * n, n)))
    x, *kernels = (np.asarray(x, np.float32) for x in request.inputs or made_up)
    shapes = [y.shape for y in (x, *kernels)]
    if any(len(shape) != 2 for shape in shapes) or any(a[1] != b[0] for a, b in itertools.pairwise(shapes)):
        raise ValueError(f"The shapes {shapes} do not chain. X is (samples, features), and a kernel is (in, out).")
    sizes = [shape[1] for shape in shapes]
    ours, plain = _perceptrons(sizes, request.seed, tol)

    def forward(model: Any) -> Compute:
        from flax import nnx

        from .. import nn

        for layer, kernel in zip((x for x in model.layers if hasattr(x, "kernel")), kernels, strict=True):
            layer.kernel[...] = jnp.asarray(kernel)
        nn.prepare(model)
        graph, state = nnx.split(model)
        return functools.partial(jax.jit(lambda state, x: nnx.merge(graph, state)(x)), state, jnp.asarray(x))

    def error(y: Any) -> float:
        rows = sample_rows(request, len(x))
        reference = functools.reduce(lambda y, w: np.maximum(y, 0) @ w, kernels[1:], in_64_bits(x[rows]) @ kernels[0])
        return relative_error(y[rows], reference)

    return Case(
        f"{len(x)} rows through {' > '.join(map(str, sizes))}",
        lambda **options: forward(ours(**options)),
        lambda y: Reading({"outputs": y}, _normwise(tol) + ", prepared"),
        "nnx.Linear",
        lambda: forward(plain()),
        "relative error",
        error,
    )


def train(request: Request, tol: float | None = 1e-3) -> Case:
    """Full-batch gradient descent on a classifier with one hidden layer."""
    rng, n = request.rng, request.size
    x, labels = request.inputs or (rng.standard_normal((2 * n, n)), rng.integers(0, 10, 2 * n))
    if x.ndim != 2 or labels.size != len(x) or not np.isfinite(x).all():
        raise ValueError(f"X must be a finite matrix with a row for each of the {labels.size} labels, not {x.shape}.")
    classes, labels = np.unique(labels.ravel(), return_inverse=True)
    x = jnp.asarray((x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1), jnp.float32)
    sizes = [x.shape[1], 2 * n, len(classes)]
    ours, plain = _perceptrons(sizes, request.seed, tol)

    def descent(model: Any) -> Compute:
        from flax import nnx

        graph, state = nnx.split(model)

        def last_loss(state: Any, x: Array) -> Array:
            def loss(state: Any) -> Array:
                return -jax.nn.log_softmax(nnx.merge(graph, state)(x))[np.arange(len(x)), labels].mean()

            def step(state: Any, _: None) -> tuple[Any, Array]:
                value, gradient = jax.value_and_grad(loss)(state)
                return jax.tree.map(lambda w, g: w - _LEARNING_RATE * g, state, gradient), value

            return lax.scan(step, state, length=_TRAINING_STEPS)[1][-1]

        return functools.partial(jax.jit(last_loss), state, x)

    return Case(
        f"{_TRAINING_STEPS} steps on {len(x)} rows, {' > '.join(map(str, sizes))}",
        lambda **options: descent(ours(**options)),
        lambda loss: Reading({"loss": loss}, _normwise(tol)),
        "nnx.Linear",
        lambda: descent(plain()),
        "last loss",
        float,
    )


def bert(request: Request, tol: float | None = None, model: str | None = None, tune: bool = False) -> Case:
    """With `tune`, `tol` is the embeddings' relative error. Otherwise it is each product's, normwise."""
    from .. import nn  # isort: skip  # first, since it names the extra to install
    from flax import nnx

    from ..nn._layers import sites_in

    (sentences,) = request.inputs or [[" ".join(row) for row in request.rng.choice(_WORDS.split(), (request.size, 62))]]
    plain = nn.SentenceEncoder.load(*[model] if model else [], scheme="native")
    picked: list[str] = []

    def set_up(scheme: Any, backend: Any) -> Compute:
        options = {"backend": backend} if tune else {"tol": tol, "bound": "normwise", "backend": backend}
        encoder = nn.SentenceEncoder(plain.model.with_options(scheme=scheme, **options), plain.tokenizer, plain.pooling)
        if tune and scheme != "native":
            encoder.tune(sentences[:8], tol or 1e-5, scheme=scheme, backend=backend)
            tols = {site.name: site.options["tol"] for site in sites_in(encoder.model)}
            picked.extend(f"{name} tol={x:.2g}" if x else f"{name} native" for name, x in tols.items())
        nn.prepare(encoder.model)
        return functools.partial(encoder.encode, sentences, len(sentences) if not request.inputs else 32)

    def library() -> Compute | None:
        import onnxruntime
        from huggingface_hub import hf_hub_download

        try:
            path = Path(model, "onnx", "model.onnx") if model else Path(hf_hub_download(_ONNX_MODEL, "onnx/model.onnx"))
        except Exception:  # the comparison is left out if its model cannot be had
            return None
        if not path.is_file():
            return None
        session = onnxruntime.InferenceSession(path)

        def encode(batch: Sequence[str]) -> Array:
            ids, mask = (np.asarray(x, np.int64) for x in plain.tokenize(batch))
            hidden = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
            return plain.pooling(hidden, jnp.asarray(mask, bool))

        return lambda: np.concatenate([encode(sentences[i : i + 32]) for i in range(0, len(sentences), 32)])

    @functools.cache
    def reference() -> Array:
        graph, state = nnx.split(plain.model)
        wide = nnx.merge(graph, jax.tree.map(lambda x: x.astype(jnp.float64), state))
        return nn.SentenceEncoder(wide, plain.tokenizer, plain.pooling).encode(sentences[:8])

    return Case(
        f"{model or 'all-MiniLM-L6-v2'}, {described(plain.tokenize(sentences)[0]).partition(' ')[2]} tokens",
        set_up,
        lambda embeddings: Reading({"embeddings": embeddings}, ", ".join(picked) or _normwise(tol) + ", prepared"),
        "ONNX Runtime",
        library,
        "relative error",
        lambda embeddings: relative_error(embeddings[:8], reference()),
    )
