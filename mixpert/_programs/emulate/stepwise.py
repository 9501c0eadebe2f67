"""Run a jaxpr one equation at a time, with calls and loops in Python.

Each product then meets concrete operands, and is compiled once for its shape and options however often it occurs and
whatever the other sites do. That is what lets `explain` see every call, and `tune` try a plan without compiling it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ..._jax.lowering import plan_eager_call
from ..._jax.primitive import contraction_of
from ..._jaxpr import jaxprs
from ..._jaxpr.jaxprs import Equation, Jaxpr
from ..._options import Options
from ..._ways.explanation import Explanation
from ..._ways.packing import Packing
from ..._ways.way import Values
from .outline import OutlineEntry, outline
from .rewrite import run_groups
from .sharing import Group

# Primitives that only call one of their jaxprs on their operands, when no derivative is being taken.
_CALLS = {
    **dict.fromkeys(("jit", "remat2"), "jaxpr"),
    **dict.fromkeys(("closed_call", "custom_jvp_call", "custom_vjp_call"), "call_jaxpr"),
}


def run_dot(
    lhs: Values, rhs: Values, options: Options, packing: Packing | None, dot_params: dict[str, Any]
) -> tuple[Values, Callable[[], Explanation]]:
    """Run what the primitive runs. Return the result, and a way to read the record that the primitive discards."""
    left, right = (jax.tree.leaves(x)[0] for x in (lhs, rhs))
    contraction = contraction_of(jax.typeof(left), jax.typeof(right), options, dot_params)
    call = plan_eager_call(contraction, options, packing, left, right)
    result, outcome = call.run_now(lhs, rhs, packing)
    return result, functools.partial(call.explain, outcome)


class Stepwise:
    """Subclasses say how a product runs."""

    def __init__(self) -> None:
        self.loop_steps = 0
        self._compiling = 0
        self._seen_compiled: list[tuple[str, OutlineEntry, list[Any]]] = []

    def product(self, name: str, step: OutlineEntry, args: list[Any]) -> Sequence[Any]:
        """Compute a product's outputs from concrete operands."""
        raise NotImplementedError

    def traced_product(self, name: str, step: OutlineEntry, args: list[Any]) -> Sequence[Any]:
        """Inside what has to be compiled, such as `shard_map`. `product` later gets the operands too, to look at."""
        return jaxprs.rebind(step.eqn, args)

    def plain(self, eqn: Equation, args: list[Any]) -> Sequence[Any]:
        if donated := eqn.params.get("donated_invars"):  # the caller's arrays must outlive the run
            return jaxprs.rebind(eqn, args, eqn.params | {"donated_invars": (False,) * len(donated)})
        return jaxprs.rebind(eqn, args)

    def count_loop_step(self) -> None:
        self.loop_steps += 1

    def run(self, jaxpr: Jaxpr, prefix: str, *args: Any) -> list[Any]:
        groups = [Group([step]) for step in outline(jaxpr)]
        return run_groups(jaxpr, groups, args, lambda group, inputs: self._step(group.steps[0], prefix, inputs[0]))

    def _step(self, step: OutlineEntry, prefix: str, args: list[Any]) -> Sequence[Any]:
        with jaxprs.in_place_of(step.eqn):
            if step.product and self._compiling:
                jax.debug.callback(lambda *xs: self._seen_compiled.append((step.name(prefix), step, list(xs))), *args)
                return self.traced_product(step.name(prefix), step, args)
            if step.product:
                return self.product(step.name(prefix), step, args)
            if any(step.prefixes.values()):
                results = None if self._compiling else self._unroll(step, prefix, args)
                return self._compile(step, prefix, args) if results is None else results
            return jaxprs.rebind(step.eqn, args) if self._compiling else self.plain(step.eqn, args)

    def _parts(self, step: OutlineEntry, prefix: str) -> dict[str, jaxprs.Function]:
        inner = jaxprs.inner_jaxprs(step.eqn.params)
        return {key: functools.partial(self.run, x, prefix + step.prefixes.get(key, "")) for key, x in inner.items()}

    def _unroll(self, step: OutlineEntry, prefix: str, args: list[Any]) -> Sequence[Any] | None:
        kind, params, parts = step.eqn.primitive.name, step.eqn.params, self._parts(step, prefix)
        if _CALLS.get(kind) in parts:
            return parts[_CALLS[kind]](*args)
        if kind == "cond" and params.get("branches_platforms") is None:
            return parts[str(int(args[0]))](*args[1:])
        if kind == "custom_linear_solve":
            lengths = params["const_lengths"]
            start = lengths.matvec + lengths.vecmat
            return parts["solve"](*args[start : start + lengths.solve], *args[sum(lengths) :])
        if kind == "scan" and params["length"] > 0:
            return self._scan(step.eqn, parts["jaxpr"], args)
        if kind == "while" and not params["cond_jaxpr"].out_avals[0].shape:
            split, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            carry: Sequence[Any] = args[end:]
            while parts["cond_jaxpr"](*args[:split], *carry)[0]:
                self.count_loop_step()
                carry = parts["body_jaxpr"](*args[split:end], *carry)
            return carry
        return None

    def _scan(self, eqn: Equation, body: jaxprs.Function, args: list[Any]) -> list[Any]:
        constants, carries = jaxprs.scan_layout(eqn)
        carry: Sequence[Any] = args[constants : constants + carries]
        order = -1 if eqn.params["reverse"] else 1
        stacked = []
        for index in range(eqn.params["length"])[::order]:
            outputs = body(*args[:constants], *carry, *(x[index] for x in args[constants + carries :]))
            carry = outputs[:carries]
            stacked.append(outputs[carries:])
        return [*carry, *(jnp.stack(column[::order]) for column in zip(*stacked, strict=True))]

    def _compile(self, step: OutlineEntry, prefix: str, args: list[Any]) -> Sequence[Any]:
        eqn, parts = step.eqn, self._parts(step, prefix)

        def call(*args: Any) -> list[Any]:
            if eqn.primitive.name == "shard_map":
                return jaxprs.shard_map_like(eqn, parts["jaxpr"], args)
            inner = {key: jaxprs.retraced(x, parts[key]) for key, x in jaxprs.inner_jaxprs(eqn.params).items()}
            return jaxprs.rebind(eqn, args, jaxprs.with_inner_jaxprs(eqn.params, inner))

        if self._compiling:
            return call(*args)
        self._compiling += 1
        results: list[Any] = jax.block_until_ready(jax.jit(call)(*args))
        jax.effects_barrier()
        self._compiling -= 1
        seen, self._seen_compiled = self._seen_compiled, []
        for name, inner_step, operands in seen:
            self.product(name, inner_step, [jnp.asarray(x) for x in jax.device_get(operands)])
        return results
