"""A *run*: elementwise functions that follow one another on arrays of one shape. The engine plays it as one tape."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import real_type
from .._arithmetic.words import Words
from .lanes import Format, Formula, Lane, Lanes, grouped, subroutine
from .playing import play_tape
from .primitive import Elementwise, OnWords, formula_of
from .tape import tape_of

Term: TypeAlias = "tuple[str, int]"
"""An operand of a call: "input", "constant" or "call", and its index among those."""


class Constant(NamedTuple):
    """Its words as bytes, by which the two zeros differ and NaN equals itself."""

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


@dataclass(frozen=True, repr=False)
class Run(OnWords):
    """Its result is the words of the calls in `outputs`, one after another. It takes no count of its own."""

    constants: tuple[Constant, ...]
    calls: tuple[Call, ...]
    outputs: tuple[int, ...]

    def __repr__(self) -> str:
        return " ".join(call.function.name for call in self.calls)

    def are_complex(self, count: int, has_complex: bool) -> Sequence[bool]:
        return [self.calls[index].is_complex for index in self.outputs for _ in range(self.calls[index].count)]

    def run(self, operands: Sequence[Words], count: int, kernel: str | None) -> list[Array]:
        arrays = list(itertools.chain(*operands))
        if kernel is None:
            return self._call_by_call(operands, lax.broadcast_shapes(*(x.shape for x in arrays)))
        parts, format = tuple(1 + jnp.iscomplexobj(x) for x in arrays), Format.of(real_type(arrays[0].dtype))
        tape = tape_of(_formula(self, tuple(map(len, operands)), parts), format, sum(parts), may_call=True)
        return play_tape(tape, arrays, kernel, self.are_complex(count, False))

    def _call_by_call(self, operands: Sequence[Words], shape: tuple[int, ...]) -> list[Array]:
        found: list[Sequence[Any]] = []
        terms = {"input": operands, "constant": [list(x.words) for x in self.constants], "call": found}
        for call in self.calls:
            found.append(_on_xla(call.function, [terms[kind][index] for kind, index in call.operands], call.count))
        return [jnp.broadcast_to(word, shape) for index in self.outputs for word in found[index]]


@functools.partial(jax.jit, static_argnums=(0, 2))
def _on_xla(function: Elementwise, operands: Sequence[Words], count: int) -> list[Array]:
    return function.run(operands, count, None)


@functools.lru_cache(maxsize=512)
def _formula(run: Run, lengths: tuple[int, ...], parts: tuple[int, ...]) -> Formula:
    def formula(*lanes: Lane) -> Lanes:
        """A term is a list of words, and a word a list of one or two lanes."""
        found: list[list[Lanes]] = []
        constants = [
            [[lanes[0].constant(x) for x in (word.real, word.imag)[: 1 + np.iscomplexobj(word)]] for word in own.words]
            for own in run.constants
        ]
        terms = {"input": grouped(grouped(lanes, parts), lengths), "constant": constants, "call": found}
        for call in run.calls:
            operands = [terms[kind][index] for kind, index in call.operands]
            words, own_parts = list(itertools.chain(*operands)), [1 + call.is_complex] * call.count
            own = formula_of(call.function, call.count, tuple(map(len, operands)), tuple(map(len, words)))
            given = list(itertools.chain(*words))
            is_inline = call.function.is_short and len(given) == len(words)
            found.append(grouped(own(*given) if is_inline else subroutine(own, given, sum(own_parts)), own_parts))
        return [lane for index in run.outputs for word in found[index] for lane in word]

    return formula
