"""Two primitives that mark where words come into a function that `widen` traces on plain arrays.

They are never run: their rules in the table take their place.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from .._arithmetic.words import Words
from .._jax.word_primitive import refuse_derivative
from .._jaxpr import jaxprs
from .._jaxpr.jaxprs import Jaxpr

traced_words = jax.make_user_context(0)
"""The count of words for which a function is being traced, or 0. `jit` keeps its traces apart by it."""


def is_widening() -> bool:
    return bool(traced_words.value)


join_p = core.Primitive("mixpert_join")
call_p = core.Primitive("mixpert_call_on_words")
call_p.multiple_results = True


def join(words: Sequence[Any], count: int = 0) -> Array:
    """Return the plain array that stands for the sum of these words. The function then runs in at least `count`."""
    joined: Array = join_p.bind(*words, count=count)
    return joined


def most_words_named(jaxpr: Jaxpr) -> int:
    """Return the largest `count` that any `join` in the jaxpr asks for."""
    return max((eqn.params["count"] for eqn in jaxprs.all_equations(jaxpr) if eqn.primitive is join_p), default=0)


def call_on_words(function: Callable[..., Sequence[Any]], like: Sequence[Any], *arrays: Array) -> list[Array]:
    """Record a call of `function` on the words of `arrays`, whose results have the shapes and types of `like`.

    `function` gives words for each floating result. The call has no derivative.
    """
    types = tuple((x.shape, x.dtype) for x in like)
    return list(call_p.bind(*lax.stop_gradient(arrays), function=function, types=types))


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("Inside widen a wide number is traced, so it cannot be computed at once or kept for later.")


def _join_jvp(words: Words, tangents: Sequence[Any], *, count: int) -> tuple[Array, Any]:
    if any(type(x) is not ad.Zero for x in tangents[1:]):
        refuse_derivative()
    return join(words, count), tangents[0]


def _at_front(axis: Any, arrays: Sequence[Array], axes: Sequence[int | None]) -> list[Array]:
    pairs = zip(arrays, axes, strict=True)
    return [batching.bdim_at_front(x, own, axis.size, axis.explicit_mesh_axis) for x, own in pairs]


def _join_batch(axis: Any, words: Words, axes: Sequence[int | None], *, count: int) -> tuple[Array, int | None]:
    return (join(words, count), None) if set(axes) == {None} else (join(_at_front(axis, words, axes), count), 0)


def _call_batch(axis: Any, arrays: Words, axes: Sequence[int | None], *, function: Any, types: Any) -> tuple[Any, Any]:
    if set(axes) == {None}:
        return call_p.bind(*arrays, function=function, types=types), [None] * len(types)
    mapped = tuple(((axis.size, *shape), dtype) for shape, dtype in types)
    return call_p.bind(*arrays, function=jax.vmap(function, tuple(axes)), types=mapped), [0] * len(types)


def _call_abstract_eval(*arrays: Any, function: Any, types: Any) -> list[Any]:
    like = jax.make_jaxpr(lambda x: [jnp.zeros_like(x, dtype, shape) for shape, dtype in types])(arrays[0])
    return list(like.out_avals)


join_p.def_abstract_eval(lambda first, *_, count: first.update(weak_type=False))
call_p.def_abstract_eval(_call_abstract_eval)
ad.primitive_jvps[join_p] = _join_jvp
batching.fancy_primitive_batchers[join_p] = _join_batch
batching.fancy_primitive_batchers[call_p] = _call_batch
for _primitive in (join_p, call_p):
    _primitive.def_impl(_refuse)
    mlir.register_lowering(_primitive, _refuse)
