"""Whether a reference depends on the ends of float64's range, which words share.

A value that overflows or underflows to zero is put at that end of the range instead. The true one lies between the
two, so an output that does not move has lost nothing.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._arithmetic.floats import unit_roundoff
from ..._widen.interpreter import Rule, Step, as_value, is_floating
from .deviation import deviation
from .events import has_underflowed
from .steps import Position
from .subject import Audited

_RANGE = np.finfo(np.float64)
# From finite operands that are not zero, only an overflow makes these Inf.
_ELEMENTWISE = (
    "add",
    "sub",
    "mul",
    "div",
    "square",
    "integer_pow",
    "pow",
    "exp",
    "exp2",
    "expm1",
    "sinh",
    "cosh",
    "erfc",
)
_REDUCTIONS = ("reduce_sum", "reduce_prod", "cumsum", "cumprod", "dot_general")


def _kept_in_range(is_on: Array, position: Position, step: Step, rule: Rule) -> Sequence[Any]:
    """Run a step. If `is_on`, an overflow gives the largest float64, and an underflow the smallest normal one."""
    if position.is_sharded or step.name not in (*_ELEMENTWISE, *_REDUCTIONS) or not step.widens(step.results[0]):
        return rule(step)
    first, *others = step.interpreter.as_words(step.run(rule)[0], step.results[0])
    operands = [
        step.interpreter.as_words(*x)[0] for x in zip(step.operands, step.avals, strict=True) if is_floating(x[1])
    ]
    are_ordinary = (jnp.isfinite(x).all() if step.name in _REDUCTIONS else jnp.isfinite(x) & (x != 0) for x in operands)
    has_overflowed = functools.reduce(jnp.logical_and, are_ordinary, jnp.isinf(first))
    is_outside = has_overflowed | has_underflowed(step.name, operands, first)
    end = jnp.copysign(jnp.where(has_overflowed, _RANGE.max, _RANGE.tiny), first.real)
    return [as_value((jnp.where(is_on & is_outside, end, first), *others))]


def are_out_of_range(subject: Audited) -> list[bool]:
    """For each floating output, whether it moves by over a roundoff once overflows and underflows are kept in range."""
    runner = subject.runner(subject.words_named)
    run = runner.compiled(lambda operands, is_on: runner(operands, functools.partial(_kept_in_range, is_on)).outputs)
    plain, kept = (run(subject.operands(subject.words_named), np.bool_(is_on)) for is_on in (False, True))
    moves = zip(map(deviation, kept, plain), subject.results, strict=True)
    return [x.largest > unit_roundoff(native.dtype) * x.size for x, native in moves]
