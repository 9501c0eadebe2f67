"""The exact way, for `tol=0`, wide numbers and over 24 residues: scale each line to integers, and multiply those.

Where a tolerance allows, the lines are instead scaled and rounded as on the usual way. Nothing ever falls back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import precision
from .._arithmetic.levels import BINADE, ZERO, level_above, value_at
from .._arithmetic.words import Words, by_part, normalized
from .._engines.backends.interface import fusion_barrier
from .._engines.cpu.backend import CpuBackend
from .._engines.cpu.engine import CpuEngine
from .._engines.interface import Spanned
from .._engines.operand import Operand
from .._engines.problem import Problem
from .._engines.product import exact_product
from .._engines.schedule import Bands, Schedule, in_bands, one_pass_ladder, or_in_one_pass
from .._engines.schemes import Config, Residues, scheme_of
from .._engines.schemes.common import NON_FINITE
from .._options import Options
from .._proof.angle import UNPROVEN, proven_error, scaled
from .._proof.configs import worst_errors
from .._proof.measure import measure
from .._proof.span import Span, span
from .direct import THIN_SHAPE_REASON
from .explanation import Explanation
from .non_finite import with_non_finite
from .packing import Packing
from .way import Outcome, Product, Values, Way

_SPARE_BITS = 5  # under the words' precision. Rounding there costs each side under u**words / 15


def kept_bits(problem: Problem) -> int:
    """The bits of each wide value that count. A tiny last word must not make its whole line long."""
    return problem.words * precision(problem.result_type) + _SPARE_BITS


class FinerScales(NamedTuple):
    """Lines are rounded as for `config`, but at scales that are `finer` by so many bits."""

    config: Config
    finer: int

    @property
    def in_one_band(self) -> Config | None:
        return None if self.finer else self.config


@dataclass(frozen=True)
class ExactWay(Way):
    bands: Bands
    rounding: FinerScales | None  # which applies unless it needs a proof and the angle bound has none
    needs_proof: bool
    kept_bits: int | None  # or else all
    is_internal: bool  # as in `WordOptions`

    @property
    def is_direct(self) -> bool:
        return not self.bands.counts

    def run(self, a: Values, b: Values, packing: Packing | None, allowed: Array) -> Product:
        if self.problem.words == 1:
            operands = Operand.of((a,), "left"), Operand.of((b,), "right")
            [result], outcome = self._multiply(allowed, *operands, self._spans(operands))
            return result, outcome
        operands = Operand.of(a, "left"), Operand.of(b, "right")
        if self.is_internal and self.rounding is None and isinstance(self.backend, CpuBackend):
            return self._in_engine(self.backend, *operands), self._outcome()
        multiply: Callable[..., Product] = jax.jit(self._multiply, inline=True)  # traced once for both branches

        def on_copies() -> Product:
            copies = [replace(x, held=by_part(normalized, x.held)) for x in operands]
            return multiply(allowed, *copies, self._spans(copies))

        if self.backend.name != "cpu" or self.is_direct:
            return on_copies()
        rows, columns = spans = self._spans(operands)
        if rows.may_overlap is None or columns.may_overlap is None:
            return on_copies()
        # The engine reads the words where they lie, and copies would take a tenth of its time.
        need_copies = rows.may_overlap.any() | columns.may_overlap.any()
        product: Product = lax.cond(need_copies, on_copies, lambda: multiply(allowed, *operands, spans))
        return product

    def _spans(self, operands: Sequence[Operand]) -> list[Span]:
        return [span(self.backend, x, self.kept_bits) for x in operands]

    def _in_engine(self, backend: CpuBackend, left: Operand, right: Operand) -> Words:
        """Three calls with next to nothing to compile. The engine takes words that overlap by a few bits."""
        rows, columns = (span(backend, x, None) for x in (left, right))
        size = Spanned((rows.lengths, columns.lengths), jnp.int32(-ZERO), None)
        return tuple(CpuEngine(backend).multiply(self.problem, rows.applied_to(left), columns.applied_to(right), size))

    def _multiply(self, allowed: Array, left: Operand, right: Operand, spans: list[Span]) -> Product:
        problem, backend = self.problem, self.backend
        rounds, error, norm = jnp.bool_(False), jnp.int32(ZERO), jnp.int32(-ZERO)
        if self.rounding is not None:
            spans, rounds, error, norm = self._rounded(self.rounding, (left, right), spans, allowed)
        lengths = [x.lengths.max() for x in spans]
        schedule = in_bands(problem, self.bands, lengths, self.rounding and self.rounding.in_one_band, rounds)
        has_one_type = problem.operand_type == problem.working_type == problem.result_type
        if self.rounding is None and problem.words == 1 and has_one_type and one_pass_ladder(problem, self.bands):
            schedule = self._or_in_one_pass(schedule, (left, right), spans)

        size = Spanned((spans[0].lengths, spans[1].lengths), norm, schedule)
        operands = spans[0].applied_to(left), spans[1].applied_to(right)
        (high, *low), is_compiled = exact_product(backend, problem, *operands, size)
        has_non_finite = jnp.maximum(spans[0].top.max(), spans[1].top.max()) == NON_FINITE
        high = lax.cond(
            has_non_finite, lambda x: with_non_finite(backend, left.words[0], right.words[0], x), lambda x: x, high
        )
        products = jnp.int32(0) if self.is_direct else schedule.products
        return (high, *low), self._outcome(
            is_usual=rounds, is_compiled=is_compiled, chosen_products=products, error=error
        )

    def _rounded(
        self, rounding: FinerScales, operands: Sequence[Operand], spans: Sequence[Span], allowed: Array
    ) -> tuple[list[Span], Array, Array, Array]:
        """Lower the scales to those of `rounding` if that keeps `tol`.

        Return the spans, whether it does, and the levels of the proven error and of the integers' largest norm.
        """
        config, finer = rounding
        highs = (self.backend.load(x.words[0], x.side) for x in operands)
        rows, columns = (scaled(self.backend, self.problem, config, x, needs_proof=self.needs_proof) for x in highs)
        error = jnp.int32(ZERO)
        if self.needs_proof:
            error = proven_error(config, self.problem, rows, columns)
            error = jnp.where(error == UNPROVEN, error, jnp.maximum(error - finer * BINADE, ZERO))
        error = fusion_barrier(error)  # or each use would find it again
        rounds = error <= allowed if self.needs_proof else jnp.bool_(True)
        scales = (jnp.where(rounds, x.operand.scales + finer, -ZERO) for x in (rows, columns))
        lowered = [x._replace(scale=jnp.minimum(x.scale, y)) for x, y in zip(spans, scales, strict=True)]
        # The other words add a roundoff to the norm, and their rounding as much again as the first one's.
        largest = scheme_of(config).largest_norm([config], self.problem.real_inner, "left").item()
        norm = level_above(math.ldexp(largest, finer) * (1 + 2.0**-23) + math.sqrt(self.problem.real_inner) / 2)
        return lowered, rounds, jnp.where(rounds, error, ZERO), jnp.where(rounds, norm, -ZERO)

    def _or_in_one_pass(self, schedule: Schedule, operands: Sequence[Operand], spans: Sequence[Span]) -> Schedule:
        """One pass saturates, so no entry may come near overflow."""
        lines = (measure(self.backend, self.backend.load(x.words[0], x.side), False).lines() for x in operands)
        norms = [x.largest(y.norm + x.scale * BINADE) for x, y in zip(spans, lines, strict=True)]
        info = jnp.finfo(self.problem.result_type)
        is_finite = spans[0].top.max() + spans[1].top.max() + self.problem.real_inner.bit_length() < info.maxexp
        return or_in_one_pass(self.problem, schedule, norms, is_finite)

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        products = int(outcome.chosen_products)
        config = (
            self.rounding and self.rounding.in_one_band
            if self.is_direct
            else Residues(min(products, self.bands.counts[-1]))
        )
        bound = self.problem.with_rounding(value_at(int(outcome.error)))
        if not outcome.is_usual:
            reason = "The angle bound could not prove tol. " * (self.rounding is not None)
            reason += "The product was found exactly, and rounded once."
        elif self.rounding and not self.needs_proof:
            [error] = worst_errors([self.rounding.config], self.problem.real_inner)
            bound = self.problem.with_rounding(math.ldexp(error, -self.rounding.finer))
            reason = "The lines were rounded so finely that the normwise bound holds for any finite input."
        else:
            reason = "The lines were rounded, and the angle bound proves tol on every entry."
        if self.is_direct:
            reason += " " + THIN_SHAPE_REASON.format("INT8 was not used")
        elif (pairs := products // self.bands.counts[-1]) > 1:
            reason += f" The lines span so many bits that INT8 takes {pairs} pairs of bands, each in {config}."
        return self._explanation(
            outcome,
            options,
            config=config,
            way="direct" if self.is_direct else "usual" if outcome.is_usual else "exact",
            products=products * self.problem.parts**2,
            int8_share=float(not self.is_direct),
            error_bound=bound,
            reason=reason,
        )
