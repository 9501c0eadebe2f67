"""Runs a jaxpr natively or in words, with a function of the caller's in the place of each step.

A *step* here is what the native program does at once: a primitive, or a function that `widen` matches by its name.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._jax.word_primitive import words_p
from ..._jaxpr import jaxprs
from ..._jaxpr.jaxprs import Equation, Jaxpr
from ..._widen.interpreter import Interpreter, Rule, Step, Widening
from ..._widen.rules import control, libraries
from ..._widen.running import widening_settings
from ..._widen.table import rule_for
from ..._widen.values import Constant
from ..emulate.products import product_in, sizes
from .bases import ALIGNED, aligned
from .lines import LineFinder, SourceLine

Path: TypeAlias = tuple[int, ...]
"""The ids of the equations around a step, and its own. One jaxpr may be called from several places."""

_PRINTS = ("debug_print", "debug_callback")  # skipped, since the function's own run has printed already
_ON_WORDS_ONLY = ("mixpert_join", "mixpert_call_on_words")  # they come from solvers that are traced for `widen`
_OWN_TRACES = ("scan", "while", "cond", "shard_map")  # their bodies are traced apart
_LARGEST_KEPT = 256  # a step on arrays of up to this many values is noted only at the end of its block
_PRODUCT_SPEEDUP = 16  # how much faster a matrix product's multiplications are than elementwise ones
_LEAST_WORK = 16  # a step on scalars takes as long as one on this many values


class Position(NamedTuple):
    number: int  # in the order of the program's text
    eqn: Equation
    line: SourceLine
    turns: int  # how often the scans around it repeat it
    is_in_while: bool
    is_sharded: bool  # inside a `shard_map`
    ends_block: bool = False  # a loop or a branch begins or ends after it


def _size_of(eqn: Equation) -> int:
    return max((getattr(x.aval, "size", 0) for x in (*eqn.invars, *eqn.outvars)), default=0)


def _holds_steps(eqn: Equation) -> bool:
    name = eqn.primitive.name
    return name in control.RULES and name != "call_hi_primitive" and not libraries.rule_by_name(eqn)


def _jaxprs_run_by(eqn: Equation) -> Iterable[Jaxpr]:
    inner = jaxprs.inner_jaxprs(eqn.params)
    if eqn.primitive.name == "custom_linear_solve":
        return [inner["solve"]]
    distinct = {id(jaxprs.opened(x)): x for x in inner.values()}.values()
    return distinct if eqn.primitive.name in _OWN_TRACES else list(distinct)[:1]


class Steps:
    """A jaxpr, and where each of its steps stands. `floating` picks the outputs whose digits count."""

    def __init__(self, jaxpr: Jaxpr, floating: Sequence[int], finder: LineFinder) -> None:
        self.jaxpr, self.floating = jaxpr, floating
        self.at: dict[Path, Position] = {}

        def end_block() -> None:
            if path := next(reversed(self.at), None):
                self.at[path] = self.at[path]._replace(ends_block=True)

        def survey(jaxpr: Jaxpr, path: Path, outer: SourceLine | None, turns: int, around: set[str]) -> None:
            for eqn in jaxprs.opened(jaxpr).eqns:
                own, line, name = (*path, id(eqn)), finder.line_of(eqn, outer), eqn.primitive.name
                if not _holds_steps(eqn):
                    places = "while" in around, "shard_map" in around
                    self.at.setdefault(own, Position(len(self.at), eqn, line or finder.caller, turns, *places))
                    continue
                for inner in _jaxprs_run_by(eqn):
                    if name in _OWN_TRACES:
                        end_block()
                    survey(inner, own, line, turns * eqn.params.get("length", 1), around | {name})
                if name in _OWN_TRACES:
                    end_block()

        survey(self.jaxpr, (), None, 1, set())
        end_block()

    def __iter__(self) -> Iterator[Position]:
        return iter(self.at.values())

    def __len__(self) -> int:
        return len(self.at)

    def work(self, while_turns: int) -> float:
        """An estimate of the cost of a run, counted in values of an elementwise step."""

        def of(eqn: Equation) -> float:
            if (product := product_in(eqn)) and product.is_visible and eqn.primitive is not words_p:
                return _size_of(eqn) + math.prod(sizes(eqn)) / _PRODUCT_SPEEDUP
            return float(max(_size_of(eqn), _LEAST_WORK) ** (1.5 if product else 1))

        return sum(of(x.eqn) * x.turns * (while_turns if x.is_in_while else 1) for x in self)


StepFunction: TypeAlias = Callable[[Position, Step, Rule], Sequence[Any]]
"""A function that runs in a step's place. It is given the step's usual rule, and returns what a rule would."""


def run_by_rule(_: Position, step: Step, rule: Rule) -> Sequence[Any]:
    return rule(step)


def noting(
    is_noted: Callable[[Position], bool],
    note: Callable[[Step, Sequence[Any]], Array],
    record: Callable[[list[Position], Array], None],
) -> StepFunction:
    """A step function that runs each step as usual, and takes a `note` of those that `is_noted` picks.

    `note` takes a step and its results. `record` gets the notes of a block in one stack, which compiles sooner. A small
    step is noted only at the end of its block, so that it need not end a tape.
    """
    waiting: list[tuple[Position, Callable[[], Array]]] = []

    def each_step(position: Position, step: Step, rule: Rule) -> Sequence[Any]:
        found = step.run(rule)
        if not position.is_sharded and is_noted(position):
            own = functools.partial(note, step, found)
            waiting.append(
                (position, own if _size_of(step.eqn) <= _LARGEST_KEPT else functools.partial(jnp.asarray, own()))
            )
        if position.ends_block and waiting:
            record([own for own, _ in waiting], jnp.stack([own() for _, own in waiting]))
            waiting.clear()
        return found

    return each_step


def _in_words(step: Step) -> Rule:
    """The rule that runs a step in the reference."""
    if step.name in _PRINTS:
        return lambda _: []
    is_rounded_constant = step.name == "convert_element_type" and isinstance(step.operands[0], Constant)
    if is_rounded_constant and not step.interpreter.how.reads_constants:
        return Step.as_declared  # with x64 on, the 0.1 of a float32 program starts as a float64
    return functools.partial(aligned, rule_for(step)) if step.name in ALIGNED else rule_for(step)


def _natively(step: Step) -> Rule:
    """The rule that runs a step in the native run."""
    if step.name in _PRINTS:
        return lambda _: []
    return _on_words_and_rounded if step.name in _ON_WORDS_ONLY else Step.as_declared


def _on_words_and_rounded(step: Step) -> Sequence[Any]:
    wide = Interpreter(reference_widening(step.count))
    own = Step(wide, step.eqn, [wide.taken(x, aval, None) for x, aval in zip(step.operands, step.avals, strict=True)])
    found = (wide.as_words(x, aval) for x, aval in zip(own.run(rule_for(own)), own.results, strict=True))
    return [x[0].astype(aval.dtype) if type(x) is tuple else x for x, aval in zip(found, own.results, strict=True)]


def reference_widening(count: int, *, reads_constants: bool = False) -> Widening:
    return Widening(np.dtype(np.float64), count, _in_words, reads_constants, products_ignore_inf=True)


def native_widening(count: int) -> Widening:
    """The settings that run a jaxpr in its own floats, if it was traced for `count` words."""
    return Widening(np.dtype(np.float64), count, _natively, reads_constants=False, widens=lambda _: False)


class RunResult(NamedTuple):
    outputs: list[Any]  # the floating ones, each a tuple of words unless the run is native
    while_turns: Array  # the iterations of all its `while` loops together


@dataclass(frozen=True)
class Runner:
    """Runs a program's steps. With more digits a `while` loop may never end, so all together get `most_turns` turns."""

    steps: Steps
    how: Widening
    most_turns: float = math.inf

    def __call__(self, operands: Sequence[Any], each_step: StepFunction = run_by_rule) -> RunResult:
        """Run the steps, inside `compiled`. A floating operand is a tuple of words, unless the run is native."""
        turns = jax.new_ref(jnp.zeros((), float))

        def loop_guard() -> Array:
            turns[...] += 1
            return jnp.asarray(turns[...] <= self.most_turns)

        def within(path: Path, guard: Callable[[], Any]) -> Widening:
            return dataclasses.replace(self.how, rule_for=lambda _: functools.partial(run, path), loop_guard=guard)

        def run(outer: Path, step: Step) -> Sequence[Any]:
            path = (*outer, id(step.eqn))
            if not _holds_steps(step.eqn):
                own = _with_widening(step, self.how)
                return each_step(self.steps.at[path], own, self.how.rule_for(own))
            if step.widens(jax.core.ShapedArray((), float)):
                rule_for(step)  # which refuses a function that is right only to a float's digits
            guard = (self.how if step.name == "shard_map" else step.interpreter.how).loop_guard
            return control.RULES[step.name](_with_widening(step, within(path, guard)))

        interpreter, jaxpr = Interpreter(within((), loop_guard)), self.steps.jaxpr
        found = interpreter.evaluate(jaxpr, list(map(interpreter.of_words, operands)))
        outputs = [interpreter.as_words(x, aval) for x, aval in zip(found, jaxpr.out_avals, strict=True)]
        return RunResult([outputs[index] for index in self.steps.floating], turns[...])

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Compile a `function` that calls this runner. The compiled one returns its results on the host."""
        own = jax.jit(function)

        def call(*args: Any) -> Any:
            with widening_settings(self.how), jax.debug_nans(False), jax.debug_infs(False):
                return jax.tree.map(np.asarray, own(*args))

        return call


def _with_widening(step: Step, how: Widening) -> Step:
    return Step(dataclasses.replace(step.interpreter, how=how), step.eqn, step.operands)
