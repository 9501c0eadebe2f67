"""Calls, loops and branches. A call is inlined, and the others are built again around words."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._jaxpr import jaxprs
from ..interpreter import Rule, Step, as_value
from ..values import Waiting, settled

_UNROLL = 8  # turns of a loop with a short body that go into one tape

CALLS = (
    *("jit", "closed_call", "core_call", "eval_jaxpr", "composite", "xla_metadata_call"),
    *("custom_jvp_call", "custom_vjp_call", "custom_vmap_call", "linear_call"),
)


def _call(step: Step) -> Sequence[Any]:
    """Inline a call. By now any custom derivative has been applied, or is not needed."""
    return step.inline(next(iter(jaxprs.inner_jaxprs(step.params).values())))


def _remat(step: Step) -> Sequence[Any]:
    """Inline a checkpoint. A differentiated one needs its barrier, or XLA would keep the forward pass's values."""
    if step.params["differentiated"] and step.params["prevent_cse"]:
        return step.inline(step.params["jaxpr"], list(map(as_value, lax.optimization_barrier(step.as_words()))))
    return _call(step)


def _linear_solve(step: Step) -> Sequence[Any]:
    lengths = step.params["const_lengths"]
    start = lengths.matvec + lengths.vecmat
    operands = [*step.operands[start : start + lengths.solve], *step.operands[sum(lengths) :]]
    return step.inline(step.params["jaxprs"].solve, operands)


def _high_level(step: Step) -> Sequence[Any]:
    return step.inside.evaluate(jaxprs.lowered_jaxpr(step.eqn), step.operands)


def _closed_over(step: Step, places: slice) -> list[Any]:
    """Prepare operands to be read inside a loop or a branch. Constants stay constants there."""
    pairs = zip(step.operands[places], step.avals[places], strict=True)
    return [step.interpreter.as_words(x, y) if isinstance(x, Waiting) and x.is_mask else settled(x) for x, y in pairs]


def _packed(step: Step, places: slice, *, pads: bool) -> list[Any]:
    pairs = zip(step.operands[places], step.avals[places], strict=True)
    return [step.interpreter.as_words(*pair, pads=pads) for pair in pairs]


def _scan(step: Step) -> Sequence[Any]:
    first, carries = jaxprs.scan_layout(step.eqn)
    constants = _closed_over(step, slice(first))

    def body(carry: list[Any], row: list[Any]) -> tuple[list[Any], list[Any]]:
        found = step.interpreter.in_own_trace(step.params["jaxpr"], [*constants, *carry, *row], pads=carries)
        return found[:carries], found[carries:]

    start = _packed(step, slice(first, first + carries), pads=True)
    if _is_worth_unrolling(step, first + carries, carries):
        return list(map(as_value, _unrolled(step, constants, start)))
    rows = _packed(step, slice(first + carries, None), pads=False)
    last, stacked = lax.scan(body, start, rows, step.params["length"], step.params["reverse"], step.params["unroll"])
    return list(map(as_value, [*last, *stacked]))


def _is_worth_unrolling(step: Step, unsliced: int, carries: int) -> bool:
    """Whether a long loop's body is a few steps on scalars, which take less time than XLA does to call a tape."""
    eqns: list[Any] = jaxprs.opened(step.params["jaxpr"]).eqns
    only_carries = len(step.operands) == unsliced and len(step.results) == carries
    are_scalars = all(not x.aval.shape and not jaxprs.inner_jaxprs(eqn.params) for eqn in eqns for x in eqn.outvars)
    return only_carries and are_scalars and step.count > 1 and step.params["length"] >= 1000 and len(eqns) <= 128


def _unrolled(step: Step, constants: list[Any], start: list[Any]) -> list[Any]:
    def body(turns: int, _: Any, carry: list[Any]) -> list[Any]:
        return step.interpreter.in_own_trace(step.params["jaxpr"], carry, pads=len(carry), fixed=constants, turns=turns)

    whole, rest = divmod(step.params["length"], _UNROLL)
    last: list[Any] = lax.fori_loop(0, whole, functools.partial(body, _UNROLL), start)
    return body(rest, None, last)


def _while(step: Step) -> Sequence[Any]:
    split, end = step.params["cond_nconsts"], step.params["cond_nconsts"] + step.params["body_nconsts"]
    constants = _closed_over(step, slice(end))

    def goes_on(carry: list[Any]) -> Array:
        [found] = step.interpreter.in_own_trace(step.params["cond_jaxpr"], [*constants[:split], *carry], pads=0)
        return jnp.asarray(found)

    def body(carry: list[Any]) -> list[Any]:
        return step.interpreter.in_own_trace(step.params["body_jaxpr"], [*constants[split:], *carry], pads=len(carry))

    def turn(state: tuple[Array, Any, list[Any]]) -> tuple[Array, Any, list[Any]]:
        own, _, carry = state
        found = body(carry)
        if own.ndim:  # `vmap` leaves a condition for each case
            found = jax.tree.map(
                lambda new, old: lax.select(lax.broadcast_in_dim(own, old.shape, range(own.ndim)), new, old),
                found,
                carry,
            )
        return goes_on(found), step.interpreter.how.loop_guard(), found

    # The condition is worked out in the body, where JAX lets its steps write to a reference.
    start = _packed(step, slice(end, None), pads=True)
    *_, last = lax.while_loop(lambda state: state[0].any() & state[1], turn, (goes_on(start), True, start))
    return list(map(as_value, last))


def _cond(step: Step) -> Sequence[Any]:
    index, *operands = _closed_over(step, slice(None))
    run = functools.partial(step.interpreter.in_own_trace, args=operands, pads=len(step.results))
    return list(map(as_value, lax.switch(index, [functools.partial(run, x) for x in step.params["branches"]])))


def _shard_map(step: Step) -> Sequence[Any]:
    def body(*operands: Any) -> list[Any]:
        return step.interpreter.in_own_trace(step.params["jaxpr"], operands, pads=0)

    return list(map(as_value, jaxprs.shard_map_like(step.eqn, body, step.as_words())))


RULES: dict[str, Rule] = {
    **dict.fromkeys(CALLS, _call),
    "remat2": _remat,
    "custom_linear_solve": _linear_solve,
    "call_hi_primitive": _high_level,
    "scan": _scan,
    "while": _while,
    "cond": _cond,
    "shard_map": _shard_map,
}
