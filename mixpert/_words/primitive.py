"""A function of words that works value by value, as a JAX primitive whose operands are all those words."""

import abc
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
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words
from .._jax.lowering import platforms_of_rule
from .._jax.sharding import placed_by_xla
from .._jax.word_primitive import refuse_derivative
from .._ways.platforms import require_ieee
from .complex import Parts
from .lanes import Formula, Lane, Lanes, split_by_lengths
from .playing import kernel_for, play
from .scaled import Scaled
from .window import Window, shape_through

Function: TypeAlias = Callable[..., Words]


@contextlib.contextmanager
def _own_settings(word: Any) -> Iterator[None]:
    with jax.enable_x64(precision(word.dtype) > precision(np.float32)), standard_rules():
        yield


def primitive_of(name: str, run: Callable[..., Sequence[Array]]) -> core.Primitive:
    """Make a primitive that lowers to `run(*arrays, kernel=..., **params)`, with the CPU engine's kernel or None."""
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
    ad.primitive_jvps[primitive] = refuse_derivative
    mlir.register_lowering(primitive, functools.partial(lower, None))
    mlir.register_lowering(primitive, functools.partial(lower, "cpu"), platform="cpu")
    return primitive


@functools.lru_cache(maxsize=1024)
def abstract_result(like: Callable[..., Array], avals: tuple[Any, ...], _mesh: Any, **params: Any) -> Any:
    """Return the shape, type and sharding of the result of `like`, a function of plain arrays."""
    with _own_settings(avals[0]):
        [found] = jax.make_jaxpr(functools.partial(like, **params))(*avals).out_avals
    word: Any = found
    return word.update(weak_type=False)


class OnWords(abc.ABC):
    """A function of words, which is called with the result's count of words and then the words of each operand."""

    def __call__(self, count: int, *operands: Words) -> Words:
        words = itertools.chain(*operands)
        return tuple(_elementwise_p.bind(*words, function=self, count=count, lengths=tuple(map(len, operands))))

    @abc.abstractmethod
    def run(self, operands: Sequence[Words], count: int, kernel: str | None) -> list[Array]: ...

    @abc.abstractmethod
    def are_complex(self, count: int, has_complex: bool) -> Sequence[bool]:
        """Return whether each word of the result is complex."""

    def window_of(self, operand: int) -> Window:
        return ()


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(OnWords):
    """An elementwise function, given by its formulas for real and for complex operands.

    A formula takes each operand, as lanes or `Parts`, and the count. It gives lanes or a `Scaled` for each part.
    """

    name: str
    of_real: Callable[..., Any]
    of_complex: Callable[..., Any] | None = None
    is_real: bool = False  # whether the result is real even for complex operands
    is_short: bool = False  # whether calling the real formula would cost as much as its steps, so it is inlined

    def __repr__(self) -> str:
        return self.name

    def run(self, operands: Sequence[Words], count: int, kernel: str | None) -> list[Array]:
        arrays = list(itertools.chain(*operands))
        parts = tuple(1 + jnp.iscomplexobj(x) for x in arrays)
        formula = formula_of(self, count, tuple(map(len, operands)), parts)
        return play(formula, arrays, kernel, is_complex=max(parts) == 2 and not self.is_real)

    def are_complex(self, count: int, has_complex: bool) -> Sequence[bool]:
        return [has_complex and not self.is_real] * count


class InStages(Elementwise):
    """An elementwise function whose `of_real` takes arrays and the kernel, and plays its own formulas."""

    def run(self, operands: Sequence[Words], count: int, kernel: str | None) -> list[Array]:
        return list(self.of_real(*operands, count, kernel))


def _lanes(found: Scaled | Lanes) -> Lanes:
    return found.result() if isinstance(found, Scaled) else found


@functools.cache
def formula_of(function: Elementwise, count: int, lengths: tuple[int, ...], parts: tuple[int, ...]) -> Formula:
    """Return the function as a formula. `lengths` counts each operand's words, and `parts` each word's lanes."""

    def formula(*lanes: Lane) -> Lanes:
        operands = split_by_lengths(split_by_lengths(lanes, parts), lengths)
        real = [[word[0] for word in words] for words in operands]
        if max(parts) == 1:
            return _lanes(function.of_real(*real, count))
        imaginary = ([x for word in words for x in word[1:]] or [lanes[0].constant(0)] for words in operands)
        assert function.of_complex is not None
        found = function.of_complex(*map(Parts, real, imaginary), count)
        return _lanes(found) if function.is_real else [*itertools.chain(*zip(*map(_lanes, found), strict=True))]

    return formula


def _run(*flat: Array, kernel: str | None, function: OnWords, count: int, lengths: tuple[int, ...]) -> list[Array]:
    real = np.result_type(*(real_type(x.dtype) for x in flat))
    return function.run(
        split_by_lengths([x.astype(np.result_type(real, x.dtype)) for x in flat], lengths), count, kernel
    )


def _sum(*flat: Array) -> Array:
    return jnp.asarray(functools.reduce(jnp.add, flat))


def _abstract_eval(*flat: Any, function: OnWords, count: int, lengths: tuple[int, ...]) -> list[Any]:
    windows = (function.window_of(index) for index, length in enumerate(lengths) for _ in range(length))
    seen = (x.update(shape=shape_through(own, x.shape)) if own else x for x, own in zip(flat, windows, strict=True))
    word = abstract_result(_sum, tuple(dict.fromkeys(seen)), jax.sharding.get_abstract_mesh())
    types = (real := real_type(word.dtype)), np.result_type(real, np.complex64)
    return [word.update(dtype=types[own]) for own in function.are_complex(count, word.dtype != real)]


def _batch(_: Any, flat: Sequence[Array], axes: Sequence[int | None], **params: Any) -> tuple[Any, list[int | None]]:
    """Batch the primitive. The mapped axis goes first, before any axes that broadcasting would add."""
    rank = max(x.ndim - (axis is not None) for x, axis in zip(flat, axes, strict=True))
    moved = [
        x if axis is None else lax.expand_dims(jnp.moveaxis(x, axis, 0), range(1, rank + 2 - x.ndim))
        for x, axis in zip(flat, axes, strict=True)
    ]
    results = _elementwise_p.bind(*moved, **params)
    return results, [None if set(axes) == {None} else 0] * len(results)


_elementwise_p = primitive_of("mixpert_wide", _run)
_elementwise_p.def_abstract_eval(_abstract_eval)
batching.fancy_primitive_batchers[_elementwise_p] = _batch
