"""The largest value along axes, and its place."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.words import Words, order_keys
from .._jax.ieee import needing_ieee
from .._jax.settings import standard_rules
from .._jax.sharding import placed_by_xla
from .reductions import Axes, axes_of, terms_along


def _over_last_axis(reduce: Callable[[Words], Any]) -> Callable[[Words, Axes], Any]:
    """A reduction over any axes, from one over the last."""

    @functools.partial(jax.jit, static_argnums=1)
    def run(x: Words, axes: tuple[int, ...]) -> Any:
        def merged(word: Array) -> Array:
            others = [index for index in range(word.ndim) if index not in axes]
            return word.transpose(*others, *axes).reshape(
                *(word.shape[index] for index in others), terms_along(x, axes)
            )

        like = jax.eval_shape(lambda word: word.sum(axes), x[0])
        return placed_by_xla(lambda words: reduce(tuple(map(merged, words))), like, x)

    return standard_rules()(lambda x, axis: run(x, axes_of(axis, x)))


def _keys(x: Words) -> list[Array]:
    if jnp.iscomplexobj(x[0]):
        raise TypeError("Complex values have no order. Compare abs(x), x.real or x.imag.")
    first, *others = lax.stop_gradient(x)
    return order_keys((needing_ieee(first), *others))


def _place_of_largest(x: Words) -> Array:
    """The first, or that of a NaN."""
    is_largest = jnp.ones_like(x[0], bool)
    for key in _keys(x):
        is_largest &= key == key.max(-1, keepdims=True, where=is_largest, initial=jnp.iinfo(key.dtype).min)
    return is_largest.argmax(-1)


def _largest(x: Words) -> Words:
    place = _place_of_largest(x)[..., None]
    return tuple(jnp.take_along_axis(word, place, -1)[..., 0] for word in x)


largest, place_of_largest = map(_over_last_axis, (_largest, _place_of_largest))
