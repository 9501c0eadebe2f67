"""The usual way: measure, check the angle bound, and multiply, in one fixed configuration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.levels import value_at
from .._engines.fitted import Fitted
from .._engines.operand import Operand, Side
from .._engines.product import engine_for, exact_product
from .._engines.schemes import Config
from .._options import Options
from .._proof.angle import ScaledOperand, proven_error, scaled
from .._proof.balance import opposite
from .._proof.configs import normwise_error
from .careful.way import CarefulWay
from .direct import THIN_SHAPE_REASON
from .explanation import Explanation
from .fallback.products import Fallback
from .packing import Packing
from .way import Outcome, Product, Way


@dataclass(frozen=True)
class _FittedWay(Way):
    """The lines are scaled and rounded for one configuration."""

    config: Config
    uses_packing: bool

    @property
    def _products(self) -> int:
        return self.config.products * self.problem.parts**2

    def _scaled(
        self, size: Fitted, values: Array, side: Side, packing: Packing | None, *, needs_proof: bool
    ) -> ScaledOperand:
        if packing is not None and packing.side == side:
            return packing.applied_to(engine_for(self.backend, self.problem, size), values)
        operand = self.backend.load(values, side, None if packing is None else opposite(packing.offsets))
        return scaled(self.backend, self.problem, self.config, operand, needs_proof=needs_proof)

    def _product(self, size: Fitted, left: ScaledOperand, right: ScaledOperand, **fields: Array) -> Product:
        [result], is_compiled = exact_product(self.backend, self.problem, left.operand, right.operand, size)
        return result, self._outcome(is_usual=jnp.bool_(True), is_compiled=is_compiled, **fields)


@dataclass(frozen=True)
class UsualWay(_FittedWay):
    """Where the angle bound cannot prove `tol`, the careful way takes over."""

    ladder: tuple[Config, ...]
    fallback: Fallback
    hands_over: bool = True  # or else, where the proof fails, the result is left blank for the caller to replace

    can_fall_back: ClassVar[bool] = True

    @property
    def careful(self) -> CarefulWay:
        return CarefulWay(self.problem, self.backend, self.ladder, self.fallback)

    def run(self, a: Array, b: Array, packing: Packing | None, allowed: Array) -> Product:
        size, packing = Fitted([self.config]), packing if self.uses_packing else None
        left = self._scaled(size, a, "left", packing, needs_proof=True)
        right = self._scaled(size, b, "right", packing, needs_proof=True)
        error = proven_error(self.config, self.problem, left, right)
        serves = error <= allowed if packing is None else packing.is_current(self.backend, a, b) & (error <= allowed)
        given = Operand.of((a,), "left"), Operand.of((b,), "right")  # so that only the branch transposes

        def otherwise() -> Product:
            if not self.hands_over:
                return self._blank(), self._outcome()
            tops = (left.tops, right.tops) if packing is None else ()  # a packing's were measured with its offsets
            return self.careful.run(given[0].words[0], given[1].words[0], None, allowed, *tops)

        ran: Product = lax.cond(serves, lambda: self._product(size, left, right, error=error), otherwise)
        return ran

    def halves(self) -> tuple[Way, Way] | None:
        return (replace(self, hands_over=False), self.careful) if self.hands_over else None

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        if outcome.is_usual:
            bound = self.problem.with_rounding(value_at(int(outcome.error)))
            reason = f"{self.config} is proven on every entry by the angle bound."
            return self._explanation(
                outcome,
                options,
                config=self.config,
                way="usual",
                products=self._products,
                error_bound=bound,
                reason=reason,
            )
        found = self.careful.explain(outcome, options, self.config)
        opening = "The prepared packing could not serve, so the floats were used. " * self.uses_packing
        return replace(found, reason=opening + found.reason)


@dataclass(frozen=True)
class NormwiseWay(_FittedWay):
    """The usual way with nothing to prove. If it `is_direct`, the same integers are multiplied without INT8 units."""

    is_direct: bool

    def run(self, a: Array, b: Array, packing: Packing | None, allowed: Array) -> Product:
        size = Fitted([self.config], is_direct=self.is_direct)

        def ready(packing: Packing | None) -> Callable[[], Product]:
            left = self._scaled(size, a, "left", packing, needs_proof=False)
            right = self._scaled(size, b, "right", packing, needs_proof=False)
            return lambda: self._product(size, left, right)

        if packing is None or not self.uses_packing:
            return ready(None)()
        ran: Product = lax.cond(packing.is_current(self.backend, a, b), ready(packing), lambda: ready(None)())
        return ran

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        reason = f"{self.config} ran with no check of the data. Its normwise bound holds for any finite input."
        if self.is_direct:
            reason = THIN_SHAPE_REASON.format(f"the integers of {self.config} were multiplied whole")
        return self._explanation(
            outcome,
            options,
            config=self.config,
            way="direct" if self.is_direct else "usual",
            products=0 if self.is_direct else self._products,
            int8_share=float(not self.is_direct),
            error_bound=normwise_error(self.config, self.problem),
            reason=reason,
        )
