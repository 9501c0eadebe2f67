"""Runs a jaxpr on words. Each equation that touches floats goes to the rule for its primitive."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NoReturn, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from .._arithmetic.floats import real_type
from .._arithmetic.words import Words, padded
from .._jaxpr import jaxprs
from .._jaxpr.jaxprs import Equation, Jaxpr
from .._jaxpr.sources import JAX_FOLDER, source_lines
from .._jaxpr.walk import walk
from .._words.conversion import converted, in_type
from .._words.exact import nearest_words
from .._words.primitive import Elementwise
from .constants import is_tableau, simplest
from .tracing import traced_words
from .values import Constant, Runs, Stored, Value, Waiting, settled, type_of_words, words_of

Rule: TypeAlias = Callable[["Step"], Sequence[Any]]
"""A rule gives a `Value` or plain floats for each floating result, and an array for any other."""


def is_floating(aval: Any) -> bool:
    return isinstance(aval, jax.core.ShapedArray) and jnp.issubdtype(aval.dtype, jnp.inexact)


def is_scalar_constant(x: Any) -> bool:
    is_key = isinstance(x, Array) and jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    return not (is_key or isinstance(x, jax.core.Tracer | jax.Ref) or np.ndim(x))


@dataclass(frozen=True)
class Widening:
    """The settings of a widened run: the type and count of the words, and the rules."""

    real: np.dtype[Any]  # the type of a word's real part
    count: int  # words in each value
    rule_for: Callable[["Step"], Rule]
    reads_constants: bool = True  # scalars are read as the simplest numbers that round to them
    widens: Callable[[Any], bool] = is_floating
    products_ignore_inf: bool = False  # matrix products then compile far sooner, but give NaN where they meet Inf
    loop_guard: Callable[[], Any] = lambda: True  # asked on each turn of a `while` loop
    is_inside_expm: bool = False  # there JAX's approximant has been made right to all the words


@dataclass(frozen=True)
class Interpreter:
    how: Widening
    # The source line and the value of each constant that no short number rounds to.
    long_constants: dict[tuple[str, float], None] = field(default_factory=dict)
    runs: Runs = field(default_factory=Runs)
    caller: "Step | None" = None  # the step for which a function of JAX's, or a rule's own, is being run

    def evaluate(self, jaxpr: Jaxpr, args: Sequence[Any]) -> list[Any]:
        found = zip(jaxprs.opened(jaxpr).outvars, walk(jaxpr, args, self._run), strict=True)
        return [self.taken(x, atom.aval, self.caller) for atom, x in found]

    def in_own_trace(
        self, jaxpr: Jaxpr, args: Sequence[Any], *, pads: int, fixed: Sequence[Any] = (), turns: int = 1
    ) -> list[Any]:
        """Run the body of a loop or a branch on words. The first `pads` results are padded to the full count.

        Each turn takes the `fixed` values, and then the results of the turn before.
        """
        inside, values = dataclasses.replace(self, runs=Runs()), list(map(as_value, args))
        for _ in range(turns):
            values = inside.evaluate(jaxpr, [*fixed, *values])
        found = zip(values, jaxprs.opened(jaxpr).outvars, strict=True)
        return [self.as_words(x, atom.aval, pads=index < pads) for index, (x, atom) in enumerate(found)]

    def as_words(self, value: Any, aval: Any, *, pads: bool = False) -> Any:
        """Return a value as a tuple of words in its variable's whole shape, or as an array if it is not widened."""
        if not self.how.widens(aval):
            return _in_whole_shape(settled(value), aval) if isinstance(value, Waiting) else value
        return padded([_in_whole_shape(word, aval) for word in words_of(value)], self.how.count * pads)

    def taken(self, x: Any, aval: Any, step: "Step | None") -> Any:
        """Turn plain floats into a `Value`. The entries of a Runge-Kutta tableau are read like scalar constants."""
        if not isinstance(x, Value) and self.how.widens(aval):
            if is_scalar_constant(x):
                return self.constant(np.asarray(x, aval.dtype), step)
            own = x if isinstance(x, Array) else np.asarray(x)
            x = Stored(self.as_given(own).words, None if isinstance(x, jax.core.Tracer) else own)
        if isinstance(x, Stored) and x.given is not None and step and is_tableau(x.given.shape, step.eqn):
            entries = [self.constant(np.asarray(entry), step).read() for entry in np.asarray(x.given).flat]
            words = np.transpose([np.pad(own, (0, self.how.count - len(own))) for own in entries])
            return Stored(tuple(jnp.asarray(word.reshape(x.given.shape)) for word in words))
        return x

    def as_given(self, x: Array | NDArray[Any]) -> Stored:
        """Convert an array to words, with no search for simpler numbers that round to its values."""
        return Stored(converted(x, self.how.real, self.how.count).words)

    def of_words(self, x: Any) -> Any:
        """Turn a tuple of words of any floating type into a `Value`. Return anything else as it is."""
        return Stored(tuple(word for own in x for word in self.as_given(own).words)) if type(x) is tuple else x

    def constant(self, given: NDArray[Any], step: "Step | None") -> Constant:
        def exact(part: float) -> Fraction | float:
            if not part or not math.isfinite(part):
                return part
            if self.how.reads_constants and (found := simplest(part, real_type(given.dtype))) is not None:
                return found
            if self.how.reads_constants:
                self.long_constants[step.line if step else "its result", part] = None
            return Fraction(part)

        @functools.cache
        def read() -> NDArray[Any]:
            parts = (complex(given).real, complex(given).imag) if jnp.iscomplexobj(given) else (float(given),)
            words = np.array(
                [nearest_words(exact(x), self.how.count, self.how.real)[:-1] for x in parts], self.how.real
            )
            own = np.ascontiguousarray(words.T).view(type_of_words(self.how.real, given.dtype))[:, 0]
            return own[: 1 + np.count_nonzero(own[1:])]

        return Constant(given, read)

    def _run(self, eqn: Equation, operands: list[Any]) -> list[Any]:
        step = Step(self, eqn, [])
        place = Step(self, eqn, [])  # a constant keeps this step, so it has no operands to keep alive
        step.operands.extend(self.taken(x, atom.aval, place) for atom, x in zip(eqn.invars, operands, strict=True))
        with jaxprs.in_place_of(eqn):
            return step.run(self.how.rule_for(step))


def expanding(function: Callable[..., Any]) -> Rule:
    """Make the rule that replaces a step by `function`, a function of plain arrays, widened."""
    return lambda step: step.expand(function)


def as_value(x: Any) -> Any:
    return Stored(x) if isinstance(x, tuple) else x


def _in_whole_shape(x: Array, aval: Any) -> Array:
    if x.shape == aval.shape:
        return x
    placement = aval.sharding if aval.sharding.mesh.explicit_axes else None
    return lax.broadcast_in_dim(x, aval.shape, range(aval.ndim - x.ndim, aval.ndim), out_sharding=placement)


@dataclass(frozen=True, eq=False)
class Step:
    """An equation with the values of its operands: all that a rule is given."""

    interpreter: Interpreter
    eqn: Equation
    operands: list[Any]

    @property
    def name(self) -> str:
        return self.eqn.primitive.name

    @property
    def params(self) -> dict[str, Any]:
        return self.eqn.params

    @property
    def count(self) -> int:
        return self.interpreter.how.count

    @property
    def real(self) -> np.dtype[Any]:
        return self.interpreter.how.real

    @property
    def avals(self) -> list[Any]:
        return [atom.aval for atom in self.eqn.invars]

    @property
    def results(self) -> list[Any]:
        return [var.aval for var in self.eqn.outvars]

    @property
    def line(self) -> str:
        """The source line of this step in the user's code.

        JAX caches the traces of its own functions with the lines of the first call, so the caller's line may stand in.
        """
        lines, caller = source_lines(self.eqn), self.interpreter.caller
        return caller.line if caller and caller.line not in lines else next(iter(lines), "an unknown line")

    def widens(self, aval: Any) -> bool:
        return self.interpreter.how.widens(aval)

    def as_words(self, *, pads: bool = False) -> list[Any]:
        return [self.interpreter.as_words(*pair, pads=pads) for pair in zip(self.operands, self.avals, strict=True)]

    def value(self, index: int) -> Value:
        """Return an operand as a floating `Value`, whatever its type."""
        x = self.operands[index]
        if isinstance(x, Value):
            return x
        if is_scalar_constant(x) and abs(number := np.asarray(x).item()) < 2**24:
            return self.interpreter.constant(np.asarray(number, self.real), self)
        return self.interpreter.as_given(jnp.asarray(x))

    def words(self, index: int) -> Words:
        return tuple(_in_whole_shape(word, self.avals[index]) for word in words_of(self.value(index)))

    def call(self, function: Elementwise, *operands: Value, count: int = 0, is_mask: bool = False) -> Waiting:
        """Add an elementwise function to the run for its shape, and return the result that waits there."""
        return self.interpreter.runs.call(function, count or self.count, operands, is_mask=is_mask)

    def inline(self, jaxpr: Jaxpr, operands: Sequence[Any] | None = None) -> list[Any]:
        inside = self.inside if jaxprs.function_of(jaxpr)[1].startswith(JAX_FOLDER) else self.interpreter
        return inside.evaluate(jaxpr, self.operands if operands is None else operands)

    @property
    def inside(self) -> Interpreter:
        """The interpreter for the jaxprs that run on this step's behalf."""
        return dataclasses.replace(self.interpreter, caller=Step(self.interpreter, self.eqn, []))

    def expand(self, function: Callable[..., Any], operands: int | None = None) -> list[Any]:
        """Widen a function of plain arrays in this step's place. It takes the first `operands`, by default all."""
        return self.apply(function, self.operands[:operands], self.avals[:operands])

    def apply(self, function: Callable[..., Any], values: Sequence[Any], avals: Sequence[Any]) -> list[Any]:
        """Trace a function of plain arrays on `avals`, and run it widened on `values`."""
        types = [
            x.update(dtype=type_of_words(self.real, x.dtype), weak_type=False) if self.widens(x) else x for x in avals
        ]
        with traced_words(self.count):
            jaxpr = jax.make_jaxpr(function)(*types)
        return self.inside.evaluate(jaxpr, values)

    def run(self, rule: Rule) -> list[Any]:
        """Apply a rule, and turn any plain floats among its results into `Value`s."""
        found = zip(rule(self), self.results, strict=True)
        return [x if isinstance(x, Value) or not self.widens(y) else self.interpreter.as_given(x) for x, y in found]

    def as_declared(self) -> list[Any]:
        """The results of the equation itself, on its operands rounded to the types with which it was traced."""

        def rounded(value: Any, aval: Any) -> Any:
            if not self.widens(aval):
                return self.interpreter.as_words(value, aval)
            if isinstance(value, Constant):
                return _in_whole_shape(jnp.asarray(value.given.astype(aval.dtype)), aval)
            return in_type(functools.reduce(lax.add, self.interpreter.as_words(value, aval)[::-1]), aval.dtype)

        donated = self.params.get("donated_invars")  # the caller's arrays must outlive the run
        params = self.params | {"donated_invars": (False,) * len(donated)} if donated else self.params
        return jaxprs.rebind(self.eqn, list(map(rounded, self.operands, self.avals)), params)

    def refuse(self, cause: str, remedy: str) -> NoReturn:
        raise NotImplementedError(f"widen cannot run {cause}, at {self.line}. {remedy}")
