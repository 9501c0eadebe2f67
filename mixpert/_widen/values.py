"""What a floating variable holds while a jaxpr is widened. Elementwise steps wait, so that a run of them is one tape.

Words need only broadcast to their variable's shape, and there may be fewer of them than the function runs in.
"""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import NDArray

from .._arithmetic.words import Words
from .._words import run
from .._words.lanes import split_by_lengths
from .._words.primitive import Elementwise
from .._words.window import Window, copied_through, shape_through

_LONGEST_RUN = 4096  # the results of so many calls all fit a tape's registers


@dataclass(frozen=True, eq=False)
class Stored:
    words: Words
    given: Any = None  # the array itself, if it is a constant of the program


@dataclass(frozen=True, eq=False)
class Windowed:
    """Stored words, read through a window such as a slice. They are copied only if a step off a tape needs them."""

    whole: Words
    window: Window

    @property
    def words(self) -> Words:
        return tuple(copied_through(self.window, word) for word in self.whole)


@dataclass(frozen=True, eq=False)
class Constant:
    """A scalar of the program. It is read only when a step needs its digits."""

    given: NDArray[Any]
    read: Callable[[], NDArray[Any]]


@dataclass(eq=False)
class Waiting:
    """The result of a call in a run, which is bound when its words are first needed.

    If it `is_mask`, its ones and zeros stand for booleans.
    """

    pending: "_Pending"
    index: int
    is_mask: bool
    found: Words | None = None

    @property
    def words(self) -> Words:
        if self.found is None:
            self.pending.bind()
        assert self.found is not None
        return self.found


Value: TypeAlias = Stored | Windowed | Constant | Waiting


def words_of(value: Value) -> Words:
    return tuple(map(jnp.asarray, value.read())) if isinstance(value, Constant) else value.words


def is_waiting(value: Any) -> bool:
    return isinstance(value, Waiting) and value.found is None


def settled(value: Any) -> Any:
    """Bind the run of a waiting value, so that another trace may read the result. A mask becomes booleans."""
    if not isinstance(value, Waiting):
        return value
    return value.words[0] != 0 if value.is_mask else Stored(value.words)


def count_of(value: Value) -> int:
    if isinstance(value, Waiting):
        return value.pending.calls[value.index].count
    return len(value.read() if isinstance(value, Constant) else _source(value)[0])


def is_complex(value: Value) -> bool:
    if isinstance(value, Waiting):
        return value.pending.calls[value.index].is_complex
    return jnp.iscomplexobj(value.given if isinstance(value, Constant) else _source(value)[0][0])


def _shape_of(value: Value) -> tuple[int, ...]:
    if isinstance(value, Waiting):
        return value.pending.shape
    if isinstance(value, Constant):
        return ()
    words, window = _source(value)
    return shape_through(window, words[0].shape)


def _source(value: Stored | Windowed | Waiting) -> tuple[Words, Window]:
    return (value.whole, value.window) if isinstance(value, Windowed) else (value.words, ())


@dataclass(eq=False)
class _Pending:
    """A run that is being collected: the elementwise calls on one shape, with their inputs and constants."""

    shape: tuple[int, ...]
    inputs: dict[Any, tuple[int, Words, Window]] = field(default_factory=dict)
    constants: dict[run.ConstantWords, int] = field(default_factory=dict)
    calls: list[run.Call] = field(default_factory=list)
    # Weak, so that a result which the walk has dropped is never written out of the tape.
    results: weakref.WeakValueDictionary[int, Waiting] = field(default_factory=weakref.WeakValueDictionary)
    is_bound: bool = False

    def term(self, value: Value) -> run.Term:
        if isinstance(value, Waiting) and value.pending is self:
            return "call", value.index
        if isinstance(value, Constant):
            own = run.ConstantWords((words := value.read()).dtype, words.tobytes())
            return "constant", self.constants.setdefault(own, len(self.constants))
        stored, window = _source(value)
        return "input", self.inputs.setdefault((window, *map(id, stored)), (len(self.inputs), stored, window))[0]

    def bind(self) -> None:
        results, self.is_bound = dict(self.results), True
        # A tape takes its shape and its type from its inputs.
        inputs = list(self.inputs.values()) or [(0, (jnp.zeros((), next(iter(self.constants)).dtype),), ())]
        _, operands, windows = zip(*inputs, strict=True)
        found = run.Run(tuple(self.constants), tuple(self.calls), tuple(results), windows)(0, *operands)
        for value, words in zip(
            results.values(), split_by_lengths(found, list(map(count_of, results.values()))), strict=True
        ):
            value.found = words
        self.inputs.clear()


class Runs:
    """The pending runs of one trace, one for each shape."""

    def __init__(self) -> None:
        self._by_shape: dict[tuple[int, ...], _Pending] = {}

    def call(self, function: Elementwise, count: int, operands: Sequence[Value], *, is_mask: bool = False) -> Waiting:
        shape = tuple(lax.broadcast_shapes(*map(_shape_of, operands)))
        pending = self._by_shape.get(shape)
        if pending is None or pending.is_bound or len(pending.calls) == _LONGEST_RUN:
            pending = self._by_shape[shape] = _Pending(shape)
        gives_complex = not function.is_real and any(map(is_complex, operands))
        pending.calls.append(run.Call(function, count, tuple(map(pending.term, operands)), gives_complex))
        result = pending.results[len(pending.calls) - 1] = Waiting(pending, len(pending.calls) - 1, is_mask)
        return result


def type_of_words(real: np.dtype[Any], declared: Any) -> np.dtype[Any]:
    return np.result_type(real, np.complex64) if jnp.issubdtype(declared, jnp.complexfloating) else real
