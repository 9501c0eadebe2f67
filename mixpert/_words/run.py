"""A *run*: elementwise functions that follow one another on arrays of one shape. The engine plays it as one tape."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import real_type
from .._arithmetic.words import Words
from .chains import Chain, is_link
from .lanes import Format, Formula, Lane, Lanes, split_by_lengths, subroutine, unless_rare
from .playing import play_tape
from .primitive import Elementwise, OnWords, formula_of
from .tape import tape_of
from .window import Window, copied_through

Term: TypeAlias = tuple[str, int]
"""An operand of a call: "input", "constant" or "call", and its index among those."""


class ConstantWords(NamedTuple):
    """A constant's words as bytes, so that the two zeros differ and NaN equals itself."""

    dtype: np.dtype[Any]
    data: bytes

    @property
    def words(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype)


class Call(NamedTuple):
    function: Elementwise
    count: int  # type: ignore[assignment]
    operands: tuple[Term, ...]
    is_complex: bool

    @property
    def parts(self) -> list[int]:
        """The count of lanes in each word of its result."""
        return [1 + self.is_complex] * self.count


@dataclass(frozen=True, repr=False)
class Run(OnWords):
    """A run as one function. It returns the words of the calls in `outputs`, in order, and ignores its count."""

    constants: tuple[ConstantWords, ...]
    calls: tuple[Call, ...]
    outputs: tuple[int, ...]
    windows: tuple[Window, ...]  # for each input

    def window_of(self, operand: int) -> Window:
        return self.windows[operand]

    def __repr__(self) -> str:
        return " ".join(call.function.name for call in self.calls)

    def are_complex(self, count: int, has_complex: bool) -> Sequence[bool]:
        return [self.calls[index].is_complex for index in self.outputs for _ in range(self.calls[index].count)]

    def run(self, operands: Sequence[Words], count: int, kernel: str | None) -> list[Array]:
        pairs = list(zip(self.windows, operands, strict=True))
        if kernel is None:
            return self._call_by_call([tuple(copied_through(own, x) for x in words) for own, words in pairs])
        arrays, windows = list(itertools.chain(*operands)), [own for own, words in pairs for _ in words]
        parts, format = tuple(1 + jnp.iscomplexobj(x) for x in arrays), Format.of(real_type(arrays[0].dtype))
        tape = tape_of(_formula(self, tuple(map(len, operands)), parts), format, sum(parts), may_call=True)
        return play_tape(tape, arrays, kernel, self.are_complex(count, False), windows)

    def _call_by_call(self, operands: Sequence[Words]) -> list[Array]:
        shape = lax.broadcast_shapes(*(words[0].shape for words in operands))
        found: list[Sequence[Any]] = []
        terms = {"input": operands, "constant": [list(x.words) for x in self.constants], "call": found}
        for call in self.calls:
            found.append(_on_xla(call.function, [terms[kind][index] for kind, index in call.operands], call.count))
        return [jnp.broadcast_to(word, shape) for index in self.outputs for word in found[index]]


@functools.partial(jax.jit, static_argnums=(0, 2))
def _on_xla(function: Elementwise, operands: Sequence[Words], count: int) -> list[Array]:
    return function.run(operands, count, None)


_Value: TypeAlias = list[Lanes]
"""A value as its words, each with a lane for each part."""


def _checked(call: Call, operands: Sequence[_Value]) -> Lanes:
    """Record one call with its own tests for rare values: inline if it is short and real, and else as a subroutine."""
    words = list(itertools.chain(*operands))
    own = formula_of(call.function, call.count, tuple(map(len, operands)), tuple(map(len, words)))
    given = list(itertools.chain(*words))
    if call.function.is_short and len(given) == len(words):
        return own(*given)
    return subroutine(own, given, sum(call.parts))


def _linked(chain: Chain, call: Call, operands: Sequence[_Value]) -> Lanes:
    """Record one call as a link of the chain, which tests for rare values on its behalf."""
    return chain.link(call.function, [[word[0] for word in value] for value in operands])


@functools.lru_cache(maxsize=512)
def _formula(run: Run, lengths: tuple[int, ...], parts: tuple[int, ...]) -> Formula:
    def formula(*lanes: Lane) -> Lanes:
        found: list[_Value] = []
        constants = [
            [[lanes[0].constant(x) for x in (word.real, word.imag)[: 1 + np.iscomplexobj(word)]] for word in own.words]
            for own in run.constants
        ]
        terms = {
            "input": split_by_lengths(split_by_lengths(lanes, parts), lengths),
            "constant": constants,
            "call": found,
        }

        def take(calls: Sequence[Call], one: Callable[[Call, list[_Value]], Lanes]) -> Lanes:
            """Record the calls by `one`, and return all their results. Each may use the results before it."""
            first = len(found)
            for call in calls:
                results = one(call, [terms[kind][index] for kind, index in call.operands])
                found.append(split_by_lengths(results, call.parts))
            results = [lane for words in found[first:] for word in words for lane in word]
            del found[first:]
            return results

        for is_chain, group in itertools.groupby(run.calls, lambda x: is_link(x.function, x.count, x.is_complex)):
            calls = list(group)
            if is_chain and len(calls) > 1:
                chain = Chain(lanes[0])
                usual = take(calls, functools.partial(_linked, chain))
                results = unless_rare(chain.is_rare, usual, functools.partial(take, calls, _checked))
            else:
                results = take(calls, _checked)
            for call, own in zip(calls, split_by_lengths(results, [sum(call.parts) for call in calls]), strict=True):
                found.append(split_by_lengths(own, call.parts))
        return [lane for index in run.outputs for word in found[index] for lane in word]

    return formula
