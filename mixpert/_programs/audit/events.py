"""Where the native run first overflows, underflows, makes a NaN or takes a branch that the reference does not.

Each run tallies its steps on its own, so the two need not run in lockstep. A clock counts the blocks of steps.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ..._jaxpr.jaxprs import Equation
from ..._widen.interpreter import Rule, Step, is_floating
from ..._widen.rules import moves
from .findings import Event, EventKind
from .steps import Position, Runner, noting
from .subject import Audited

_KINDS: tuple[EventKind, ...] = ("overflow", "underflow", "nan", "branch")
_NEVER = np.iinfo(np.int64).max
_BRANCH = _KINDS.index("branch")
# These only pass values on, so an Inf or NaN in their results is not their fault.
_ONLY_PASS_ON = frozenset(
    {*moves.MOVES, *moves.MARKS, "neg", "max", "min", "reduce_max", "reduce_min", "pure_callback"}
)
# From finite operands that are not zero, only an underflow makes these zero.
_NEVER_ZERO = ("mul", "div", "square", "integer_pow", "pow", "exp", "exp2", "logistic", "erfc", "convert_element_type")
_PIECEWISE_CONSTANT = ("floor", "ceil", "round", "sign")
_CHOICES = ("lt", "le", "gt", "ge", "eq", "ne", "lt_to", "le_to", "eq_to", "argmax", "argmin", "sort", "top_k")
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _decides(eqn: Equation) -> bool:
    """Whether an equation makes a *decision*: a result that jumps as its floating operands change."""
    name, gives_others = eqn.primitive.name, not all(is_floating(x.aval) for x in eqn.outvars)
    is_choice = name in _PIECEWISE_CONSTANT or (name in (*_CHOICES, "convert_element_type") and gives_others)
    return is_choice and any(is_floating(x.aval) for x in eqn.invars)


def _computes(eqn: Equation) -> bool:
    takes, gives = (any(is_floating(x.aval) for x in atoms) for atoms in (eqn.invars, eqn.outvars))
    return takes and gives and eqn.primitive.name not in _ONLY_PASS_ON


def _scrambled(x: Array) -> Array:
    """A hash of each integer to an odd UINT64."""
    x = (x.astype(np.uint64) + np.uint64(1)) * _GOLDEN
    return ((x ^ (x >> np.uint64(29))) * _GOLDEN) | np.uint64(1)


def has_underflowed(name: str, operands: list[Array], result: Array) -> Array:
    """For each entry of the result of the primitive `name`, whether it is zero by underflow."""
    if name in _NEVER_ZERO:
        return functools.reduce(jnp.logical_and, [jnp.isfinite(x) & (x != 0) for x in operands], result == 0)
    if name in ("reduce_prod", "cumprod"):
        return (result == 0) & (operands[0] != 0).all()
    if name == "dot_general":
        exponent = sum(jnp.log2(abs(x).max(initial=0).astype(float)) for x in operands)
        return (result == 0) & jnp.isfinite(exponent) & (exponent < jnp.finfo(result.dtype).minexp)
    return jnp.zeros_like(result, bool)


@functools.partial(jax.jit, static_argnums=0)
def _counts(name: str, operands: list[Array], x: Array) -> Array:
    """The counts of a result's entries that are Inf, have underflowed and are NaN, and then 0 for the branches."""
    flags = [own.astype(np.uint64) for own in (jnp.isinf(x), has_underflowed(name, operands, x), jnp.isnan(x))]
    sums = (
        lax.reduce(flags, [np.uint64(0)] * 3, lambda a, b: list(map(lax.add, a, b)), range(x.ndim)) if x.ndim else flags
    )
    return jnp.stack([*sums, np.uint64(0)])


@jax.jit
def _hash(x: Array) -> Array:
    terms = x.real.astype(np.int64).astype(np.uint64).ravel() * _scrambled(jnp.arange(x.size))
    return jnp.pad(terms.sum(keepdims=True), (_BRANCH, 0))


def _tally(step: Step, found: Sequence[Any]) -> Array:
    """A number for each kind of event: three counts of entries, or a hash of what the step has decided."""

    def array(x: Any, aval: Any) -> Array:
        packed = step.interpreter.as_words(x, aval)
        return packed[0] if type(packed) is tuple else jnp.asarray(packed, aval.dtype)

    results = list(zip(found, step.results, strict=True))
    if _decides(step.eqn):
        tallies = [_hash(array(*x)) for x in results if step.name in _PIECEWISE_CONSTANT or not is_floating(x[1])]
    else:
        operands = [array(*x) for x in zip(step.operands, step.avals, strict=True) if is_floating(x[1])]
        tallies = [_counts(step.name, operands, array(*x)) for x in results if is_floating(x[1])]
    total: Array = sum(tallies[1:], tallies[0])
    return total


class _Tallies(NamedTuple):
    totals: NDArray[Any]  # for each step and kind
    first: NDArray[Any]  # the time at which each of those totals first became nonzero
    clock: int


def _tallying(
    runner: Runner, operands: Sequence[Any], is_tallied: Callable[[Position], bool]
) -> Callable[[int], _Tallies]:
    """A cached function that runs the program, and returns the tallies of its steps up to a given time on the clock."""

    def run(operands: Sequence[Any], until: Array) -> Any:
        shape = len(runner.steps), len(_KINDS)
        totals, first = jax.new_ref(jnp.zeros(shape, np.uint64)), jax.new_ref(jnp.full(shape, _NEVER))
        clock = jax.new_ref(jnp.zeros((), np.int64))

        def record(positions: list[Position], own: Array) -> None:
            rows, now = np.array([x.number for x in positions]), clock[...]
            own = jnp.where(now <= until, own.at[:, _BRANCH].mul(_scrambled(now)), 0)
            totals[...] = totals[...].at[rows].add(own)
            first[...] = first[...].at[rows].min(jnp.where(own != 0, now, _NEVER))

        noted = noting(is_tallied, _tally, record)

        def each_step(position: Position, step: Step, rule: Rule) -> Sequence[Any]:
            found = noted(position, step, rule)
            if position.ends_block and not position.is_sharded:
                clock[...] += 1
            return found

        runner(operands, each_step)
        return totals[...], first[...], clock[...]

    compiled = runner.compiled(run)
    return functools.cache(lambda until: _Tallies(*compiled(operands, np.int64(until))))


def with_decisions(runner: Runner, operands: Sequence[Any]) -> tuple[list[Any], Array]:
    """Run the program, inside `Runner.compiled`, and return its outputs and a hash of all that it has decided."""
    total = jax.new_ref(jnp.zeros((), np.uint64))

    def record(positions: list[Position], own: Array) -> None:
        # Weighted by step and by order, or two opposite changes would cancel.
        weights = _scrambled(jnp.array([x.number for x in positions]))
        total[...] = 3 * total[...] + (own[:, _BRANCH] * weights).sum()

    return runner(operands, noting(lambda x: _decides(x.eqn), _tally, record)).outputs, total[...]


def first_events(subject: Audited, count: int, *, includes_shared: bool) -> list[Event]:
    """The first event of each kind that the native run has and the reference has not, in the order of their times.

    With `includes_shared`, a kind with no such event gives the first Inf, underflow or NaN that both runs have.
    """
    positions = list(subject.steps(count))
    native = _tallying(
        subject.native_runner(count), subject.native_operands(count), lambda x: _computes(x.eqn) or _decides(x.eqn)
    )
    totals, first, _ = native(_NEVER)

    def is_in_question(position: Position) -> bool:
        return _decides(position.eqn) or bool(totals[position.number].any())

    if not any(map(is_in_question, positions)):
        return []
    reference = _tallying(subject.runner(count), subject.operands(count), is_in_question)
    found = [(*own, _BRANCH, False)] if (own := _first_branch(native, reference)) else []
    for kind in range(_BRANCH):
        steps = np.flatnonzero(totals[:, kind] > reference(_NEVER).totals[:, kind])
        if is_shared := includes_shared and not len(steps):
            steps = np.flatnonzero(totals[:, kind])
        if len(steps):
            found.append((*min((int(first[x, kind]), int(x)) for x in steps), kind, is_shared))
    events = ((positions[number].line, _KINDS[kind], is_shared) for _, number, kind, is_shared in sorted(found))
    return [Event(kind, line.source, line.text, is_shared) for line, kind, is_shared in events]


def _first_branch(native: Callable[[int], _Tallies], reference: Callable[[int], _Tallies]) -> tuple[int, int] | None:
    """The time and the step at which the two runs first decide differently, or None.

    After that their loops may differ anywhere, so the time is found by bisection.
    """

    def differing(until: int) -> NDArray[Any]:
        return np.flatnonzero(native(until).totals[:, _BRANCH] != reference(until).totals[:, _BRANCH])

    if not len(differing(_NEVER)):
        return None
    low, high = -1, int(max(native(_NEVER).clock, reference(_NEVER).clock))
    while high - low > 1:
        low, high = (low, middle) if len(differing(middle := (low + high) // 2)) else (middle, high)
    return high, int(differing(high)[0])
