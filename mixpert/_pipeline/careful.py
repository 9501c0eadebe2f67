"""The careful way, for what the angle bound cannot prove: balance, bound each entry, choose, multiply and repair."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.levels import BINADE, ZERO, Upper, level_above, level_below, root_above
from .._arithmetic.rounding import from_holder
from .._backends.interface import Backend, Operand, Terms, apart, pick
from .._engines.interface import Fitted
from .._engines.problem import Problem
from .._engines.product import exact_product
from .._schemes import Config, scheme_of
from .._schemes.common import NON_FINITE, Lines, Rounding
from . import overlap
from .balance import Balance, balance, opposite
from .measure import measure, scales_of
from .outcome import NO_RUNG, Outcome, Product, blank_result
from .repair import repair
from .setup import Careful, Setup
from .verdict import Verdict, choose_rung, judge

# Input is never given up unseen unless its values spread over this many binades, since narrower input may be exact.
_NARROW_SPREAD = 16


def careful_way(setup: Setup, careful: Careful, a: Array, b: Array, allowed: Array, tops: Sequence[Array]) -> Product:
    """`allowed` is the level of the error, before the final rounding, that keeps `tol`."""
    problem, backend, ladder = setup.problem, setup.backend, careful.ladder
    found = balance(backend, a, b, *tops)

    def on_int8() -> tuple[Array, Array, Verdict]:
        pair = BalancedPair.of(backend, problem, a, b, found)
        errors, overlaps = pair.errors(ladder), pair.overlaps()
        rung = choose_rung(backend, overlaps, errors, allowed)
        result = pair.multiply(ladder, rung)
        overlaps = pair.raised(overlaps, result, allowed)
        return result, rung, pair.judge(overlaps, pick(errors, rung), allowed, gives_up=True)

    def give_up() -> tuple[Array, Array, Verdict]:
        rows, columns = jnp.ones(found.row_tops.shape, bool), jnp.zeros(found.column_tops.shape, bool)
        return blank_result(problem), jnp.int32(NO_RUNG), Verdict(jnp.int32(ZERO), rows, columns, jnp.bool_(False))

    result, rung, verdict = lax.cond(_looks_hopeless(problem, ladder[-1], found.spread, allowed), give_up, on_int8)
    by_fallback = functools.partial(repair, setup, careful.fallback, a, b, verdict)
    result = lax.cond(verdict.is_complete, lambda result: result, by_fallback, result)
    non_finite = found.row_tops == NON_FINITE, found.column_tops == NON_FINITE
    return result, Outcome(jnp.bool_(True), rung, verdict.error, verdict.rows, verdict.columns, *non_finite)


def _looks_hopeless(problem: Problem, finest: Config, spread: Array, allowed: Array) -> Array:
    """A guess that most entries are too small for the finest step. It proves nothing, and can only cost time."""
    step = level_below(scheme_of(finest).widest_step([finest], problem.real_inner, "left").item())
    is_hopeless = spread * BINADE > jnp.maximum(allowed - step - BINADE, _NARROW_SPREAD * BINADE)
    return 2 * is_hopeless.sum() > problem.batch


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BalancedPair:
    """Two operands, balanced and measured, with the careful way's steps. The analyzer tries configurations on one."""

    backend: Backend = field(metadata={"static": True})
    problem: Problem = field(metadata={"static": True})
    operands: tuple[Operand, Operand]
    lines: tuple[Lines, Lines]
    exact_scales: tuple[Array, Array]  # for each line, a scale from which on all its values are integers

    @classmethod
    def of(cls, backend: Backend, problem: Problem, a: Array, b: Array, found: Balance | None = None) -> Self:
        found = found or balance(backend, a, b)
        operands = backend.load(a, "left", found.offsets), backend.load(b, "right", opposite(found.offsets))
        rows, columns = apart([measure(backend, x, True).lines() for x in operands])
        exact = found.row_depth[:, None] - found.row_tops, found.column_depth[:, None] - found.column_tops
        return cls(backend, problem, operands, (rows, columns), exact)

    def errors(self, configs: Sequence[Config]) -> Array:
        """For configurations of one scheme, levels (configs, batch, 1) over `norm2(row) * norm2(column)`."""

        def worst_rounding(operand: Operand, lines: Lines, exact_scales: Array) -> Rounding:
            scales = scales_of(configs, self.problem, lines, operand.side)
            step = -scales * BINADE - lines.norm
            slip = jnp.where(scales >= exact_scales, ZERO, step - BINADE)
            taxicab = lines.taxicab - lines.norm + level_above(math.sqrt(self.problem.parts))
            levels = {"step": step, "slip": slip, "taxicab": taxicab, "support": root_above(lines.nonzeros)}
            arrays = jnp.broadcast_arrays(*(jnp.where(lines.usable, x, ZERO) for x in levels.values()))
            worst = self.backend.reduce(lambda *x: Terms(dict(zip(levels, x, strict=True))), arrays, 2)
            return Rounding(norm=1.0, **{name: Upper(x[..., None]) for name, x in worst.items()})

        roundings = map(worst_rounding, self.operands, self.lines, self.exact_scales)
        return jnp.asarray(scheme_of(configs[0]).error(configs, *roundings).level)

    def overlaps(self) -> Array:
        return overlap.by_magnitudes(self.backend, self.operands, self.lines)

    def raised(self, overlaps: Array, result: Array, error: Array) -> Array:
        return overlap.raised_by_result(overlaps, result, self.problem.result_type, *self.lines, error)

    def judge(self, overlaps: Array, errors: Array, allowed: Array, *, gives_up: bool) -> Verdict:
        return judge(self.backend, overlaps, errors, allowed, gives_up=gives_up)

    def multiply(self, configs: Sequence[Config], rung: Array) -> Array:
        """The product in `configs[rung]`, in the holder of the result's type."""
        left, right = (
            x.replace(line_data=(pick(scales_of(configs, self.problem, lines, x.side), rung),))
            for x, lines in zip(self.operands, self.lines, strict=True)
        )
        return exact_product(self.backend, self.problem, left, right, Fitted(configs, rung))[0]

    def sample(self, configs: Sequence[Config], rung: Array, rows: Array, columns: Array) -> Array:
        """The rounded product where `rows` and `columns` cross."""
        left, right = self.operands
        operands = left.replace(values=left.values[:, rows]), right.replace(values=right.values[:, :, columns])
        lines = Lines(*(x[:, rows] for x in self.lines[0])), Lines(*(x[:, columns] for x in self.lines[1]))
        return from_holder(
            replace(self, operands=operands, lines=lines).multiply(configs, rung), self.problem.result_type
        )
