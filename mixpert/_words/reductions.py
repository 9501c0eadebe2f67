"""Sums, products, running sums and maxima of words along axes, as JAX primitives."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.interpreters import batching
from numpy.lib.array_utils import normalize_axis_tuple

from .._arithmetic.floats import integer_type, real_type
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words, by_part, order_keys, padded
from .._engines.cpu.backend import CpuBackend
from .._jax.sharding import placed_by_xla
from .._jax.word_primitive import emulated_on_words
from .._options import BackendName, WordOptions
from . import along_axis
from .primitive import abstract_result, primitive_of

Axes: TypeAlias = int | Sequence[int] | None


def axes_of(axis: Axes, x: Words) -> tuple[int, ...]:
    return tuple(sorted(normalize_axis_tuple(range(x[0].ndim) if axis is None else axis, x[0].ndim)))


@standard_rules()
def sum_as_product(count: int, x: Words, axis: Axes, backend: BackendName | None = None) -> Words:
    """Return the nearest words to the sum along the axes, found as a matrix product with ones."""
    axes = axes_of(axis, x)
    dot = functools.partial(lax.dot_general, dimension_numbers=((axes, tuple(range(len(axes)))), ((), ())))
    # Without the barrier, XLA would work out all that the product does to the ones while it compiles.
    one = lax.optimization_barrier(jnp.ones((), real_type(x[0].dtype)))
    ones = jnp.broadcast_to(one, [x[0].shape[index] for index in axes])
    options = WordOptions(tol=0, backend=backend, words=count)
    return by_part(lambda part: emulated_on_words(dot, options, part, (ones,)), x)


def _as_columns(word: Array, axes: tuple[int, ...]) -> Array:
    """Reshape to a batch of matrices whose columns run along the axes. Nothing moves if those are neighbours."""
    first = min(axes, default=0)
    others = [index for index in range(word.ndim) if index not in axes]
    groups = others[:first], axes, others[first:]
    moved = word.transpose([index for group in groups for index in group])
    return moved.reshape([math.prod(word.shape[index] for index in group) for group in groups])


def _reduced_shape(word: Array, axes: tuple[int, ...]) -> list[int]:
    return [size for index, size in enumerate(word.shape) if index not in axes]


def _sum(*words: Array, kernel: str | None, count: int, axes: tuple[int, ...]) -> Sequence[Array]:
    if kernel is None or not words[0].size:
        return sum_as_product(count, words, axes)
    found = along_axis.sums_in_engine([_as_columns(x, axes) for x in words], count, kernel)
    return [x.reshape(_reduced_shape(words[0], axes)) for x in found]


def _product(*words: Array, kernel: str | None, count: int, axes: tuple[int, ...]) -> Sequence[Array]:
    if not words[0].size:
        return padded([words[0].prod(axes)], count)
    found = along_axis.products([_as_columns(x, axes) for x in words], count, kernel)
    return [x.reshape(_reduced_shape(words[0], axes)) for x in found]


def _running_sums(*words: Array, kernel: str | None, count: int, axes: tuple[int, ...]) -> Sequence[Array]:
    found = along_axis.running_sums([_as_columns(x, axes) for x in words], count, kernel)
    return [x.reshape(words[0].shape) for x in found]


def _place_of_largest(*words: Array, kernel: str | None, count: int, axes: tuple[int, ...]) -> Sequence[Array]:
    columns, dtype = tuple(_as_columns(x, axes) for x in words), integer_type(words[0].dtype)
    if kernel is not None and words[0].size:
        like = jax.ShapeDtypeStruct(columns[0].shape[::2], dtype)
        [found] = CpuBackend(kernel=kernel).call("largest", columns, [like], words=len(words))
    else:
        is_largest = jnp.ones_like(columns[0], bool)
        for key in order_keys(columns):
            is_largest &= key == key.max(1, keepdims=True, where=is_largest, initial=jnp.iinfo(key.dtype).min)
        found = lax.argmax(is_largest, 1, dtype)
    return [found.reshape(_reduced_shape(words[0], axes))]


def _along_axes(name: str, run: Callable[..., Sequence[Array]], plain: Callable[..., Array]) -> core.Primitive:
    """Make the primitive for a function along axes. `plain`, the same function of floats, gives its result's shape."""
    primitive = primitive_of(f"mixpert_wide_{name}", run)

    def abstract_eval(*words: Any, count: int, axes: tuple[int, ...]) -> list[Any]:
        return [abstract_result(plain, words[:1], jax.sharding.get_abstract_mesh(), axes=axes)] * count

    def batch(axis: Any, words: Words, mapped: Sequence[Any], *, count: int, axes: tuple[int, ...]) -> tuple[Any, Any]:
        if all(own is None for own in mapped):
            return primitive.bind(*words, count=count, axes=axes), [None] * count
        pairs = zip(words, mapped, strict=True)
        moved = (batching.bdim_at_front(x, own, axis.size, axis.explicit_mesh_axis) for x, own in pairs)
        return primitive.bind(*moved, count=count, axes=tuple(index + 1 for index in axes)), [0] * count

    primitive.def_abstract_eval(abstract_eval)
    batching.fancy_primitive_batchers[primitive] = batch
    return primitive


_sum_p = _along_axes("sum", _sum, lambda x, axes: x.sum(axes))
_product_p = _along_axes("prod", _product, lambda x, axes: x.prod(axes))
_running_sums_p = _along_axes("cumsum", _running_sums, lambda x, axes: x.cumsum(*axes))
_place_p = _along_axes("argmax", _place_of_largest, lambda x, axes: x.sum(axes).astype(integer_type(x.dtype)))


def place_of_largest(x: Words, axes: Sequence[int]) -> Array:
    """Return the index of the first largest value, or of a NaN, with the axes flattened into one."""
    if jnp.iscomplexobj(x[0]):
        raise TypeError("Complex values have no order. Compare abs(x), x.real or x.imag.")
    return jnp.asarray(_place_p.bind(*lax.stop_gradient(x), count=1, axes=tuple(sorted(axes)))[0])


def largest(x: Words, axes: Sequence[int]) -> Words:
    own, places = tuple(sorted(axes)), place_of_largest(x, axes)

    def taken(words: Words, places: Array) -> Words:
        columns = [_as_columns(word, own) for word in words]
        rows = places.reshape(len(columns[0]), 1, columns[0].shape[2])
        return tuple(jnp.take_along_axis(word, rows, 1, mode="clip").reshape(places.shape) for word in columns)

    return tuple(placed_by_xla(taken, jax.typeof(places), x, places))


def exact_sum(count: int, x: Words, axes: Sequence[int]) -> Words:
    return tuple(_sum_p.bind(*x, count=count, axes=tuple(sorted(axes))))


def product_along(count: int, x: Words, axes: Sequence[int]) -> Words:
    return tuple(_product_p.bind(*x, count=count, axes=tuple(sorted(axes))))


def running_sums(x: Words, axis: int) -> Words:
    return tuple(_running_sums_p.bind(*x, count=len(x), axes=(axis,)))
