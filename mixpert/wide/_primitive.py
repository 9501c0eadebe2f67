"""A function of words that works value by value, as a JAX primitive. Its operands are their words, one after another.

With `custom_jvp`, a loop would forget the rule after one derivative, and the next would go through the digits.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from .._arithmetic.floats import precision, real_type
from .._arithmetic.words import Words
from .._jax.ieee import needing_ieee
from .._jax.settings import standard_rules
from .._jax.sharding import placed_by_xla

Function: TypeAlias = Callable[..., Words]

Change: TypeAlias = Callable[..., Array]
"""From an operand's tangent, the result's words and each operand's words, to that operand's share of the tangent."""

_elementwise_p = core.Primitive("mixpert_wide")
_elementwise_p.multiple_results = True


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise:
    """It is called with the result's count of words, and then the words of each operand."""

    name: str
    of_real: Function  # of the operands, in one shape and type, and then the count
    of_complex: Function | None
    changes: Sequence[Change]
    is_real: bool = False  # also for complex operands

    def __call__(self, count: int, *operands: Words) -> Words:
        if self.of_complex is None and any(jnp.iscomplexobj(x[0]) for x in operands):
            raise TypeError(
                f"wide's {self.name} takes real values only. Write it with exp and log, which take complex ones: "
                "x**y is wide.exp(y * wide.log(x)), and cos(z) is (wide.exp(1j * z) + wide.exp(-1j * z)) / 2."
            )
        words = itertools.chain(*operands)
        return tuple(_elementwise_p.bind(*words, function=self, count=count, lengths=tuple(map(len, operands))))

    def __repr__(self) -> str:
        return self.name


def aligned(operands: Sequence[Words]) -> list[Words]:
    """In one shape and type. Without the barrier, each word of a result would repeat the caller's arithmetic."""
    flat = lax.optimization_barrier(list(itertools.chain(*operands)))
    dtype, flat[0] = np.result_type(*(x.dtype for x in flat)), needing_ieee(flat[0])
    return _grouped(jnp.broadcast_arrays(*(x.astype(dtype) for x in flat)), list(map(len, operands)))


def value(words: Sequence[Any]) -> Array:
    """To one word."""
    return jnp.asarray(functools.reduce(jnp.add, reversed(words)))


def _grouped(flat: Sequence[Any], lengths: Sequence[int]) -> list[Words]:
    return [tuple(flat[first:stop]) for first, stop in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _own_settings(word: Any) -> Any:
    return jax.enable_x64(precision(word.dtype) > precision(np.float32))


def _run(*flat: Array, function: Elementwise, count: int, lengths: tuple[int, ...]) -> Words:
    operands = aligned(_grouped(flat, lengths))
    own = function.of_complex if jnp.iscomplexobj(operands[0][0]) else function.of_real
    assert own is not None
    run = jax.disable_jit()(lambda *words: own(*words, count))  # which traces sooner
    return tuple(placed_by_xla(run, jax.typeof(operands[0][0]), *operands))


_compiled = jax.jit(_run, static_argnames=("function", "count", "lengths"))


@standard_rules()
def _run_eagerly(*flat: Array, **params: Any) -> Any:
    with _own_settings(flat[0]):
        return _compiled(*flat, **params)


@standard_rules()
def _abstract_eval(*flat: Any, function: Elementwise, count: int, lengths: tuple[int, ...]) -> list[Any]:
    """A sum has the shape, the type and the sharding."""
    with _own_settings(flat[0]):
        [total] = jax.make_jaxpr(value)(flat).out_avals
    word: Any = total
    return [word.update(dtype=real_type(word.dtype) if function.is_real else word.dtype, weak_type=False)] * count


@standard_rules()
def _lower(ctx: Any, *operands: Any, **params: Any) -> Any:
    ctx = ctx.replace(avals_in=[jax.core.ShapedArray(x.shape, x.dtype, sharding=x.sharding) for x in ctx.avals_in])
    with _own_settings(ctx.avals_in[0]):
        return mlir.lower_fun(functools.partial(_run, **params))(ctx, *operands)


@standard_rules()
def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, function: Elementwise, count: int, lengths: tuple[int, ...]
) -> tuple[Words, list[Any]]:
    operands = _grouped(primals, lengths)
    result = function(count, *operands)
    given = ([x for x in words if not isinstance(x, ad.Zero)] for words in _grouped(tangents, lengths))
    shares = [
        change(value(own), result, *operands) for change, own in zip(function.changes, given, strict=False) if own
    ]
    zero = ad.Zero(jax.typeof(result[0]).to_tangent_aval())
    return result, [value([jnp.zeros_like(result[0]), *shares]) if shares else zero, *[zero] * (count - 1)]


def _batch(_: Any, flat: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[Any, list[int | None]]:
    """The mapped axis goes first, before all that broadcasting would add."""
    rank = max(x.ndim - (axis is not None) for x, axis in zip(flat, axes, strict=True))
    moved = [
        x if axis is None else lax.expand_dims(jnp.moveaxis(x, axis, 0), range(1, rank + 2 - x.ndim))
        for x, axis in zip(flat, axes, strict=True)
    ]
    return _elementwise_p.bind(*moved, **params), [None if set(axes) == {None} else 0] * params["count"]


_elementwise_p.def_impl(_run_eagerly)
_elementwise_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(_elementwise_p, _lower)
ad.primitive_jvps[_elementwise_p] = _jvp
batching.fancy_primitive_batchers[_elementwise_p] = _batch
