"""Run a program and note what each of its products did."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import jax

from ..._jax.primitive import product_p
from ..._jax.summed import run_now, summed_p
from ..._jax.word_primitive import sides, words_p
from ..._jaxpr import jaxprs
from ..._jaxpr.program import Program
from ..._ways.explanation import Explanation
from .outline import OutlineEntry
from .products import dot_params_of, is_mixperts
from .sites import OUTSIDE, Site, Sites, list_sites
from .stepwise import Stepwise, run_dot

_ROUNDED_OVER_ALL_TERMS = Explanation(
    config=None,
    way="direct",
    products=0,
    int8_share=0.0,
    error_bound=0.0,
    bound="entrywise",
    tol=0.0,
    backend="xla",
    fallback=None,
    reason="An index is on one side only, so the terms were summed exactly without INT8, and rounded once.",
    unproven_rows=(),
    unproven_columns=(),
    non_finite_rows=(),
    non_finite_columns=(),
)


@dataclasses.dataclass
class _Tally:
    calls: int = 0
    configs: collections.Counter[Any] = dataclasses.field(default_factory=collections.Counter)
    shares: list[float] = dataclasses.field(default_factory=list)
    worst: Explanation | None = None

    def add(self, explanation: Explanation) -> None:
        ran = "direct" if explanation.way == "direct" else explanation.config if explanation.int8_share else None
        self.configs[ran] += 1
        self.shares.append(explanation.int8_share)
        if self.worst is None or explanation.int8_share < self.worst.int8_share:
            self.worst = explanation

    def applied_to(self, site: Site) -> Site:
        is_forgotten = self.calls and not self.worst and not site.native_because
        return dataclasses.replace(
            site,
            work=self.calls * (site.work_per_call or 0),
            native_because=OUTSIDE if is_forgotten else site.native_because,
            calls=self.calls,
            configs=dict(self.configs),
            int8_share=self.worst.int8_share if self.worst else 0.0 if self.calls else None,
            int8_shares=tuple(self.shares) or (0.0,) * self.calls,
            reason=self.worst.reason if self.worst else None,
        )


class _Recorder(Stepwise):
    def __init__(self) -> None:
        super().__init__()
        self.tallies: dict[str, _Tally] = collections.defaultdict(_Tally)

    def product(self, name: str, step: OutlineEntry, args: list[Any]) -> Sequence[Any]:
        self.tallies[name].calls += 1
        params = step.eqn.params
        if step.eqn.primitive is summed_p:
            return [self._summed(self.tallies[name], args, params)]
        if step.eqn.primitive is words_p:
            (lhs, rhs), packing = sides(args, params["left_words"]), None
        elif step.eqn.primitive is product_p:
            (lhs, rhs), packing = args[:2], jax.tree.unflatten(params["packing"], args[2:])
        else:
            return jaxprs.rebind(step.eqn, args)
        result, explanation = run_dot(lhs, rhs, params["options"], packing, dot_params_of(params))
        self.tallies[name].add(explanation())
        return jax.tree.leaves(result)

    @staticmethod
    def _summed(tally: _Tally, args: list[Any], params: dict[str, Any]) -> jax.Array:
        explanations = []

        def noted_dot(*operands: Any) -> Any:
            result, explanation = run_dot(*operands)
            explanations.append(explanation())
            return result

        result = run_now(args[0], args[1], **params, dot=noted_dot)
        tally.add(explanations[0] if explanations else _ROUNDED_OVER_ALL_TERMS)
        return result

    def traced_product(self, name: str, step: OutlineEntry, args: list[Any]) -> Sequence[Any]:
        params = step.eqn.params
        if is_mixperts(step.eqn):
            params = params | {"options": dataclasses.replace(params["options"], fallback="allow")}
        return jaxprs.rebind(step.eqn, args, params)


def record(program: Program) -> Sites:
    program.check_concrete("explain")
    recorder = _Recorder()
    recorder.run(program.jaxpr, "", *program.placed().inputs)
    return Sites([recorder.tallies[site.name].applied_to(site) for site in list_sites(program.jaxpr)])
