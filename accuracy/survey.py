"""Many configurations on one pair of matrices: what the careful way can prove with each, and what it computes.

They share one `BalancedPair`. Compiling and running a whole call for each would take several times as long.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.levels import level_above, level_below, value_at
from .._engines import choice
from .._engines.schemes import Config
from .._jax.lowering import own_settings, platform_of
from .._options import Options
from .._proof.configs import configs_near
from .._ways.careful.pair import BalancedPair
from .reference import Floats
from .subjects import problem_of

_balanced = jax.jit(BalancedPair.of, static_argnums=(0, 1))
_errors = jax.jit(BalancedPair.errors, static_argnums=1)
_sample = jax.jit(BalancedPair.sample, static_argnums=1)
_overlaps = jax.jit(lambda pair, product, error: pair.raised(pair.overlaps(), product, error))
_judge = jax.jit(BalancedPair.judge, static_argnames="gives_up")


class Judged(NamedTuple):
    bound: float  # entrywise, over all finite entries
    lost_rows: Floats  # masks of the lines that would fall back at `tol`
    lost_columns: Floats
    result: Floats  # on the chosen lines


class Unjudged(NamedTuple):
    """A trial before it is judged."""

    errors: Array
    result: Floats


class Survey:
    """Products are computed where `rows` and `columns` cross. Proofs cover the whole."""

    def __init__(self, a: Floats, b: Floats, tol: float | None, rows: Floats, columns: Floats) -> None:
        self._problem, self._picks = problem_of(a.dtype, a.shape[1], a.shape[0], b.shape[1]), (rows, columns)
        with own_settings():
            self._tol, operands = Options(tol=tol).tolerance(a.dtype), (jnp.asarray(a[None]), jnp.asarray(b[None]))
            backend = choice.resolve(None, platform_of(*operands))
            self._pair: BalancedPair = _balanced(backend, self._problem, *operands)

    def configs(self) -> list[Config]:
        return configs_near(self._problem, self._tol)

    def run(self, configs: Sequence[Config]) -> list[Unjudged]:
        """For configurations of one scheme."""
        with own_settings():
            return [
                Unjudged(errors, np.asarray(_sample(self._pair, tuple(configs), np.int32(rung), *self._picks))[0])
                for rung, errors in enumerate(jax.device_get(_errors(self._pair, tuple(configs))))
            ]

    def overlaps(self, product: Floats) -> Array:
        """Each entry's. Where `product` is finite it is within `tol`, so it bounds `|a| @ |b|` from below too."""
        product = product.astype(self._problem.working_type)
        with own_settings():
            entries: Array = _overlaps(
                self._pair, np.where(np.isfinite(product), product, 0)[None], level_above(self._tol)
            )
        return entries

    def trial(self, run: Unjudged, overlaps: Array) -> Judged:
        with own_settings():
            at_tol, at_all = (
                jax.device_get(_judge(self._pair, overlaps, run.errors, level_below(allowed), gives_up=False))
                for allowed in map(self._problem.before_rounding, (self._tol, 1))
            )
        bound = self._problem.with_rounding(value_at(int(at_all.error))) if at_all.is_complete else math.inf
        rows, columns = (~lines.finite[0] for lines in jax.device_get(self._pair.lines))
        return Judged(bound, at_tol.rows[0] | rows, at_tol.columns[0] | columns, run.result)
