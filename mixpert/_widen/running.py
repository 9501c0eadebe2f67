"""Compiles a jaxpr on words into one call, which all jaxprs of the same structure share."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from .._arithmetic.floats import precision
from .._arithmetic.settings import standard_rules
from .._jaxpr import jaxprs
from .._jaxpr.jaxprs import Jaxpr
from .._jaxpr.structure import structure_of
from .._words import functions
from .interpreter import Interpreter, Widening
from .table import rule_for
from .tracing import traced_words

LongConstants = Sequence[tuple[str, float]]
"""The source line and the value of each constant that no short number rounds to."""


def widening(real: Any, count: int) -> Widening:
    return Widening(np.dtype(real), count, rule_for)


@contextlib.contextmanager
def widening_settings(how: Widening) -> Iterator[None]:
    with jax.enable_x64(precision(how.real) > 24 or jax.enable_x64.value), standard_rules(), traced_words(0):
        yield


def evaluate(interpreter: Interpreter, jaxpr: Jaxpr, count: int, operands: Sequence[Any]) -> list[Any]:
    """Run a jaxpr. Each floating operand is a tuple of words of any type, and each floating result has `count`."""

    def result(value: Any, aval: Any) -> Any:
        found = interpreter.as_words(value, aval, pads=True)
        return functions.rounded(count, found) if type(found) is tuple and len(found) > count else found

    needed = jaxprs.without_dead_code(jaxpr)
    return list(map(result, interpreter.evaluate(needed, list(map(interpreter.of_words, operands))), jaxpr.out_avals))


@dataclass(frozen=True)
class Compiled:
    """A widened jaxpr that can be called. Equal instances compute the same, and share their compiled code."""

    structure: Hashable
    how: Widening
    count: int  # words in each result
    jaxpr: Jaxpr = field(compare=False)

    @classmethod
    def of(cls, jaxpr: Jaxpr, how: Widening, count: int) -> "Compiled":
        return cls(structure_of(jaxpr), how, count, jaxpr)

    def __call__(self, operands: Sequence[Any]) -> list[Any]:
        with widening_settings(self.how):
            return list(_shared(self).run(self, list(operands)))

    def long_constants(self, operands: Sequence[Any]) -> LongConstants:
        """Return the long constants that a call has found. Code shared with another jaxpr is traced for its lines."""
        _, interpreter, traced = _shared(self)
        if interpreter.long_constants and any(jaxpr is not self.jaxpr for jaxpr in traced):
            interpreter = Interpreter(self.how)
            with widening_settings(self.how):
                jax.eval_shape(functools.partial(evaluate, interpreter, self.jaxpr, self.count), operands)
        return list(interpreter.long_constants)


class _Shared(NamedTuple):
    run: Callable[[Compiled, Sequence[Any]], list[Any]]
    noted: Interpreter  # collects the long constants of every trace
    traced: list[Jaxpr]  # the jaxprs from which `run` has been compiled


@functools.lru_cache(maxsize=256)
def _shared(first: Compiled) -> _Shared:
    noted, traced = Interpreter(first.how), []

    def widened(own: Compiled, operands: Sequence[Any]) -> list[Any]:
        traced.append(own.jaxpr)
        return evaluate(Interpreter(own.how, noted.long_constants), own.jaxpr, own.count, operands)

    return _Shared(jax.jit(widened, static_argnums=0), noted, traced)
