"""A program's exact results, and how far rounding may move them. Nothing here uses mixpert or traces anything.

If each step is off by `eps * (1 + |value|)`, then to first order a result is off by `eps * scale`. The scale is
measured, by running the program again with such errors. The 1 allows for cancellation inside a step, as in the
derivative `1 - tanh(x)**2`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath
import numpy as np
from mpmath import mp, mpf

from .control import BITS
from .drawing import CONSTANTS, OPERATIONS, Function, Program
from .operation import LENGTH, UnsuitableError, Vector, each

Rounding = Callable[[str, Vector], Vector]  # what becomes of the value of the variable of that name

_LARGEST_VALUE = 100
_LARGEST_SCALE = 2**20  # which leaves a step that lacks a word 33 bits above the others' errors
_NOISE = 2.0**-80  # small enough for first order, and far above the error of a central difference


class Expected(NamedTuple):
    values: Vector
    scale: float


def _run(function: Function, known: dict[str, Vector], rounding: Rounding) -> list[Vector]:
    def operand(field: str, x: Any) -> Any:
        if isinstance(x, Function):
            return lambda *given: _run(x, known | dict(zip(x.parameters, given, strict=True)), rounding)[-1]
        return x if field == "i" else np.full(LENGTH, CONSTANTS[x]()) if field == "k" else known[x]

    for step in function.steps:
        exact = OPERATIONS[step.operation].exact(**{field: operand(field, x) for field, x in step.fields.items()})
        if max(map(abs, exact)) > _LARGEST_VALUE:
            raise UnsuitableError("too large")
        known[step.variable] = rounding(step.variable, each(mpmath.mpmathify, exact))
    return [known[step.variable] for step in function.steps]


@mp.workprec(BITS)
def evaluate(program: Program, rounding: Rounding = lambda _, x: x) -> list[Vector]:
    given = zip(program.function.parameters, program.arguments, strict=True)
    known = {
        name: rounding(name, np.array([mpf(x.numerator) / x.denominator for x in own.values])) for name, own in given
    }
    return _run(program.function, known, rounding)


def _noisy(phase: float) -> Rounding:
    """The errors are a smooth function of the value, so that they perturb central differences and do not swamp them."""

    def with_error(x: Any) -> Any:
        if isinstance(x, mpmath.mpc):
            return mpmath.mpc(with_error(x.real), with_error(x.imag))
        return x + _NOISE * (mpmath.cos(3 * x + phase) + x * mpmath.cos(2 * x - phase))

    return lambda _, x: each(with_error, x)


@mp.workprec(BITS)
def expected(program: Program) -> list[Expected]:
    results = []
    # Where one phase has an error near zero, the other, a quarter turn on, has it near its largest.
    for exact, *noisy in zip(evaluate(program), *(evaluate(program, _noisy(x)) for x in (0.5, 2.1)), strict=True):
        scale = float(1 + max(abs(exact)) + max(max(abs(x - exact)) for x in noisy) / _NOISE)
        if scale > _LARGEST_SCALE:
            raise UnsuitableError("ill-conditioned")
        results.append(Expected(exact, scale))
    return results


@mp.workprec(BITS)
def error(found: Vector, wanted: Expected, words: int) -> float:
    """In units of `eps * scale`, and infinite for NaN."""
    errors = [float(mpmath.ldexp(abs(x), 53 * words)) / wanted.scale for x in found - wanted.values]
    return max(errors) if np.isfinite(errors).all() else np.inf
