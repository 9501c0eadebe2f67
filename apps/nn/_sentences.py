"""Text to embeddings, with the tokenizer, pooling and normalisation of a sentence-transformers model."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

import mixpert
from mixpert._arithmetic.settings import standard_rules

from ._bert import Bert
from ._extra import needing
from ._files import Source, model_folder, read_json, required
from ._layers import prepare

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_SHORTEST_LENGTH = 32
_FEW_SENTENCES = 8


def _bucket(size: int, least: int) -> int:
    """Each shape is compiled, so sizes are rounded up to a power of two."""
    return max(1 << (size - 1).bit_length(), least)


class Pooling(NamedTuple):
    first_token: bool  # or else the mean of the tokens
    normalize: bool

    @standard_rules()
    def __call__(self, hidden: Array, mask: Array) -> Array:
        pooled = hidden[:, 0] if self.first_token else jnp.mean(hidden, 1, where=mask[..., None])
        return pooled / jnp.linalg.norm(pooled, axis=1, keepdims=True) if self.normalize else pooled


@functools.partial(jax.jit, static_argnames=("graph", "pooling"))
def _embed(graph: Any, pooling: Pooling, state: Any, ids: Array, mask: Array) -> Array:
    return pooling(nnx.merge(graph, state)(ids, mask), mask)


@dataclass
class SentenceEncoder:
    model: Bert
    tokenizer: Any
    pooling: Pooling

    @classmethod
    def load(cls, source: Source = DEFAULT_MODEL, **options: Any) -> Self:
        """From a name on Hugging Face or a folder, with prepared weights. The options are the layers'."""
        with needing("tokenizers"):
            from tokenizers import Tokenizer, Truncation

        folder = model_folder(source)
        modes = read_json(folder / "1_Pooling" / "config.json", {"pooling_mode_mean_tokens": True})
        modes = [name for name, is_on in modes.items() if name.startswith("pooling_mode") and is_on]
        steps = [module["type"].rpartition(".")[2] for module in read_json(folder / "modules.json", [])]
        if modes not in (["pooling_mode_mean_tokens"], ["pooling_mode_cls_token"]) or "Dense" in steps:
            raise ValueError(f"{source} pools in a way that is not supported. Use Bert.load, and pool its output.")

        model = Bert.load(folder, **options)
        prepare(model)
        tokenizer = Tokenizer.from_file(required(folder, "tokenizer.json"))
        settings = read_json(folder / "sentence_bert_config.json", {})
        tokenizer.truncation = Truncation(settings.get("max_seq_length", model.config.max_position_embeddings))
        tokenizer.padding = None
        return cls(model, tokenizer.compile(), Pooling(modes == ["pooling_mode_cls_token"], "Normalize" in steps))

    def tokenize(self, sentences: Sequence[str]) -> tuple[Array, Array]:
        """Ids and a mask. The length is padded to 32, 64, 128 and so on, so that new text seldom compiles."""
        ids, mask = jax.device_put(self._padded(sentences))
        return ids, mask

    @standard_rules()
    def encode(self, sentences: Sequence[str], batch_size: int = 32) -> Array:
        """One embedding per sentence. Text past the model's length is cut off."""
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        ids, mask = self._padded(sentences)
        graph, state = nnx.split(self.model)
        size = min(batch_size, _bucket(len(ids), _FEW_SENTENCES) if len(ids) > 1 else 1)
        # The last batch is filled up from the first sentences, so that it has the same shape.
        batches = ((start + np.arange(size)) % len(ids) for start in range(0, len(ids), size))
        return jnp.concatenate([_embed(graph, self.pooling, state, ids[x], mask[x]) for x in batches])[: len(ids)]

    def _padded(self, sentences: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """On the host, since JAX would compile each step again for each count of sentences."""
        if isinstance(sentences, str) or not len(sentences):
            raise ValueError("Pass a list of at least one sentence.")
        rows = [list(encoding.ids) for encoding in self.tokenizer.encode_batch(list(sentences))]
        lengths = np.array([len(row) for row in rows])
        length = min(_bucket(int(lengths.max()), _SHORTEST_LENGTH), self.model.config.max_position_embeddings)
        ids = np.array([row + [0] * (length - len(row)) for row in rows], np.int32)
        return ids, np.arange(length) < lengths[:, None]

    def tune(self, sentences: Sequence[str], tol: float, **options: Any) -> "mixpert.Plan":
        """Let `mixpert.tune` choose each product's setting for a relative error of `tol` on these sentences.

        The options are `tune`'s. The plan is in use on return; `use` applies a saved one.
        """
        graph, state = nnx.split(self.model.with_options(scheme="native"))
        embed = functools.partial(_embed, graph, self.pooling)
        plan = mixpert.tune(embed, state, *self.tokenize(sentences), tol=tol, **options)
        self.use(plan)
        return plan

    def use(self, plan: "mixpert.Plan") -> None:
        self.model.use(plan)
        prepare(self.model)
