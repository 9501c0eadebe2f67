"""Calls the exact product in C++. Python bounds each line's norm, and C++ chooses how to find the sums."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import Array

from ..._arithmetic.floats import holder
from ..._arithmetic.levels import BINADE, level_above
from ..backends.interface import pick
from ..fitted import Fitted
from ..interface import Spanned
from ..operand import SIDES, Operand, Planes, line_axis
from ..problem import Problem
from ..schemes import Config, scheme_of
from .backend import CpuBackend, arguments_of
from .library import loaded


@dataclass(frozen=True)
class CpuEngine:
    backend: CpuBackend

    def prepare(self, problem: Problem, operand: Operand, config: Config) -> Planes:
        largest = (scheme_of(config).largest_norm([config], problem.real_inner, side) for side in SIDES)
        level, lines = sum(level_above(x).item() for x in largest), operand.words[0].shape[line_axis(operand.side)]
        size = loaded().planes_size(lines, problem.inner, problem.parts, level)
        arrays, settings = arguments_of(operand)
        arrays += [operand.scales, _norm_levels(problem, operand, Fitted([config]))]
        planes = jax.ShapeDtypeStruct((problem.batch, size), jnp.int32)
        settings |= {"is_left": operand.side == "left"}
        return self.backend.call("prepare", arrays, [planes], **settings)[0]

    def multiply(self, problem: Problem, left: Operand, right: Operand, size: Fitted | Spanned) -> list[Array]:
        info, arrays = jnp.finfo(problem.result_type), []
        settings = {
            "words": problem.words,
            "precision": info.nmant + 1,
            "min_exponent": info.minexp,
            "max_exponent": info.maxexp,
            "saturates": isinstance(size, Fitted),
        }
        for operand in (left, right):
            own, described = arguments_of(operand, f"{operand.side}_")
            planes = [] if operand.planes is None else [operand.planes]
            arrays += [*own, operand.scales, _norm_levels(problem, operand, size), *planes]
            settings |= {**described, f"{operand.side}_has_planes": len(planes)}
        word = jax.ShapeDtypeStruct((*left.words[0].shape[:2], right.words[0].shape[2]), holder(problem.result_type))
        results, is_narrow = [word] * problem.words, any(x.words[0].dtype.itemsize < 4 for x in (left, right))
        # Narrow types are passed as wider copies, which use up the spare memory themselves.
        array_bytes = sum(x.size * x.dtype.itemsize for x in (*arrays, *results)) * (not is_narrow)
        spare_share = 1.5 if isinstance(size, Spanned) else 0.75  # the careful way holds more beside it
        return self.backend.call("multiply", arrays, results, int(spare_share * array_bytes), **settings)


def _norm_levels(problem: Problem, operand: Operand, size: Fitted | Spanned) -> Array:
    """Bound the 2-norm of a line's integers from above, as a level: one for each line, or one for all."""
    if isinstance(size, Spanned):
        lengths = jnp.maximum(size.lengths[operand.side == "right"], -BINADE)
        return jnp.minimum(lengths * BINADE + level_above(math.sqrt(problem.real_inner)), size.norm)
    largest = scheme_of(size.configs[0]).largest_norm(size.configs, problem.real_inner, operand.side)
    return pick(level_above(largest.ravel()), jnp.int32(size.rung))
