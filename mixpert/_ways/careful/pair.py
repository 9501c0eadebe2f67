"""Two operands, balanced and measured, with the careful way's steps. The analyzer tries configurations on one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from ..._arithmetic.floats import from_holder
from ..._arithmetic.levels import BINADE, ZERO, Upper, level_above, root_above
from ..._engines.backends.interface import Backend, fusion_barrier, maxima, pick, without_inner_jit
from ..._engines.fitted import Fitted
from ..._engines.operand import Operand
from ..._engines.problem import Problem
from ..._engines.product import Multiplied, exact_product
from ..._engines.schemes import Config, scheme_of
from ..._engines.schemes.common import Lines, Rounding
from ..._proof import overlap
from ..._proof.balance import Balance, balance, opposite
from ..._proof.measure import measure, scales_of
from .verdict import Verdict, judge


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BalancedPair:
    backend: Backend = field(metadata={"static": True})
    problem: Problem = field(metadata={"static": True})
    operands: tuple[Operand, Operand]
    lines: tuple[Lines, Lines]
    exact_scales: tuple[Array, Array]  # for each line, a scale from which on all its values are integers

    @classmethod
    def of(cls, backend: Backend, problem: Problem, a: Array, b: Array, found: Balance | None = None) -> Self:
        found = found or balance(backend, a, b)
        operands = backend.load(a, "left", found.offsets), backend.load(b, "right", opposite(found.offsets))
        # Stacked, each operand's levels are stored by one kernel.
        rows, columns = (Lines(*fusion_barrier(jnp.stack(measure(backend, x, True).lines()))) for x in operands)
        exact = found.row_depth[:, None] - found.row_tops, found.column_depth[:, None] - found.column_tops
        return cls(backend, problem, operands, (rows, columns), exact)

    @without_inner_jit
    def errors(self, configs: Sequence[Config]) -> Array:
        """The errors of configurations of a scheme: levels (configs, batch, 1) over `norm2(row) * norm2(column)`."""

        def worst_rounding(operand: Operand, lines: Lines, exact_scales: Array) -> Rounding:
            scales = scales_of(configs, self.problem, lines, operand.side)
            step = -scales * BINADE - lines.norm
            rounding_error = jnp.where(scales >= exact_scales, ZERO, step - BINADE)
            norm1 = lines.norm1 - lines.norm + level_above(math.sqrt(self.problem.parts))
            levels = {
                "step": step,
                "rounding_error": rounding_error,
                "norm1": norm1,
                "sqrt_nonzeros": root_above(lines.nonzeros),
            }
            usable = jnp.broadcast_to(lines.usable, step.shape)
            worst = maxima(self.backend, {name: jnp.where(usable, x, ZERO) for name, x in levels.items()}, 2)
            return Rounding(norm=1.0, **{name: Upper(x[..., None]) for name, x in worst.items()})

        roundings = map(worst_rounding, self.operands, self.lines, self.exact_scales)
        return jnp.asarray(scheme_of(configs[0]).error(configs, *roundings).level)

    def overlaps(self) -> Array:
        return overlap.by_magnitudes(self.backend, self.operands, self.lines)

    def raised(self, overlaps: Array, result: Array, error: Array) -> Array:
        return overlap.raised_by_result(overlaps, result, self.problem.result_type, *self.lines, error)

    def judge(self, overlaps: Array, errors: Array, allowed: Array, *, gives_up: bool) -> Verdict:
        return judge(self.backend, overlaps, errors, allowed, gives_up=gives_up)

    def multiply(self, configs: Sequence[Config], rung: Array) -> Multiplied:
        left, right = (
            x.scaled_by(pick(scales_of(configs, self.problem, lines, x.side), rung))
            for x, lines in zip(self.operands, self.lines, strict=True)
        )
        return exact_product(self.backend, self.problem, left, right, Fitted(configs, rung))

    def sample(self, configs: Sequence[Config], rung: Array, rows: Array, columns: Array) -> Array:
        """The rounded product where `rows` and `columns` cross."""
        left, right = self.operands
        operands = (
            left.with_words((left.words[0][:, rows],)),
            right.with_words((right.words[0][:, :, columns],)),
        )
        lines = Lines(*(x[:, rows] for x in self.lines[0])), Lines(*(x[:, columns] for x in self.lines[1]))
        [result], _ = replace(self, operands=operands, lines=lines).multiply(configs, rung)
        return from_holder(result, self.problem.result_type)
