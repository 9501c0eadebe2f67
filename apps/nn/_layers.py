"""The layers. Each takes `matmul`'s options, which hold for its backward products too, or `scheme="native"`."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import DTypeLike

import mixpert
from mixpert._arithmetic.settings import standard_rules
from mixpert._linalg.products import native


class NamedProduct(nnx.Module):
    """One product of a layer, with its options and the name that `tune` and `explain` show for it."""

    def __init__(self, name: str, **options: Any) -> None:
        self.name = name
        self.configure(**options)

    @standard_rules()
    def configure(self, **options: Any) -> None:
        if options.get("scheme") != "native":
            # A bad option is reported here, and not at the first call.
            jax.eval_shape(functools.partial(mixpert.matmul, **options), *[jnp.zeros((1, 1), float)] * 2)
        self._options = tuple(options.items())

    @property
    def options(self) -> dict[str, Any]:
        return dict(self._options)

    @property
    def is_native(self) -> bool:
        return self.options.get("scheme") == "native"

    def multiply(self, a: Array, b: Any) -> Array:
        with jax.named_scope(self.name):
            return native(a, b) if self.is_native else mixpert.matmul(a, b, **self.options)


class PackedKernel(nnx.Variable[Any]):
    """A prepared kernel without its floats. It is not a `Param`, so optimizers leave it alone."""


class Linear(NamedProduct):
    """`x @ kernel + bias`, with the parameters and initial values of `nnx.Linear`.

    With `bound="normwise"`, the bits of an output row depend on no other row of the batch.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        *,
        rngs: nnx.Rngs,
        use_bias: bool = True,
        param_dtype: DTypeLike = jnp.float32,
        name: str = "linear",
        **options: Any,
    ) -> None:
        super().__init__(name, **options)
        plain = nnx.Linear(in_features, out_features, use_bias=use_bias, param_dtype=param_dtype, rngs=rngs)
        self.kernel, self.bias = plain.kernel, plain.bias

    def configure(self, **options: Any) -> None:
        super().configure(**options)
        self.packing: PackedKernel | None = nnx.data(None)

    @standard_rules()
    def prepare(self) -> None:
        if self.is_native:
            return
        options = {name: value for name, value in self.options.items() if name != "fallback"}

        def pack(kernel: Array) -> Any:
            if kernel.ndim > 2:  # the layers of a scan
                return jax.vmap(pack)(kernel)
            return dataclasses.replace(mixpert.prepare(kernel, **options), values=None)  # type: ignore[arg-type]

        self.packing = PackedKernel(pack(self.kernel[...]))

    @standard_rules()
    def __call__(self, x: Array) -> Array:
        kernel: Any = self.kernel[...]
        if self.packing is not None and jnp.result_type(x, kernel) == kernel.dtype:
            # `matmul` notices a packing that the kernel has moved on from, and packs again.
            kernel = dataclasses.replace(self.packing.get_value(), values=kernel)
        y = self.multiply(x, kernel)
        return y if self.bias is None else y + self.bias[...]


class MLP(nnx.Module):
    """Linear layers through the sizes in `features`, with `activation` between them."""

    def __init__(
        self,
        features: Sequence[int],
        *,
        rngs: nnx.Rngs,
        activation: Callable[[Array], Array] = jax.nn.relu,
        param_dtype: DTypeLike = jnp.float32,
        **options: Any,
    ) -> None:
        if len(features) < 2:
            raise ValueError(f"features needs at least the input's size and the output's, not {features}.")
        self.activation = activation
        self.layers = nnx.List(
            Linear(*sizes, rngs=rngs, param_dtype=param_dtype, name=f"mlp_{index}", **options)
            for index, sizes in enumerate(itertools.pairwise(features))
        )

    def __call__(self, x: Array) -> Array:
        first, *rest = self.layers
        return functools.reduce(lambda x, layer: layer(self.activation(x)), rest, first(x))


class Attention(nnx.Module):
    """Multi-head self-attention over (..., length, features). Q, K and V are one product, so x is packed once."""

    def __init__(
        self, features: int, heads: int, *, rngs: nnx.Rngs, param_dtype: DTypeLike = jnp.float32, **options: Any
    ) -> None:
        if heads < 1 or features % heads:
            raise ValueError(f"{features} features cannot be split among {heads} heads. Use a divisor.")
        self.heads = heads
        self.qkv = Linear(features, 3 * features, rngs=rngs, param_dtype=param_dtype, name="qkv", **options)
        self.scores, self.mix = NamedProduct("scores", **options), NamedProduct("mix", **options)
        self.out = Linear(features, features, rngs=rngs, param_dtype=param_dtype, name="out", **options)

    @standard_rules()
    def __call__(self, x: Array, mask: Array | None = None, *, is_causal: bool = False) -> Array:
        """`mask` is true where a query may see a key, and broadcasts to (..., heads, queries, keys)."""
        q, k, v = (y.reshape(*x.shape[:-1], self.heads, -1).swapaxes(-3, -2) for y in jnp.split(self.qkv(x), 3, -1))
        scores = self.scores.multiply(q, k.mT) / math.sqrt(q.shape[-1])
        visible = jnp.tri(x.shape[-2], dtype=bool) if is_causal else True
        visible = visible if mask is None else jnp.logical_and(visible, mask)
        weights = jax.nn.softmax(jnp.where(visible, scores, jnp.finfo(scores.dtype).min))
        return self.out(self.mix.multiply(weights, v).swapaxes(-3, -2).reshape(x.shape))


def sites_in(model: nnx.Module) -> Iterator[NamedProduct]:
    return (module for _, module in nnx.iter_modules(model) if isinstance(module, NamedProduct))


def prepare(model: nnx.Module) -> None:
    """Pack the kernel of every `Linear` in `model` once, for inference.

    If the kernels change later, results stay right but the gain is lost until this is called again.
    """
    for site in sites_in(model):
        if isinstance(site, Linear):
            site.prepare()


def unprepare(model: nnx.Module) -> None:
    """Drop the packings, as before more training or a checkpoint."""
    for site in sites_in(model):
        site.configure(**site.options)
