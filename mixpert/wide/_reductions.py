"""Sums, products and orders along axes, on words."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.lib.array_utils import normalize_axis_tuple

from .._arithmetic.floats import real_parts
from .._arithmetic.words import Words, by_part, order_keys
from .._jax.ieee import needing_ieee
from .._jax.settings import standard_rules
from .._jax.sharding import placed_by_xla
from .._jax.word_primitive import emulated_on_words
from .._options import BackendName, WordOptions
from . import _functions as functions
from ._math.expansions import exponent_of, padded, power_of_two
from ._primitive import value

Axes: TypeAlias = int | Sequence[int] | None


def _axes(axis: Axes, x: Words) -> tuple[int, ...]:
    return tuple(sorted(normalize_axis_tuple(range(x[0].ndim) if axis is None else axis, x[0].ndim)))


def terms_along(x: Words, axis: Axes) -> int:
    return math.prod(x[0].shape[index] for index in _axes(axis, x))


@standard_rules()
def exact_sum(count: int, x: Words, axis: Axes, keepdims: bool = False, backend: BackendName | None = None) -> Words:
    """The nearest words, as a product with ones."""
    axes = _axes(axis, x)
    dot = functools.partial(lax.dot_general, dimension_numbers=((axes, tuple(range(len(axes)))), ((), ())))

    def of_part(part: Words) -> Words:
        ones = jnp.ones([part[0].shape[index] for index in axes], part[0].dtype)
        return emulated_on_words(dot, WordOptions(tol=0, backend=backend, words=count), part, (ones,))

    return tuple(lax.expand_dims(word, axes * keepdims) for word in by_part(of_part, x))


def _over_last_axis(reduce: Callable[[Words], Any]) -> Callable[[Words, Axes, bool], Any]:
    """A reduction over any axes, from one over the last."""

    @functools.partial(jax.jit, static_argnums=(1, 2))
    def run(x: Words, axes: tuple[int, ...], keepdims: bool) -> Any:
        def merged(word: Array) -> Array:
            others = [index for index in range(word.ndim) if index not in axes]
            return word.transpose(*others, *axes).reshape(
                *(word.shape[index] for index in others), terms_along(x, axes)
            )

        like = jax.eval_shape(lambda word: word.sum(axes), x[0])
        result = placed_by_xla(lambda words: reduce(tuple(map(merged, words))), like, x)
        return jax.tree.map(lambda word: lax.expand_dims(word, axes * keepdims), result)

    return standard_rules()(lambda x, axis, keepdims: run(x, _axes(axis, x), keepdims))


def _running(combine: Callable[[Any, Any], Any], state: Any, axis: int) -> Any:
    """Each value combined with all before it, in doubling steps. They are a loop, so that one step is compiled."""
    first = jax.tree.leaves(state)[0]
    position = lax.broadcasted_iota(np.int32, first.shape, axis)

    def step(state: Any, distance: Array) -> tuple[Any, None]:
        combined = combine(jax.tree.map(lambda x: jnp.roll(x, distance, axis), state), state)
        return jax.tree.map(functools.partial(jnp.where, position >= distance), combined, state), None

    return lax.scan(step, state, 1 << jnp.arange(max(first.shape[axis] - 1, 0).bit_length(), dtype=np.int32))[0]


@standard_rules()
@functools.partial(jax.jit, static_argnums=1)
def running_sums(x: Words, axis: int) -> Words:
    """With a word more. A run of terms can overflow where no sum from the start does, and is then added again."""
    count = len(x)

    def run(words: Words) -> Words:
        def mended(sums: Words, exponent: Array) -> Words:
            lowered = padded(functions.times_power_of_two(count, words, -exponent), count + 1)
            found = _running(functools.partial(functions.add, count + 1), lowered, axis)[:count]
            raised = functions.times_power_of_two(count, found, exponent)
            return tuple(jnp.where(jnp.isfinite(sums[0]), old, new) for old, new in zip(sums, raised, strict=True))

        def attempt(sums: Words, exponent: Array) -> tuple[Words, None]:
            return lax.cond(jnp.isfinite(sums[0]).all(), lambda *_: sums, mended, sums, exponent), None

        return lax.scan(attempt, (jnp.full_like(words[0], jnp.inf),) * count, jnp.array([0, 2]))[0]

    return tuple(placed_by_xla(run, jax.typeof(x[0]), x))


@jax.custom_jvp
def _product(x: Words) -> Words:
    """With a word more, and with the exponents apart, so that only the result can leave the range."""
    count, real = len(x), np.finfo(x[0].dtype).dtype
    if x[0].shape[-1] == 0:
        return padded([jnp.ones(x[0].shape[:-1], x[0].dtype)], count)

    def exponent(words: Words) -> Array:
        size = functools.reduce(jnp.maximum, map(jnp.abs, real_parts(lax.stop_gradient(words[0]))))
        return jnp.where(lax.is_finite(size), exponent_of(size), 0)

    def combine(a: tuple[Words, Array], b: tuple[Words, Array]) -> tuple[Words, Array]:
        words = functions.multiply(count + 1, a[0], b[0])
        own = jnp.maximum(exponent(words), -jnp.finfo(real).nmant)
        scaled = by_part(lambda part: tuple(word * power_of_two(-own, real) for word in part), words)
        return scaled, a[1] + b[1] + own

    start = exponent(functions.rounded(1, x))
    fractions = padded(functions.times_power_of_two(count, x, -start), count + 1)
    words, total = jax.tree.map(lambda z: z[..., -1], _running(combine, (fractions, start), x[0].ndim - 1))
    return functions.times_power_of_two(count, words[:count], jnp.clip(total, -(1 << 20), 1 << 20))


@_product.defjvp
@standard_rules()
def _(primals: tuple[Words], tangents: tuple[Words]) -> tuple[Words, Words]:
    """The exponents would take a tangent out of the range, and beside a zero they say nothing of it."""
    [x], [change] = primals, tangents
    _, tangent = jax.jvp(lambda word: word.prod(-1), functions.rounded(1, x), (value(change),))
    return _product(x), padded([tangent], len(x))


def _keys(x: Words) -> list[Array]:
    if jnp.iscomplexobj(x[0]):
        raise TypeError("Complex values have no order. Compare abs(x), x.real or x.imag.")
    first, *others = lax.stop_gradient(x)
    return order_keys((needing_ieee(first), *others))


def _place_of_largest(x: Words) -> Array:
    """The first, or that of a NaN."""
    if x[0].shape[-1] == 0:
        raise ValueError(
            "An empty axis has no largest or smallest value. Reduce over another, or check the size first."
        )
    is_largest = jnp.ones_like(x[0], bool)
    for key in _keys(x):
        is_largest &= key == key.max(-1, keepdims=True, where=is_largest, initial=jnp.iinfo(key.dtype).min)
    return is_largest.argmax(-1)


def _largest(x: Words) -> Words:
    place = _place_of_largest(x)[..., None]
    return tuple(jnp.take_along_axis(word, place, -1)[..., 0] for word in x)


product = _over_last_axis(_product)
largest, place_of_largest = map(_over_last_axis, (_largest, _place_of_largest))


@standard_rules()
@functools.partial(jax.jit, static_argnums=(1, 2))
def sorting_order(x: Words, axis: int, descending: bool) -> Array:
    """Equal values keep their order."""

    def run(words: Words) -> Array:
        return jnp.lexsort([-key if descending else key for key in reversed(_keys(words))], axis)

    return jnp.asarray(placed_by_xla(run, jax.typeof(x[0]), x))


@standard_rules()
@functools.partial(jax.jit, static_argnums=2)
def in_order(x: Words, order: Array, axis: int) -> Words:
    def run(words: Words, order: Array) -> Words:
        return tuple(jnp.take_along_axis(word, order, axis) for word in words)

    return tuple(placed_by_xla(run, jax.typeof(x[0]), x, order))
