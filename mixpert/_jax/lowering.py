"""What one `dot_general` with mixpert's options computes, as a function of arrays."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.backend import get_default_device

from .._arithmetic.floats import from_holder
from .._arithmetic.levels import ZERO, level_below
from .._arithmetic.settings import standard_rules
from .._engines.choice import EXPORTED_CPU
from .._options import Options
from .._ways.choice import choose_way
from .._ways.explanation import Explanation, report_fallback
from .._ways.packing import Packing
from .._ways.platforms import is_wholly_ieee
from .._ways.way import Outcome, Product, Values, Way
from ..pallas_kernels.cards import gpu_of
from .contraction import Contraction
from .host_call import call_host
from .sharding import devices_of, devices_of_program, on_mesh

_CANNOT_RAISE = (
    'fallback="raise" cannot stop a compiled program on several devices: the others would wait for the one that '
    'raised. Use fallback="warn" here, or call the product outside jit and shard_map, where it does raise.'
)


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """A way is traced alike whatever the caller has set, and may use 64-bit types inside."""
    with jax.enable_x64(True), standard_rules():
        yield


def _run(
    contraction: Contraction, way: Way, lhs: Values, rhs: Values, packing: Packing | None, allowed: Array
) -> Product:
    def multiply(*arguments: Any) -> Product:
        result, outcome = way.run(*arguments)
        return jax.tree.map(lambda x: from_holder(x, way.problem.result_type), result), outcome

    if (layout := contraction.layout) is not None:
        return on_mesh(contraction, layout, multiply, lhs, rhs, packing, allowed, keeps_order=way.has_fixed_order)
    result, outcome = multiply(*contraction.matrices(lhs, rhs), packing, allowed)
    return contraction.shaped(result), outcome


_compiled_run = jax.jit(_run, static_argnums=(0, 1))

# XLA optimizes a copy of the way for each call, unless it is told to inline late, which JAX 0.10 cannot do.
_LATE = jax.Inline.XLA_LATE if hasattr(jax, "Inline") else False
_shared_result = jax.jit(lambda *arguments: _run(*arguments)[0], static_argnums=(0, 1), inline=_LATE)


@dataclasses.dataclass(frozen=True)
class PlannedCall:
    contraction: Contraction
    way: Way
    options: Options

    @property
    def _allowed(self) -> np.ndarray:
        """The level of the error, before the final rounding, that keeps `tol`."""
        problem = self.way.problem
        tol = self.options.tolerance(problem.result_type)
        return level_below(problem.before_rounding(tol)) if tol else np.array(ZERO, np.int32)

    def run_with_outcome(self, lhs: Values, rhs: Values, packing: Packing | None) -> Product:
        """Trace the product, and return it with the record of what ran."""
        return _run(self.contraction, self.way, lhs, rhs, packing, jnp.asarray(self._allowed))

    def run_inside_program(self, lhs: Values, rhs: Values, packing: Packing | None) -> Values:
        way = self.way
        if way.can_fall_back and self.options.fallback != "allow":
            result, outcome = self.run_with_outcome(lhs, rhs, packing)
            refusal = _CANNOT_RAISE if self.options.fallback == "raise" else None

            def tell() -> None:
                call_host(self.report_fallback, outcome, refusal)

            lax.cond(outcome.lost_rows.any() | outcome.lost_columns.any(), tell, lambda: None)
            return result
        # A product with no proof is small, and inlined early it lets XLA move a fixed operand's work out of a loop.
        if way.can_fall_back and way.backend.platform == "cpu" and way.backend.devices == 1:
            return _shared_result(self.contraction, way, lhs, rhs, packing, jnp.asarray(self._allowed))
        return self.run_with_outcome(lhs, rhs, packing)[0]

    def run_now(self, lhs: Values, rhs: Values, packing: Packing | None) -> Product:
        """Run the product outside `jit`. The host takes the branch, so a way is compiled only when a call needs it."""

        def run(way: Way) -> Product:
            with (
                own_settings(),
                jax.default_device(device_of(*jax.tree.leaves((lhs, rhs)))),
            ):  # for which Pallas compiles
                ran: Product = _compiled_run(self.contraction, way, lhs, rhs, packing, self._allowed)
            return ran

        if (halves := self.way.halves()) is None:
            return run(self.way)
        result, outcome = run(halves[0])
        if jax.device_get(outcome.is_usual):
            return result, outcome
        del result
        return run(halves[1])

    def explain(self, outcome: Outcome) -> Explanation:
        return self.way.explain(jax.tree.map(np.asarray, outcome), self.options)

    def report_fallback(self, outcome: Outcome) -> None:
        report_fallback(self.explain(outcome), self.options.fallback)


def plan_call(
    contraction: Contraction, options: Options, platform: str, packing: Packing | None, devices: int, device: Any = None
) -> PlannedCall:
    placement = contraction.layout.placement if contraction.layout else None
    way = choose_way(contraction.problem, options, platform, packing, devices, placement, device)
    return PlannedCall(contraction, way, options)


def plan_eager_call(
    contraction: Contraction, options: Options, packing: Packing | None, *operands: Array
) -> PlannedCall:
    return plan_call(contraction, options, platform_of(*operands), packing, devices_of(*operands), device_of(*operands))


def target_of(context: Any, platform: str | None) -> tuple[str, int]:
    """The platform of a lowering rule's program, and over how many devices XLA may still partition it.

    A rule with no `platform` of its own may serve several at once, and then plans for the least able.
    """
    module = context.module_context
    platform = platform or min(platforms_of_rule(context), key=is_wholly_ieee)
    is_exported = platform == "cpu" and module.lowering_parameters.for_export
    return EXPORTED_CPU if is_exported else platform, devices_of_program(module.axis_context)


def platforms_of_rule(context: Any) -> Sequence[str]:
    return tuple(context.platforms or context.module_context.platforms)


def device_of_rule(context: Any) -> Any:
    """The device of a lowering rule's program, real or abstract."""
    client = context.module_context.backend
    return _device_among(client.devices() if client else jax.local_devices(), context.avals_in)


def device_of(*arrays: Array) -> Any:
    """The device of a call on these arrays, which may be abstract if they are traced."""
    if traced := [jax.typeof(x) for x in arrays if isinstance(x, jax.core.Tracer)]:
        return _device_among(get_default_device().client.local_devices(), traced)
    committed = (x.sharding.addressable_devices for x in arrays if isinstance(x, Array) and x.committed)
    return next((device for devices in committed for device in devices), None) or get_default_device()


def _device_among(devices: Sequence[Any], operands: Sequence[Any]) -> Any:
    """JAX shares one lowering among all devices, unless a mesh or the default device tells them apart."""
    meshes = jax.sharding.get_abstract_mesh(), *(x.sharding.mesh for x in operands)
    if named := next(filter(None, map(gpu_of, meshes)), None):
        return named
    if (default := jax.default_device.value) in devices:
        return default
    if len({x.device_kind for x in devices}) == 1:
        return devices[0]
    return jax.sharding.AbstractDevice("one of several kinds", None, devices[0].platform)


def platform_of(*arrays: Array) -> str:
    """The platform on which an eager call on these arrays runs."""
    platform = device_of(*(x for x in arrays if not isinstance(x, jax.core.Tracer))).platform
    return "cuda" if platform == "gpu" else str(platform)
