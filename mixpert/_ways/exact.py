"""The exact way, for `tol=0`, double words and over 24 residues: scale each line to integers, and multiply those.

Where a tolerance allows, the lines are instead scaled and rounded as on the usual way. Nothing ever falls back.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import flushed, joined, real_parts
from .._arithmetic.levels import BINADE, ZERO, level_above, value_at
from .._arithmetic.words import exactly_normalized, is_subnormal
from .._engines.backends.interface import Backend, Terms, fusion_barrier
from .._engines.int8.schedule import Bands, Schedule, in_bands, one_pass_ladder, or_in_one_pass
from .._engines.interface import Spanned
from .._engines.operand import Operand
from .._engines.product import exact_product
from .._engines.schemes import Config, Residues, scheme_of
from .._engines.schemes.common import NON_FINITE
from .._options import Options
from .._proof.angle import proven_error, scaled
from .._proof.configs import normwise_error
from .._proof.measure import measure
from .._proof.span import Span, span
from .direct import THIN_SHAPE_REASON
from .explanation import Explanation
from .non_finite import with_non_finite
from .packing import Packing
from .way import Outcome, Product, Way

_SPARE_BITS = 5  # under a double word's precision. Rounding there costs each side under u**2 / 16

_Words: TypeAlias = tuple[list[Array], Outcome]  # a `Product` with the result's words apart


@dataclass(frozen=True)
class ExactWay(Way):
    bands: Bands
    rounding: Config | None  # for which the lines are rounded, unless that needs a proof and the angle bound has none
    needs_proof: bool

    takes_own_types: ClassVar[bool] = True

    @property
    def is_direct(self) -> bool:
        return not self.bands.counts

    def run(self, a: Array, b: Array, packing: Packing | None, allowed: Array) -> Product:
        given = [real_parts(x) if self.problem.words == 2 else (x,) for x in (a, b)]
        multiply: Callable[..., _Words] = jax.jit(self._multiply, inline=True)  # traced once for both branches

        def on_copies() -> _Words:
            return multiply(allowed, *(map(_as_counted, given) if self.problem.words == 2 else given))

        if self.problem.words == 2 and self.backend.name == "cpu" and not self.is_direct:
            # The engine reads the words where they lie, and copies would take a tenth of its time.
            need_no_copy = _is_as_counted(self.backend, given[0]) & _is_as_counted(self.backend, given[1])
            words, outcome = lax.cond(need_no_copy, lambda: multiply(allowed, *given), on_copies)
        else:
            words, outcome = on_copies()
        return joined(words), outcome

    def _multiply(self, allowed: Array, a: tuple[Array, ...], b: tuple[Array, ...]) -> _Words:
        problem, backend, left, right = self.problem, self.backend, Operand(a, "left"), Operand(b, "right")
        # The usual way's measuring takes them for zeros, but it reads only high words, and `_as_counted` clears those.
        keeps_subnormals = self.rounding is None or problem.words == 2
        # A tiny low word must not make its whole line long.
        kept_bits = 2 * (int(jnp.finfo(problem.result_type).nmant) + 1) + _SPARE_BITS if problem.words == 2 else None
        spans = [span(backend, x, kept_bits, keeps_subnormals=keeps_subnormals) for x in (left, right)]

        rounds, error, norm = jnp.bool_(False), jnp.int32(ZERO), jnp.int32(-ZERO)
        if self.rounding is not None:
            spans, rounds, error, norm = self._rounded(self.rounding, (left, right), spans, allowed)
        schedule = in_bands(problem, self.bands, [x.lengths.max() for x in spans], self.rounding, rounds)
        has_one_type = a[0].dtype == b[0].dtype == problem.working_type == problem.result_type
        if self.rounding is None and has_one_type and one_pass_ladder(problem, self.bands):
            schedule = self._or_in_one_pass(schedule, (left, right), spans)

        size = Spanned((spans[0].lengths, spans[1].lengths), norm, keeps_subnormals, schedule)
        operands = spans[0].applied_to(left), spans[1].applied_to(right)
        (high, *low), is_compiled = exact_product(backend, problem, *operands, size)
        has_non_finite = jnp.maximum(spans[0].top.max(), spans[1].top.max()) == NON_FINITE
        high = lax.cond(has_non_finite, functools.partial(with_non_finite, backend, a[0], b[0]), lambda x: x, high)
        products = jnp.int32(0) if self.is_direct else schedule.products
        return [high, *low], self._outcome(
            is_usual=rounds, is_compiled=is_compiled, chosen_products=products, error=error
        )

    def _rounded(
        self, config: Config, operands: Sequence[Operand], spans: Sequence[Span], allowed: Array
    ) -> tuple[list[Span], Array, Array, Array]:
        """Lower the scales to those of `config` if that keeps `tol`.

        Return the spans, whether it does, and the levels of the proven error and of the integers' largest norm.
        """
        highs = (self.backend.load(x.words[0], x.side) for x in operands)
        rows, columns = (scaled(self.backend, self.problem, config, x, needs_proof=self.needs_proof) for x in highs)
        error = proven_error(config, self.problem, rows, columns) if self.needs_proof else jnp.int32(ZERO)
        error = fusion_barrier(error)  # or each use would find it again
        rounds = error <= allowed if self.needs_proof else jnp.bool_(True)
        scales = (jnp.where(rounds, x.operand.scales, -ZERO) for x in (rows, columns))
        lowered = [x._replace(scale=jnp.minimum(x.scale, y)) for x, y in zip(spans, scales, strict=True)]
        # A low word adds a roundoff to the norm, and its rounding as much again as the high word's.
        largest = scheme_of(config).largest_norm([config], self.problem.real_inner, "left").item()
        norm = level_above(largest * (1 + 2.0**-23) + math.sqrt(self.problem.real_inner) / 2)
        return lowered, rounds, jnp.where(rounds, error, ZERO), jnp.where(rounds, norm, -ZERO)

    def _or_in_one_pass(self, schedule: Schedule, operands: Sequence[Operand], spans: Sequence[Span]) -> Schedule:
        """One pass takes subnormal values for zeros and saturates, so neither may matter."""
        lines = (measure(self.backend, self.backend.load(x.words[0], x.side), False).lines() for x in operands)
        norms = [x.largest(y.norm + x.scale * BINADE) for x, y in zip(spans, lines, strict=True)]
        info = jnp.finfo(self.problem.result_type)
        is_normal = jnp.maximum(*(x.largest(x.scale) for x in spans)) <= -info.minexp
        is_finite = spans[0].top.max() + spans[1].top.max() + self.problem.real_inner.bit_length() < info.maxexp
        return or_in_one_pass(self.problem, schedule, norms, is_normal & is_finite)

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        products = int(outcome.chosen_products)
        config = self.rounding if self.is_direct else Residues(min(products, self.bands.counts[-1]))
        bound = self.problem.with_rounding(value_at(int(outcome.error)))
        if not outcome.is_usual:
            reason = "The angle bound could not prove tol. " * (self.rounding is not None)
            reason += "The product was found exactly, and rounded once."
        elif self.rounding and not self.needs_proof:
            bound = normwise_error(self.rounding, self.problem)
            reason = f"The lines were rounded as for {self.rounding}, whose normwise bound holds for any finite input."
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


def _as_counted(words: tuple[Array, ...]) -> tuple[Array, ...]:
    """Normalized, and zero where the whole value is subnormal. A subnormal low word may be all that is left of two."""
    high, *low = exactly_normalized(*words) if len(words) == 2 else words
    return flushed(high), *low


def _is_as_counted(backend: Backend, words: tuple[Array, ...]) -> Array:
    """True only if `_as_counted` would change no value."""

    def terms(high: Array, *low: Array) -> Terms:
        changes = list(map(is_subnormal, (high, *low)))
        changes += [(x != 0) & ((high + x != high) | ~lax.is_finite(high)) for x in low]
        return Terms({"is_changed": functools.reduce(lax.bitwise_or, changes).astype(jnp.int32)})

    return backend.reduce(terms, words, 2)["is_changed"].max() == 0
