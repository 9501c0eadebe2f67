"""The way of a product that is known to fall back wholly."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from ..._options import Options
from ..._proof.configs import normwise_error
from ..explanation import Explanation
from ..packing import Packing
from ..way import Outcome, Product, Way
from .products import Fallback


@dataclass(frozen=True)
class FallbackWay(Way):
    fallback: Fallback

    can_fall_back: ClassVar[bool] = True

    def run(self, a: Array, b: Array, packing: Packing | None, allowed: Array) -> Product:
        rows = jnp.ones((self.problem.batch, self.problem.rows), bool)
        return self.fallback.for_operands(self.backend, self.problem, a, b)(a, b), self._outcome(unproven_rows=rows)

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        name, bound = self.fallback.name, self.fallback.error
        reason = f"On this device the {name} product should be quicker at this shape. Leave scheme= out to run on INT8."
        if (config := options.config) is not None:
            normwise = normwise_error(config, self.problem)
            reason = f"{config} is only within {normwise:.3g} normwise, so the {name} product ran. Leave config= out."
        return self._explanation(outcome, options, int8_share=0.0, error_bound=bound, fallback=name, reason=reason)
