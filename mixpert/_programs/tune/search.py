"""The search for a cheap setting of each site. It sees the program only through the errors and costs of its runs.

To choose what to try, it assumes that the sites' errors add in squares, each with a gain of its own. What it accepts
rests on runs alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeAlias

from ..._support.progress import Progress, silent

Setting: TypeAlias = float | None
"""A tolerance, or None for the native product."""
Settings: TypeAlias = tuple[Setting, ...]

# The best uniform setting suits the most sensitive site, so none needs to be much tighter.
_MOST_TIGHTENING = 64
_REBALANCING_RUNS = 4
_MOST_PARTIAL_PLANS = 512
# Caps the error of a run that diverged, in units of `tol`.
_HOPELESS = 1e12


class Candidate(NamedTuple):
    settings: Settings
    error: float
    cost: float


class Probe(NamedTuple):
    """One site at one setting, on accurate operands."""

    cost: float
    squared_error: float


class Bench(Protocol):
    def run(self, settings: Settings) -> Candidate: ...

    def probe(self, setting: Setting) -> Sequence[Probe]:
        """For each site."""


class _Proposal(NamedTuple):
    cost: float
    squared_error: float
    settings: Settings


class Search:
    """`tolerances` go from tight to loose. `predecessors` holds, for each site, all those whose results reach it."""

    def __init__(
        self,
        bench: Bench,
        tol: float,
        tolerances: Sequence[float],
        allows_native: bool,
        predecessors: Sequence[set[int]],
        report: Progress = silent,
    ) -> None:
        self.trials: dict[Settings, Candidate] = {}
        self._bench, self._tol, self._tolerances, self._allows_native = bench, tol, tolerances, allows_native
        self._predecessors, self._report = predecessors, report
        self._sites = range(len(predecessors))
        self._probes: list[dict[Setting, Probe]] = [{} for _ in self._sites]
        self._choices: list[list[Setting]] = []
        self._gains: list[float] = []

    def run(self) -> list[Candidate]:
        """The trials that passed, best first."""
        if self._allows_native and self._native_is_cheapest():
            return [self._try(self._uniform(None))]
        start = self._best_uniform()
        if start is None:
            return []
        self._probe([x for x in self._tolerances if x * _MOST_TIGHTENING >= (start.settings[0] or 0)])
        self._choices = [_frontier(probes) for probes in self._probes]
        start = self._better(start, tuple(map(self._no_worse_than, self._sites, start.settings)), or_equal=True)
        self._gains = self._measure_gains(start)
        lowered = self._lower_costliest_first(start)
        best = self._rebalanced(lowered)
        if best != lowered:
            best = self._lower_costliest_first(best)
        return sorted(filter(self._passes, self.trials.values()), key=lambda trial: (trial != best, trial.cost))

    def _try(self, settings: Settings) -> Candidate:
        if settings not in self.trials:
            self.trials[settings] = self._bench.run(settings)
        return self.trials[settings]

    def _passes(self, trial: Candidate) -> bool:
        return trial.error <= self._tol

    def _better(self, best: Candidate, settings: Settings, *, or_equal: bool = False) -> Candidate:
        trial = self._try(settings)
        return (
            trial
            if self._passes(trial) and (trial.cost < best.cost or (or_equal and trial.cost == best.cost))
            else best
        )

    def _uniform(self, setting: Setting) -> Settings:
        return (setting,) * len(self._sites)

    def _probe(self, settings: Sequence[Setting]) -> None:
        for done, setting in enumerate(settings):
            self._report("Costing each setting", done / len(settings))
            if any(setting not in probes for probes in self._probes):
                for known, found in zip(self._probes, self._bench.probe(setting), strict=True):
                    known[setting] = found

    def _native_is_cheapest(self) -> bool:
        loosest = self._tolerances[-1]
        self._probe([None, loosest])
        is_cheapest = all(probes[None].cost <= probes[loosest].cost for probes in self._probes)
        return self._passes(self._try(self._uniform(None))) and is_cheapest

    def _best_uniform(self) -> Candidate | None:
        passing, failing = -1, len(self._tolerances)
        while failing - passing > 1:
            self._report("Trying uniform settings", 1 - (failing - passing - 1) / len(self._tolerances))
            middle = (passing + failing) // 2
            if self._passes(self._try(self._uniform(self._tolerances[middle]))):
                passing = middle
            else:
                failing = middle
        passed = list(filter(self._passes, self.trials.values()))
        return min([x for x in passed if None not in x.settings] or passed, key=lambda x: x.cost, default=None)

    def _no_worse_than(self, site: int, setting: Setting) -> Setting:
        """The cheapest choice that is as accurate."""
        probes = self._probes[site]
        return [x for x in self._choices[site] if probes[x].squared_error <= probes[setting].squared_error][-1]

    def _cost(self, site: int, settings: Settings) -> float:
        return self._probes[site][settings[site]].cost

    def _lowered(self, site: int, settings: Settings) -> Settings | None:
        cheaper = [x for x in self._choices[site] if self._probes[site][x].cost < self._cost(site, settings)]
        return (*settings[:site], cheaper[0], *settings[site + 1 :]) if cheaper else None

    def _measure_gains(self, start: Candidate) -> list[float]:
        """How much of each site's squared error reaches the output, from one run with only that site coarse."""
        finest = self._try(tuple(choices[0] for choices in self._choices))
        gains = []
        for site, probes in enumerate(self._probes):
            self._report("Measuring each site's effect", site / len(self._sites))
            coarse = (self._lowered(site, start.settings) or start.settings)[site]
            added = probes[coarse].squared_error - probes[finest.settings[site]].squared_error
            trial = self._try((*finest.settings[:site], coarse, *finest.settings[site + 1 :]))
            # A metric that moves in steps may show nothing. A little gain still ranks the settings by their errors.
            shown = max(self._squared(trial) - self._squared(finest), 1e-6 / len(self._sites))
            gains.append(shown / added if added > 0 else 0.0)
        return gains

    def _squared(self, trial: Candidate) -> float:
        return min(max(trial.error, 0) / self._tol, _HOPELESS) ** 2

    def _lower_costliest_first(self, best: Candidate) -> Candidate:
        """Each site has as many turns as it has choices, of two runs at most, so the runs are linear in the sites."""
        turns = {site: len(choices) for site, choices in enumerate(self._choices)}
        while turns:
            self._report("Lowering the costliest sites", 1 - len(turns) / len(self._sites))
            site = max(turns, key=lambda site: self._cost(site, best.settings))
            before = best
            if lowered := self._lowered(site, best.settings):
                best = self._better(best, lowered)
                if not self._passes(self._try(lowered)):
                    best = self._with_predecessors_raised(site, self._try(lowered), best)
            turns[site] -= 1
            if best == before or not turns[site]:
                del turns[site]
        return best

    def _with_predecessors_raised(self, site: int, failed: Candidate, best: Candidate) -> Candidate:
        def allowed(other: int) -> list[Setting]:
            cost = self._cost(other, failed.settings)
            may_rise = other != site and other in self._predecessors[site] and cost <= self._cost(site, best.settings)
            return [
                failed.settings[other],
                *(x for x in self._choices[other] if may_rise and self._probes[other][x].cost > cost),
            ]

        affordable = self._cheaper_proposals(failed, best, list(map(allowed, self._sites)))
        if not affordable:
            return best
        return self._better(best, next((x for x in affordable if x.squared_error <= 1), affordable[-1]).settings)

    def _rebalanced(self, best: Candidate) -> Candidate:
        """Going site by site can spend the error where it saves little. Try what is predicted to be best overall."""
        anchor = best
        for done in range(_REBALANCING_RUNS):
            self._report("Rebalancing", done / _REBALANCING_RUNS)
            proposals = self._cheaper_proposals(anchor, best, self._choices)
            untried = [x for x in proposals if x.squared_error <= 1 and x.settings not in self.trials]
            if not untried:
                break
            best = self._better(best, untried[0].settings)
            anchor = self._try(untried[0].settings)
        return best

    def _cheaper_proposals(
        self, anchor: Candidate, best: Candidate, allowed: Sequence[Sequence[Setting]]
    ) -> list[_Proposal]:
        """Plans that cost less than `best`, by rising cost and falling error, which is predicted from `anchor`'s."""
        plans = [_Proposal(0.0, self._squared(anchor), ())]
        for site, (probes, gain) in enumerate(zip(self._probes, self._gains, strict=True)):
            cost, squared_error = self._cost(site, best.settings), probes[anchor.settings[site]].squared_error
            steps = [
                (x, probes[x].cost - cost, gain * (probes[x].squared_error - squared_error)) for x in allowed[site]
            ]
            plans = _undominated(
                [
                    _Proposal(p.cost + more, p.squared_error + worse, (*p.settings, x))
                    for p in plans
                    for x, more, worse in steps
                ]
            )
        return [plan for plan in plans if plan.cost < 0]


def _undominated(plans: list[_Proposal]) -> list[_Proposal]:
    kept: list[_Proposal] = []
    for plan in sorted(plans, key=lambda plan: plan[:2]):
        if not kept or plan.squared_error < kept[-1].squared_error:
            kept.append(plan)
    return kept[:: math.ceil(len(kept) / _MOST_PARTIAL_PLANS)]


def _frontier(probes: dict[Setting, Probe]) -> list[Setting]:
    """From the most accurate to the cheapest. Of tolerances that act alike, the tightest is the safest on new input."""
    kept: list[Setting] = []
    for setting in sorted(probes, key=lambda x: (probes[x].squared_error, probes[x].cost, x or math.inf)):
        if not kept or probes[setting].cost < probes[kept[-1]].cost:
            kept.append(setting)
    return kept
