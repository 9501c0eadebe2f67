"""A function of words that works value by value, as a JAX primitive. Its operands are their words, one after another.

With `custom_jvp`, a loop would forget the rule after one derivative, and the next would go through the formula's steps.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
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
from .._jax.lowering import platforms_of_rule
from .._jax.settings import standard_rules
from .._jax.sharding import placed_by_xla
from .._ways.platforms import require_ieee
from .._words.complex import Parts
from .._words.lanes import Formula, Lane, Lanes
from .._words.playing import kernel_for, play
from .._words.scaled import Scaled

Function: TypeAlias = Callable[..., Words]

Slope: TypeAlias = Callable[..., Array]
"""From an operand's tangent, the result's words and each operand's words, to that operand's share of the tangent."""


@contextlib.contextmanager
def _own_settings(word: Any) -> Iterator[None]:
    with jax.enable_x64(precision(word.dtype) > precision(np.float32)), standard_rules():
        yield


def primitive_of(name: str, run: Callable[..., Sequence[Array]]) -> core.Primitive:
    """One that `run(*arrays, kernel=..., **params)` lowers, with the CPU engine's kernel or None."""
    primitive = core.Primitive(name)
    primitive.multiple_results = True

    @functools.lru_cache(maxsize=1024)
    def compiled(**params: Any) -> Any:
        return jax.jit(functools.partial(primitive.bind, **params))

    def run_eagerly(*arrays: Array, **params: Any) -> Any:
        with _own_settings(arrays[0]):
            return compiled(**params)(*arrays)

    def lower(platform: str | None, ctx: Any, *operands: Any, **params: Any) -> Any:
        for own in platforms_of_rule(ctx):
            require_ieee(own, ctx.avals_in[0].dtype)
        # Inside shard_map each device's values are its own, so nothing need track which vary.
        ctx = ctx.replace(avals_in=[jax.core.ShapedArray(x.shape, x.dtype, sharding=x.sharding) for x in ctx.avals_in])
        on_arrays = functools.partial(run, kernel=kernel_for(ctx, platform), **params)
        with _own_settings(ctx.avals_in[0]):
            return mlir.lower_fun(lambda *arrays: placed_by_xla(on_arrays, ctx.avals_out[0], *arrays))(ctx, *operands)

    primitive.def_impl(run_eagerly)
    mlir.register_lowering(primitive, functools.partial(lower, None))
    mlir.register_lowering(primitive, functools.partial(lower, "cpu"), platform="cpu")
    return primitive


@functools.lru_cache(maxsize=1024)
def abstract_result(like: Callable[..., Array], avals: tuple[Any, ...], _mesh: Any, **params: Any) -> Any:
    """That of a function of plain arrays, which has the shape, the type and the sharding."""
    with _own_settings(avals[0]):
        [found] = jax.make_jaxpr(functools.partial(like, **params))(*avals).out_avals
    word: Any = found
    return word.update(weak_type=False)


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise:
    """It is called with the result's count of words, and then the words of each operand.

    A formula takes each operand, as lanes or as `Parts`, and that count. It gives lanes or a `Scaled` for each part.
    """

    name: str
    of_real: Callable[..., Any]
    of_complex: Callable[..., Any] | None
    slopes: Sequence[Slope]
    is_real: bool = False  # also for complex operands

    def __call__(self, count: int, *operands: Words) -> Words:
        if self.of_complex is None and any(jnp.iscomplexobj(x[0]) for x in operands):
            raise TypeError(
                f"wide's {self.name} takes real values only. Apply it to x.real, x.imag or abs(x), or write it with "
                "the functions that take complex ones, such as abs, sqrt, exp and log."
            )
        words = itertools.chain(*operands)
        return tuple(_elementwise_p.bind(*words, function=self, count=count, lengths=tuple(map(len, operands))))

    def __repr__(self) -> str:
        return self.name

    def run(self, operands: Sequence[Words], count: int, kernel: str | None) -> list[Array]:
        arrays = list(itertools.chain(*operands))
        parts = tuple(1 + jnp.iscomplexobj(x) for x in arrays)
        formula = _formula(self, count, tuple(map(len, operands)), parts)
        return play(formula, arrays, kernel, is_complex=max(parts) == 2 and not self.is_real)


class InStages(Elementwise):
    """Its `of_real` takes arrays and the kernel, and plays its own formulas."""

    def run(self, operands: Sequence[Words], count: int, kernel: str | None) -> list[Array]:
        return list(self.of_real(*operands, count, kernel))


def value(words: Sequence[Any]) -> Array:
    """To one word."""
    return jnp.asarray(functools.reduce(jnp.add, reversed(words)))


def _grouped(flat: Sequence[Any], lengths: Sequence[int]) -> list[Any]:
    return [flat[first:stop] for first, stop in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def _lanes(found: Scaled | Lanes) -> Lanes:
    return found.result() if isinstance(found, Scaled) else found


@functools.cache
def _formula(function: Elementwise, count: int, lengths: tuple[int, ...], parts: tuple[int, ...]) -> Formula:
    """Each word comes in one or two `parts`."""

    def formula(*lanes: Lane) -> Lanes:
        operands = _grouped(_grouped(lanes, parts), lengths)
        real = [[word[0] for word in words] for words in operands]
        if max(parts) == 1:
            return _lanes(function.of_real(*real, count))
        imaginary = ([x for word in words for x in word[1:]] or [lanes[0].constant(0)] for words in operands)
        assert function.of_complex is not None
        found = function.of_complex(*map(Parts, real, imaginary), count)
        return _lanes(found) if function.is_real else [*itertools.chain(*zip(*map(_lanes, found), strict=True))]

    return formula


def _run(*flat: Array, kernel: str | None, function: Elementwise, count: int, lengths: tuple[int, ...]) -> list[Array]:
    real = np.result_type(*(real_type(x.dtype) for x in flat))
    return function.run(_grouped([x.astype(np.result_type(real, x.dtype)) for x in flat], lengths), count, kernel)


def _sum_of_all(*flat: Array) -> Array:
    return value(flat)


def _abstract_eval(*flat: Any, function: Elementwise, count: int, lengths: tuple[int, ...]) -> list[Any]:
    word = abstract_result(_sum_of_all, tuple(dict.fromkeys(flat)), jax.sharding.get_abstract_mesh())
    return [word.update(dtype=real_type(word.dtype)) if function.is_real else word] * count


def tangent_of(tangents: Sequence[Any]) -> Array | None:
    """To one word, or None if it is known to be zero."""
    given = [x for x in tangents if not isinstance(x, ad.Zero)]
    return value(given) if given else None


def in_first_word(tangent: Array | None, result: Sequence[Array]) -> list[Any]:
    zero = ad.Zero(jax.typeof(result[0]).to_tangent_aval())
    return [zero if tangent is None else tangent, *[zero] * (len(result) - 1)]


@standard_rules()
def _jvp(
    primals: Sequence[Array], tangents: Sequence[Any], *, function: Elementwise, count: int, lengths: tuple[int, ...]
) -> tuple[Words, list[Any]]:
    operands = _grouped(tuple(primals), lengths)
    result = function(count, *operands)
    given = zip(function.slopes, map(tangent_of, _grouped(tangents, lengths)), strict=False)
    shares = [slope(own, result, *operands) for slope, own in given if own is not None]
    return result, in_first_word(value([jnp.zeros_like(result[0]), *shares]) if shares else None, result)


def _batch(_: Any, flat: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[Any, list[int | None]]:
    """The mapped axis goes first, before all that broadcasting would add."""
    rank = max(x.ndim - (axis is not None) for x, axis in zip(flat, axes, strict=True))
    moved = [
        x if axis is None else lax.expand_dims(jnp.moveaxis(x, axis, 0), range(1, rank + 2 - x.ndim))
        for x, axis in zip(flat, axes, strict=True)
    ]
    return _elementwise_p.bind(*moved, **params), [None if set(axes) == {None} else 0] * params["count"]


_elementwise_p = primitive_of("mixpert_wide", _run)
_elementwise_p.def_abstract_eval(_abstract_eval)
ad.primitive_jvps[_elementwise_p] = _jvp
batching.fancy_primitive_batchers[_elementwise_p] = _batch
