"""What the usual way knows of one operand before it meets the other, and what `prepare` keeps of that."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._backends.interface import Backend, Operand, Planes, Side
from .._engines.interface import Engine, Fitted
from .._engines.problem import Problem
from .._engines.product import engine_for
from .._schemes import Config
from .angle import Extremes, extremes
from .balance import evening_offsets
from .fingerprint import fingerprint
from .measure import measure, scales_of


class Scaled(NamedTuple):
    operand: Operand  # with its lines' scales
    extremes: Extremes | None  # if the angle bound will need them
    tops: Array | None  # if they were measured in this call


def scaled(backend: Backend, problem: Problem, config: Config, operand: Operand, *, needs_proof: bool) -> Scaled:
    measured = measure(backend, operand, needs_proof)
    lines = measured.lines()
    [scales] = scales_of([config], problem, lines, operand.side)
    found = extremes(backend, problem, measured, lines, scales) if needs_proof else None
    return Scaled(operand.replace(line_data=(scales,)), found, measured.top)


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
        return (self.shape, self.working_type) == (
            (problem.batch, *sizes),
            problem.working_type,
        ) and problem.pieces == 1

    def is_current(self, backend: Backend, a: Array, b: Array) -> Array:
        return jnp.all(fingerprint(backend, a if self.side == "left" else b) == self.fingerprint)

    def applied_to(self, engine: Engine, values: Array) -> Scaled:
        """Another engine than its own packs the floats again, with the same scales and so to the same bits."""
        planes = self.planes if isinstance(engine, self.engine) else None
        return Scaled(Operand(values, self.side, self.offsets, (self.scales,), planes), self.extremes, None)


def make_packing(
    backend: Backend, problem: Problem, config: Config, values: Array, side: Side, *, balanced: bool
) -> Packing:
    operand = backend.load(values, side, evening_offsets(backend, values, side) if balanced else None)
    operand, own, _ = scaled(backend, problem, config, operand, needs_proof=True)
    engine = engine_for(backend, problem, Fitted([config]))
    planes = engine.prepare(problem, operand, config)
    arrays = operand.offsets_or_zeros, operand.line_data[0], own, planes, fingerprint(backend, values)
    return Packing(*arrays, side, config, backend.name, type(engine), values.shape, problem.working_type)
