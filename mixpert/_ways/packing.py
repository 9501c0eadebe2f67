"""What `prepare` keeps of an operand, for the usual way."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._engines.backends.interface import Backend
from .._engines.fitted import Fitted
from .._engines.interface import Engine
from .._engines.operand import Operand, Planes, Side
from .._engines.problem import Problem
from .._engines.product import engine_for
from .._engines.schemes import Config
from .._proof.angle import Extremes, ScaledOperand, scaled
from .._proof.balance import evening_offsets
from .fingerprint import fingerprint


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packing:
    offsets: Array
    scales: Array
    extremes: Extremes | None
    planes: Planes
    fingerprint: Array
    side: Side = field(metadata={"static": True})
    config: Config = field(metadata={"static": True})
    backend: str = field(metadata={"static": True})
    engine: type = field(metadata={"static": True})  # that made the planes
    shape: tuple[int, ...] = field(metadata={"static": True})
    working_type: np.dtype[Any] = field(metadata={"static": True})

    def fits(self, problem: Problem) -> bool:
        """Broadcasting, merging axes or a wider result may have changed the operand that was packed."""
        sizes = (problem.rows, problem.inner) if self.side == "left" else (problem.inner, problem.columns)
        return (
            self.shape == (problem.batch, *sizes) and self.working_type == problem.working_type and problem.pieces == 1
        )

    def is_current(self, backend: Backend, a: Array, b: Array) -> Array:
        return jnp.all(fingerprint(backend, a if self.side == "left" else b) == self.fingerprint)

    def applied_to(self, engine: Engine, values: Array) -> ScaledOperand:
        """Another engine than its own packs the floats again, with the same scales and so to the same bits."""
        planes = self.planes if isinstance(engine, self.engine) else None
        return ScaledOperand(Operand((values,), self.side, self.offsets, self.scales, planes), self.extremes, None)


def make_packing(
    backend: Backend, problem: Problem, config: Config, values: Array, side: Side, *, balanced: bool
) -> Packing:
    operand = backend.load(values, side, evening_offsets(backend, values, side) if balanced else None)
    operand, own, _ = scaled(backend, problem, config, operand, needs_proof=True)
    engine = engine_for(backend, problem, Fitted([config]))
    planes = engine.prepare(problem, operand, config)
    arrays = operand.inputs().offsets_or_zeros, operand.scales, own, planes, fingerprint(backend, values)
    return Packing(*arrays, side, config, backend.name, type(engine), values.shape, problem.working_type)
