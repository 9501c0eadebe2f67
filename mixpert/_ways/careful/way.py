"""The careful way: balance, bound each entry, choose a configuration, multiply and repair."""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.levels import BINADE, ZERO, level_below, value_at
from ..._engines.backends.interface import pick
from ..._engines.schemes import Config, scheme_of
from ..._engines.schemes.common import NON_FINITE
from ..._options import Options
from ..._proof.balance import balance
from ..._proof.overlap import PROOF_PRODUCTS
from ..explanation import Explanation, Line, percentage
from ..fallback.products import Fallback
from ..packing import Packing
from ..way import Outcome, Product, Way
from .pair import BalancedPair
from .repair import repair
from .verdict import Verdict, choose_rung

# Input is never given up unseen unless its values spread over this many binades, since narrower input may be exact.
_NARROW_SPREAD = 16


@dataclass(frozen=True)
class CarefulWay(Way):
    ladder: tuple[Config, ...]  # the configurations to choose from, cheapest first
    fallback: Fallback

    can_fall_back: ClassVar[bool] = True

    def run(self, a: Array, b: Array, packing: Packing | None, allowed: Array, *tops: Array | None) -> Product:
        """The `tops` of the rows and of the columns are measured unless they are given."""
        problem, backend, ladder = self.problem, self.backend, self.ladder
        found = balance(backend, a, b, *tops)

        def on_int8() -> tuple[Array, Array, Array, Verdict]:
            pair = BalancedPair.of(backend, problem, a, b, found)
            errors, overlaps = pair.errors(ladder), pair.overlaps()
            rung = choose_rung(backend, overlaps, errors, allowed)
            [result], is_compiled = pair.multiply(ladder, rung)
            verdict = pair.judge(pair.raised(overlaps, result, allowed), pick(errors, rung), allowed, gives_up=True)
            return result, is_compiled, rung, verdict

        def give_up() -> tuple[Array, Array, Array, Verdict]:
            rows, columns = jnp.ones(found.row_tops.shape, bool), jnp.zeros(found.column_tops.shape, bool)
            no = jnp.bool_(False)
            return self._blank(), no, jnp.int32(len(ladder)), Verdict(jnp.int32(ZERO), rows, columns, no)

        result, is_compiled, rung, verdict = lax.cond(self._looks_hopeless(found.spread, allowed), give_up, on_int8)
        by_fallback = functools.partial(repair, backend, problem, self.fallback, a, b, verdict)
        return lax.cond(verdict.is_complete, lambda result: result, by_fallback, result), self._outcome(
            is_compiled=is_compiled,
            chosen_products=pick(np.array([*(x.products for x in ladder), 0], np.int32), rung),
            error=verdict.error,
            unproven_rows=verdict.rows,
            unproven_columns=verdict.columns,
            non_finite_rows=found.row_tops == NON_FINITE,
            non_finite_columns=found.column_tops == NON_FINITE,
        )

    def _looks_hopeless(self, spread: Array, allowed: Array) -> Array:
        """A guess that most entries are too small for the finest step. It proves nothing, and can only cost time."""
        finest = self.ladder[-1]
        step = level_below(scheme_of(finest).widest_step([finest], self.problem.real_inner, "left").item())
        is_hopeless = spread * BINADE > jnp.maximum(allowed - step - BINADE, _NARROW_SPREAD * BINADE)
        return 2 * is_hopeless.sum() > self.problem.batch

    def explain(self, outcome: Outcome, options: Options, usual: Config | None = None) -> Explanation:
        """In pieces, all that INT8 served may have gone the usual way, in the `usual` configuration."""
        chosen = {x.products: x for x in self.ladder}.get(int(outcome.chosen_products))
        share = int(((~outcome.lost_rows).sum(1) * (~outcome.lost_columns).sum(1)).sum()) / self.problem.entries
        config = chosen or (usual if share > 0 else None)
        proven = self.problem.with_rounding(value_at(int(outcome.error))) if config else 0.0
        found = self._explanation(
            outcome,
            options,
            config=config,
            way="careful",
            products=PROOF_PRODUCTS * (chosen is not None) + config.products * self.problem.parts**2 if config else 0,
            int8_share=share,
            error_bound=proven if share == 1 else max(proven, self.fallback.error),
            fallback=None if share == 1 else self.fallback.name,
            reason=f"{config} is proven on every entry by a product of magnitudes.",
        )
        return found if share == 1 else replace(found, reason=self._reason_for_falling_back(found, outcome, options))

    def _reason_for_falling_back(self, found: Explanation, outcome: Outcome, options: Options) -> str:
        lost = percentage(1 - found.int8_share) if found.int8_share < 0.999 else "Under 0.1%"
        sentences = [f"{lost} of the entries took the {found.fallback} product."]
        if non_finite := _counted(found.non_finite_rows, found.non_finite_columns):
            sentences.append(f"Inf or NaN is in {non_finite}.")
        is_mostly_finite = 2 * (~outcome.non_finite_rows).mean() * (~outcome.non_finite_columns).mean() >= 1
        if is_mostly_finite and (unproven := _counted(found.unproven_rows, found.unproven_columns)):
            where = "most entries" if found.int8_share == 0 else unproven
            remedy = "config" if options.config else "scheme" if options.scheme == "limbs" else ""
            sentences.append(
                f"{found.config or self.ladder[-1]} cannot prove tol={found.tol:.3g} for {where}: "
                "|a| @ |b| is too small there beside the norms of the row and the column. "
                f'Try a larger tol or bound="normwise"{f", or leave {remedy}= out" if remedy else ""}.'
            )
        return " ".join(sentences)


def _counted(rows: tuple[Line, ...], columns: tuple[Line, ...]) -> str:
    counts = {"row": len(rows), "column": len(columns)}
    return " and ".join(f"{count} {name}{'s' * (count > 1)}" for name, count in counts.items() if count)
