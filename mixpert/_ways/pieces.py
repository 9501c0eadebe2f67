"""A product of very many short lines, in pieces that are each proven on their own."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._engines.panels import deal, undeal
from .._options import Options
from .explanation import Explanation
from .packing import Packing
from .way import Outcome, Product, Values, Way


@dataclass(frozen=True)
class InPieces(Way):
    each: Way  # planned for the whole product, and resized for each piece

    @property
    def can_fall_back(self) -> bool:  # type: ignore[override]
        return self.each.can_fall_back

    def run(self, a: Values, b: Values, packing: Packing | None, allowed: Array) -> Product:
        shape, pieces = self.problem.result_shape, self.problem.pieces
        axis = shape.index(max(shape))
        name = ("batch", "rows", "columns")[axis]
        hands = [
            jax.tree.map(lambda x: deal(x, axis, pieces), x) if axis != uncut else None for x, uncut in ((a, 2), (b, 1))
        ]

        def piece(index: Array) -> Product:
            own_a, own_b = (
                jax.tree.map(lambda hand: hand(index), dealt) if dealt else whole
                for dealt, whole in zip(hands, (a, b), strict=True)
            )
            problem = replace(self.problem, **{name: -(-shape[axis] // pieces)})  # type: ignore[arg-type]
            result, outcome = replace(self.each, problem=problem).run(own_a, own_b, None, allowed)
            if axis == 2:  # a lost piece is marked by its rows, which the other pieces share
                is_lost = outcome.unproven_rows.all()
                rows, columns = outcome.unproven_rows & ~is_lost, outcome.unproven_columns | is_lost
                outcome = outcome._replace(unproven_rows=rows, unproven_columns=columns)
            return result, outcome

        def joined(masks: Array, line_axis: int) -> Array:
            # A line of the operand that was not cut counts as lost if any piece lost it.
            return undeal(masks, min(axis, 1), shape[axis]) if axis in (0, line_axis) else jnp.any(masks, 0)

        results, (is_usual, is_compiled, products, error, *masks) = lax.map(piece, jnp.arange(pieces, dtype=jnp.int32))
        outcome = Outcome(
            is_usual.all(), is_compiled.any(), products.max(), error.max(), *map(joined, masks, (1, 2) * 2)
        )
        return jax.tree.map(lambda x: undeal(x, axis, shape[axis]), results), outcome

    def halves(self) -> tuple[Way, Way] | None:
        """The second is the whole, since each piece takes its own branch."""
        own = self.each.halves()
        return own and (replace(self, each=own[0]), self)

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        return self.each.explain(outcome, options)
