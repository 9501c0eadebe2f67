"""The BERT encoder (Devlin et al., 2019), without dropout."""

import dataclasses
import functools
import re
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array, lax
from safetensors import SafetensorError
from safetensors.numpy import load_file

import mixpert
from mixpert._arithmetic.settings import standard_rules

from ._files import Source, model_folder, read_json, required
from ._layers import MLP, Attention, sites_in

_exact_gelu = functools.partial(jax.nn.gelu, approximate=False)
_SUPPORTED = {"model_type": "bert", "hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class BertConfig:
    """Named as in Hugging Face's config.json."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_attention_heads: int
    num_hidden_layers: int
    max_position_embeddings: int = 512
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12


def _layer_norm(config: BertConfig, rngs: nnx.Rngs) -> nnx.LayerNorm:
    return nnx.LayerNorm(config.hidden_size, epsilon=config.layer_norm_eps, use_fast_variance=False, rngs=rngs)


class _Layer(nnx.Module):
    def __init__(self, config: BertConfig, rngs: nnx.Rngs, **options: Any) -> None:
        width = config.hidden_size
        self.attention = Attention(width, config.num_attention_heads, rngs=rngs, **options)
        self.mlp = MLP([width, config.intermediate_size, width], activation=_exact_gelu, rngs=rngs, **options)
        self.attention_norm, self.mlp_norm = _layer_norm(config, rngs), _layer_norm(config, rngs)

    def __call__(self, x: Array, mask: Array | None) -> Array:
        x = self.attention_norm(x + self.attention(x, mask))
        y: Array = self.mlp_norm(x + self.mlp(x))
        return y


class Bert(nnx.Module):
    """Token ids to hidden states. The layers are stacked and scanned, so six products are compiled at any depth."""

    def __init__(self, config: BertConfig, *, rngs: nnx.Rngs, **options: Any) -> None:
        self.config = config
        self.words, self.positions, self.types = (
            nnx.Embed(rows, config.hidden_size, rngs=rngs)
            for rows in (config.vocab_size, config.max_position_embeddings, config.type_vocab_size)
        )
        self.norm = _layer_norm(config, rngs)
        keys = jax.random.split(rngs.params(), config.num_hidden_layers)
        self.layers = nnx.vmap(lambda key: _Layer(config, nnx.Rngs(key), **options))(keys)

    @standard_rules()
    def __call__(self, ids: Array, mask: Array | None = None, types: Array | None = None) -> Array:
        """Each argument is (batch, length), and `mask` is false on padding."""
        if (length := ids.shape[-1]) > (most := self.config.max_position_embeddings):
            raise ValueError(f"The model takes at most {most} tokens, not {length}. Truncate the input.")
        types = jnp.zeros_like(ids) if types is None else types
        x = self.norm(self.words(ids) + self.types(types) + self.positions.embedding[:length])
        visible = None if mask is None else mask[..., None, None, :]
        graph, stacked = nnx.split(self.layers)
        hidden: Array = lax.scan(lambda x, state: (nnx.merge(graph, state)(x, visible), None), x, stacked)[0]
        return hidden

    def with_options(self, **options: Any) -> Self:
        """A copy that shares these weights, with other options for every product."""
        copy = nnx.clone(self)
        for site in sites_in(copy):
            site.configure(**options)
        return copy

    def use(self, plan: "mixpert.Plan") -> None:
        """Give each product the setting that `tune` chose for it."""
        sites = list(sites_in(self))
        planned = {site.name: [x for x in plan.sites if site.name in x.name.split("/")] for site in sites}
        if missing := [name for name, found in planned.items() if len(found) != 1]:
            raise ValueError(f"The plan has no one setting for {', '.join(missing)}. Tune this encoder for its own.")
        for site in sites:
            tol = planned[site.name][0].tol
            scheme = "native" if tol is None else plan.scheme
            site.configure(tol=tol, bound=plan.bound, scheme=scheme, backend=site.options.get("backend"))

    @classmethod
    @standard_rules()
    def load(cls, source: Source, **options: Any) -> Self:
        """From a name on Hugging Face, or a folder with config.json and model.safetensors."""
        folder = model_folder(source)
        fields = read_json(required(folder, "config.json"))
        for name, supported in _SUPPORTED.items():
            if fields.get(name, supported) != supported:
                raise ValueError(f"{source} has {name}={fields[name]!r}, and only {supported!r} is supported.")
        config = BertConfig(**{x.name: fields[x.name] for x in dataclasses.fields(BertConfig) if x.name in fields})
        model = nnx.eval_shape(lambda: cls(config, rngs=nnx.Rngs(0), **options))
        path = required(folder, "model.safetensors")
        try:
            model._read({_plain_name(name): values for name, values in load_file(path).items()})
        except KeyError as error:
            raise ValueError(f"{path} has no tensor {error}, so it is not a BERT encoder of this config.") from None
        except SafetensorError as error:
            raise ValueError(f"{path} is damaged: {error}. Download it again.") from None
        return model

    def _read(self, tensors: dict[str, Any]) -> None:
        def fill(parameter: Any, values: Any) -> None:
            if parameter.get_value().shape != values.shape:
                raise ValueError(f"A tensor of shape {values.shape} in model.safetensors does not fit config.json.")
            parameter.set_value(jnp.asarray(values, jnp.float32))

        def stacked(kind: str, *names: str) -> Any:
            """PyTorch keeps a kernel transposed."""
            layers = range(self.config.num_hidden_layers)
            return np.stack([np.hstack([tensors[f"encoder.layer.{i}.{x}.{kind}"].T for x in names]) for i in layers])

        for table, name in ((self.words, "word"), (self.positions, "position"), (self.types, "token_type")):
            fill(table.embedding, tensors[f"embeddings.{name}_embeddings.weight"])
        fill(self.norm.scale, tensors["embeddings.LayerNorm.weight"])
        fill(self.norm.bias, tensors["embeddings.LayerNorm.bias"])
        attention, (up, down) = self.layers.attention, self.layers.mlp.layers
        for module, *names in (
            (attention.qkv, "attention.self.query", "attention.self.key", "attention.self.value"),
            (attention.out, "attention.output.dense"),
            (self.layers.attention_norm, "attention.output.LayerNorm"),
            (up, "intermediate.dense"),
            (down, "output.dense"),
            (self.layers.mlp_norm, "output.LayerNorm"),
        ):
            fill(module.scale if isinstance(module, nnx.LayerNorm) else module.kernel, stacked("weight", *names))
            fill(module.bias, stacked("bias", *names))


def _plain_name(name: str) -> str:
    """A checkpoint with a task's head has a prefix, and the first ones named a layer norm's parameters in Greek."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name.removeprefix("bert.")))
