"""What one `dot_general` with mixpert's options computes, as a function of arrays."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._arithmetic.levels import ZERO, level_below
from ._contraction import Contraction
from ._engines.choice import EXPORTED_CPU
from ._explanation import Explanation, complain, summarize
from ._options import Options
from ._pipeline.outcome import Outcome, Product
from ._pipeline.packing import Packing
from ._pipeline.product import product
from ._pipeline.setup import Setup, set_up
from ._sharding import devices_of_program, on_mesh


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """The pipeline is traced alike whatever the caller has set, and may use 64-bit types inside."""
    with jax.enable_x64(True), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def _run(
    contraction: Contraction, setup: Setup, lhs: Array, rhs: Array, packing: Packing | None, allowed: Array
) -> Product:
    if contraction.layout is not None:
        multiply = functools.partial(product, setup)
        keeps_order = setup.sums_floats
        return on_mesh(contraction, contraction.layout, multiply, lhs, rhs, packing, allowed, keeps_order=keeps_order)
    result, outcome = product(setup, *contraction.matrices(lhs, rhs), packing, allowed)
    return result.reshape(contraction.result_shape), outcome


_compiled_run = jax.jit(_run, static_argnums=(0, 1))

# XLA optimizes a copy of the pipeline for each call, unless it is told to inline late, which JAX 0.10 cannot do.
_LATE = jax.Inline.XLA_LATE if hasattr(jax, "Inline") else False
_shared_result = jax.jit(lambda *arguments: _run(*arguments)[0], static_argnums=(0, 1), inline=_LATE)


@dataclasses.dataclass(frozen=True)
class Call:
    contraction: Contraction
    setup: Setup
    options: Options

    @property
    def _allowed(self) -> np.ndarray:
        """The level of the error, before the final rounding, that keeps `tol`."""
        problem = self.setup.problem
        tol = self.options.tolerance(problem.result_type)
        return level_below(problem.before_rounding(tol)) if tol else np.array(ZERO, np.int32)

    def run_with_outcome(self, lhs: Array, rhs: Array, packing: Packing | None) -> Product:
        """Inside a program."""
        return _run(self.contraction, self.setup, lhs, rhs, packing, jnp.asarray(self._allowed))

    def run_inside_program(self, lhs: Array, rhs: Array, packing: Packing | None) -> Array:
        arguments = self.contraction, self.setup, lhs, rhs, packing, jnp.asarray(self._allowed)
        setup = self.setup
        if self.options.fallback == "allow" or setup.problem.is_empty or setup.is_direct or setup.bands:
            # A product with no proof is small, and inlined early it lets XLA move a fixed operand's work out of a loop.
            is_shared = setup.backend.platform == "cpu" and setup.backend.devices == 1 and setup.careful
            return jnp.asarray(_shared_result(*arguments) if is_shared else _run(*arguments)[0])
        result, outcome = self.run_with_outcome(lhs, rhs, packing)
        tell = functools.partial(jax.debug.callback, self.complain, outcome)
        lax.cond(outcome.rows.any() | outcome.columns.any(), tell, lambda: None)
        return result

    def run_now(self, lhs: Array, rhs: Array, packing: Packing | None) -> Product:
        """Here the host takes the branch, so the careful way is compiled only when a call needs it."""

        def run(setup: Setup) -> Product:
            with own_settings(), jax.disable_jit(False), jax.transfer_guard("allow"):  # of `allowed`, a scalar
                ran: Product = _compiled_run(self.contraction, setup, lhs, rhs, packing, self._allowed)
            return ran

        setup = self.setup
        if setup.usual is None or setup.careful is None:
            return run(setup)
        result, outcome = run(dataclasses.replace(setup, careful=None))
        if not jax.device_get(outcome.is_careful):
            return result, outcome
        del result
        return run(setup if setup.problem.pieces > 1 else dataclasses.replace(setup, usual=None))  # each piece branches

    def explain(self, outcome: Outcome) -> Explanation:
        return summarize(self.setup, self.options, outcome)

    def complain(self, outcome: Outcome) -> None:
        complain(self.explain(outcome), self.options.fallback)


def plan_call(contraction: Contraction, options: Options, platform: str, packing: Packing | None, devices: int) -> Call:
    placement = contraction.layout.placement if contraction.layout else None
    setup = set_up(contraction.problem, options, platform, packing, devices, placement)
    return Call(dataclasses.replace(contraction, widens=setup.bands is None), setup, options)


def target_of(context: Any, platform: str) -> tuple[str, int]:
    """The platform of a lowering rule's program, and over how many devices XLA may still partition it."""
    module = context.module_context
    is_exported = platform == "cpu" and module.lowering_parameters.for_export
    return EXPORTED_CPU if is_exported else platform, devices_of_program(module.axis_context)


def platform_of(*arrays: Array) -> str:
    """Where an eager call runs."""
    placed = [x for x in arrays if isinstance(x, Array) and not isinstance(x, jax.core.Tracer)]
    platform = (
        next(iter(max(placed, key=lambda x: x.committed).devices())).platform if placed else jax.default_backend()
    )
    return "cuda" if platform == "gpu" else str(platform)
