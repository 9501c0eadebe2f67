"""Which lines make the error, and which sums amplify it.

One program in words has a switch for each line. Let `op` be a step, `native` the same in floats, and `r(x)` its
operands rounded to their native types. With the switch

    at ROUNDS,   the step gives native(r(x)) + (op(x) - op(r(x))): the error is what the step itself makes of floats,
                 so an exact subtraction has none;
    at CANCELS,  a sum gives op(r(x)) wherever it cancels: the error is what it makes of its terms' last bits.
"""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.floats import precision
from ..._arithmetic.words import Words, padded
from ..._folders import PACKAGE
from ..._jaxpr import jaxprs
from ..._support.progress import Progress
from ..._widen.interpreter import Rule, Step, as_value, is_floating
from ..._widen.rules import libraries, moves, one_word
from ..._widen.values import Constant, Runs, Stored, settled
from ..._words import functions
from ..._words.conversion import in_type
from .deviation import worst_error
from .findings import Cancellation, Line
from .lines import SourceLine
from .reference import WideReference
from .steps import Position
from .subject import Audited

_OFF, _ROUNDS, _CANCELS = range(3)
_EXACT = frozenset(
    {*moves.MOVES, *moves.MARKS, "mixpert_join", "mixpert_stand_in", "reduce_precision", "pure_callback"}
    | {"neg", "sign", "floor", "ceil", "round", "max", "min", "clamp", "rem", "real", "imag", "conj", "complex"}
    | {"reduce_max", "reduce_min", "cummax", "cummin", "reduce_window_max", "reduce_window_min", "pmax", "pmin"}
    | {"sort", "top_k", "scatter-max", "scatter-min", "select_and_gather_add", "maybe_set", "select_if_vmap"}
)
# Two right results may differ by a pivot or a sign, so their difference is no error. These run natively.
_NOT_UNIQUE = frozenset({"lu", "qr", "geqrf", "eigh", "svd", "eig", "schur"})
_PRODUCTS = frozenset({"dot_general", "conv_general_dilated", "mixpert_dot_general", "mixpert_summed_product"})
_SUMS = _PRODUCTS | {"add", "add_any", "sub", "reduce_sum", "cumsum", "scatter-add", "reduce_window_sum", "psum"}
_WIDE = f"{PACKAGE / 'wide'}{os.sep}"

_FEWEST_BITS = 2  # a sum must lose this many to count as a cancellation
_MOST_CANCELLATIONS = 5
_SHARE = 1 / 4  # the entries that lose a cancellation's `bits` cause at least this share of its error


def _rounds(eqn: jaxprs.Equation) -> bool:
    """Whether an equation can make a rounding error in the native run."""
    name = eqn.primitive.name
    avals: list[Any] = [x.aval for x in eqn.invars]
    results: list[Any] = [x.aval for x in eqn.outvars if is_floating(x.aval)]
    if name in _EXACT or not any(x.size for x in results) or (name == "abs" and not jnp.iscomplexobj(avals[0])):
        return False
    if any(code.co_filename.startswith(_WIDE) for code in jaxprs.codes_of(eqn)) and name != "mixpert_call_on_words":
        return False  # it is wide in the native run too
    if name == "convert_element_type":
        return not jaxprs.is_literal(eqn.invars[0]) and not np.can_cast(avals[0].dtype, results[0].dtype)
    return name == "iota" or any(map(is_floating, avals))


def _words(step: Step, rule: Rule) -> list[Any]:
    """The step's results by `rule`, each floating one with all its words."""
    return [step.interpreter.as_words(*pair, pads=True) for pair in zip(step.run(rule), step.results, strict=True)]


def _plus(x: Words, y: Words) -> Words:
    return (x[0] + y[0],) if len(x) == 1 else functions.add(len(x), x, y)


def _minus(x: Words, y: Words) -> Words:
    return (x[0] - y[0],) if len(x) == 1 else functions.subtract(len(x), x, y)


def _where(condition: Array, x: Words, y: Words) -> Words:
    return tuple(jnp.where(condition, a, b) for a, b in zip(padded(x, len(y)), y, strict=True))


def _on_changed(step: Step, change: Callable[[Array, Any], Array]) -> Step:
    """The step with each floating operand replaced by `change` of its first word and its declared type."""
    interpreter = dataclasses.replace(step.interpreter, runs=Runs())

    def changed(x: Any, aval: Any) -> Any:
        return Stored((change(interpreter.as_words(x, aval)[0], aval.dtype),)) if step.widens(aval) else x

    return Step(interpreter, step.eqn, list(map(changed, step.operands, step.avals)))


def _on_rounded(step: Step) -> Step:
    """The step with its operands rounded to their native types.

    Constants are left as they are: they are floats already, and some rules go by their values.
    """
    own = _on_changed(step, lambda x, dtype: in_type(in_type(x, dtype), x.dtype))
    are_constant = (isinstance(x, Constant) or (isinstance(x, Stored) and x.given is not None) for x in step.operands)
    own.operands[:] = [
        x if is_kept else y for x, y, is_kept in zip(step.operands, own.operands, are_constant, strict=True)
    ]
    return own


def _with_own_rounding(step: Step, rule: Rule, exact: list[Any]) -> list[Any]:
    """The step's results with its switch at ROUNDS: the `exact` ones, plus the error that it makes natively."""
    rounded = _on_rounded(step)
    if step.name in _NOT_UNIQUE:
        return _words(rounded, Step.as_declared)
    on_floats = _words(rounded, rule)
    if step.name == "mixpert_call_on_words":  # a solver, which is right to its last few bits
        pairs = zip(on_floats, step.results, strict=True)
        native = _words(rounded, lambda _: [in_type(x[0], y.dtype) if type(x) is tuple else x for x, y in pairs])
    else:
        native = _words(rounded, Step.as_declared)

    def combined(exact: Words, on_floats: Words, native: Words, aval: Any) -> Words:
        has_underflowed = (native[0] == 0) & (abs(on_floats[0]) < jnp.finfo(aval.dtype).tiny) & (on_floats[0] != 0)
        found = _where(has_underflowed, native, _plus(native, _minus(exact, on_floats)))
        # An operand past the native range is the fault of the line that made it.
        return _where(jnp.isfinite(on_floats[0]) & jnp.isfinite(exact[0]), found, exact)

    every = zip(exact, on_floats, native, step.results, strict=True)
    return [combined(*each) if step.widens(each[3]) else each[0] for each in every]


def _with_rounded_terms(step: Step, rule: Rule, exact: list[Any], bits: Array) -> list[Any]:
    """A sum with its switch at CANCELS: from rounded terms in the entries that lose at least `bits`, and else exact."""
    sizes = _on_changed(step, lambda x, _: abs(x).astype(x.dtype))
    if step.name == "sub":
        total = sizes.words(0)[0] + sizes.words(1)[0]
    else:
        [total] = one_word.natively(sizes)
    [on_floats] = _words(_on_rounded(step), rule)
    # Where a sum cancels, its positive terms come to half of the total of all the magnitudes.
    cancels = abs(exact[0][0]) * 2**bits <= abs(total) / 2
    return [_where(cancels & jnp.isfinite(on_floats[0]), on_floats, exact[0])]


class Blame:
    def __init__(self, subject: Audited, reference: WideReference, progress: Progress) -> None:
        runner, self._scales = subject.runner(reference.count), reference.scales
        self._operands, self._progress = subject.operands(reference.count), progress
        rounding = [x for x in runner.steps if _rounds(x.eqn)]
        # A line's products have a switch of their own, which tells what `emulate` could gain.
        switch_of = {x.number: (x.line, x.eqn.primitive.name in _PRODUCTS) for x in rounding}
        self._switches = list(dict.fromkeys(switch_of.values()))
        self._sum_bits: dict[SourceLine, int] = {
            x.line: precision(cast(Any, x.eqn.outvars[0].aval).dtype) for x in rounding if x.eqn.primitive.name in _SUMS
        }
        places = {switch: place for place, switch in enumerate(self._switches)}

        def each_step(settings: Array, bits: Array, position: Position, step: Step, rule: Rule) -> Sequence[Any]:
            if libraries.is_equinox_error(step):  # a line's rounding alone may make a solver fail
                return [jnp.full(x.shape, np.nan if is_floating(x) else 0, x.dtype) for x in step.results]
            if position.number not in switch_of or rule is Step.as_declared:
                return rule(step)
            exact = _words(step, rule)
            step = Step(step.interpreter, step.eqn, list(map(settled, step.operands)))
            branches: list[Callable[[], list[Any]]] = [lambda: exact] * 3
            branches[_ROUNDS] = functools.partial(_with_own_rounding, step, rule, exact)
            if step.name in _SUMS:
                branches[_CANCELS] = functools.partial(_with_rounded_terms, step, rule, exact, bits)
            return list(map(as_value, lax.switch(settings[places[switch_of[position.number]]], branches)))

        self._run = runner.compiled(
            lambda operands, settings, bits: runner(operands, functools.partial(each_step, settings, bits)).outputs
        )
        progress("Compiling a switch for each line", 0)
        self._exact = self._results((), _OFF)

    def _results(self, switches: Collection[tuple[SourceLine, bool]], setting: int, bits: float = 0) -> Any:
        settings = np.array([setting if x in switches else _OFF for x in self._switches], np.int32)
        return self._run(self._operands, settings, np.float64(bits))

    def _error(self, lines: Collection[SourceLine], setting: int, bits: float = 0) -> float:
        switches = {x for x in self._switches if x[0] in lines}
        return worst_error(self._results(switches, setting, bits), self._exact, self._scales)

    def lines(self) -> list[Line]:
        lines, found = list(dict.fromkeys(line for line, _ in self._switches)), []
        for index, line in enumerate(lines):
            self._progress("Letting each line round alone", index / len(lines))
            found.append(Line(line.source, line.text, self._error({line}, _ROUNDS)))
        return sorted(found, key=lambda x: -x.error)

    def error_with_exact_products(self) -> float:
        """The error when every step rounds but the matrix products, or Inf if there are no products."""
        others = {x for x in self._switches if not x[1]}
        if len(others) == len(self._switches):
            return math.inf
        return worst_error(self._results(others, _ROUNDS), self._exact, self._scales)

    def cancellations(self, least: float) -> list[Cancellation]:
        """The worst lines where rounding the terms of their cancelling sums gives an error of `least` or more."""
        errors = {}
        for index, line in enumerate(self._sum_bits):
            self._progress("Looking for cancellation", index / len(self._sum_bits))
            errors[line] = self._error({line}, _CANCELS, _FEWEST_BITS)
        worst = sorted((x for x in errors if errors[x] >= least), key=lambda x: -errors[x])[:_MOST_CANCELLATIONS]
        return [Cancellation(x.source, x.text, self._bits_lost(x, errors[x]), errors[x]) for x in worst]

    def _bits_lost(self, line: SourceLine, error: float) -> float:
        """The bits that a line's sums lose in the entries that matter to its `error`, found by bisection.

        Among many entries some cancel by chance, and those need not matter.
        """
        low, high = float(_FEWEST_BITS), float(self._sum_bits[line])

        def matters(bits: float) -> bool:
            return self._error({line}, _CANCELS, bits) >= _SHARE * error

        if matters(high):
            return high
        while high - low > 0.5:
            low, high = (middle, high) if matters(middle := (low + high) / 2) else (low, middle)
        return round((low + high) / 2, 1)
