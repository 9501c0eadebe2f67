"""The search alone, on made-up programs whose best plan can be found by trying them all."""

import itertools

import numpy as np
import pytest

from mixpert._programs.tune.search import Candidate, Probe, Search

TOLERANCES = [2.0**-20, 2.0**-16, 2.0**-12, 2.0**-10, 2.0**-8, 2.0**-2]
PRODUCTS = dict(zip(TOLERANCES, [11, 9, 7, 5, 4, 2], strict=True))


class Chain:
    """Each site adds an error in a direction of its own, so they add in squares only roughly."""

    def __init__(self, work, sensitivity, seed=0):
        self.work, self.runs = work, []
        rng = np.random.default_rng(seed)
        self.errors = [
            {tol: tol * gain * rng.standard_normal(200) / 200**0.5 for tol in TOLERANCES} for gain in sensitivity
        ]

    def run(self, settings):
        self.runs.append(settings)
        error = np.linalg.norm(sum(errors[tol] for errors, tol in zip(self.errors, settings, strict=True)))
        return Candidate(
            settings, error, sum(work * PRODUCTS[tol] for work, tol in zip(self.work, settings, strict=True))
        )

    def probe(self, setting):
        return [Probe(work * PRODUCTS[setting], setting**2) for work in self.work]

    def search(self, tol):
        return Search(self, tol, TOLERANCES, False, [set(range(site)) for site in range(len(self.work))]).run()[0]


def random_chain(seed, count):
    rng = np.random.default_rng(seed)
    return Chain(rng.integers(1, 20, count), 10 ** rng.uniform(-3, 0, count), seed), 10 ** rng.uniform(-5, -2)


@pytest.mark.parametrize("count", [3, 4])
def test_within_a_tenth_of_an_exhaustive_search(count):
    for seed in range(25):
        chain, tol = random_chain(seed, count)
        found = chain.search(tol)
        trials = map(chain.run, itertools.product(TOLERANCES, repeat=count))
        assert found.error <= tol
        assert found.cost <= 1.1 * min(trial.cost for trial in trials if trial.error <= tol), seed


def test_cheap_predecessor_is_raised_to_keep_a_gain():
    """Site 0 uses most of the error at the best uniform setting, and site 1 needs that room to go one lower."""
    chain = Chain(work=[1, 100], sensitivity=[1, 0.25])
    uniform, lowered, traded = (2.0**-10, 2.0**-10), (2.0**-10, 2.0**-8), (2.0**-12, 2.0**-8)
    assert chain.search(1.2 * 2.0**-10).settings == traded
    assert uniform in chain.runs
    assert chain.runs[chain.runs.index(lowered) + 1] == traded


def test_runs_are_linear_in_the_sites():
    """One for each site's gain, and in each of two passes, two for each site and tolerance."""
    per_site = []
    for layers in (2, 8):
        count, chain = 4 * layers, Chain([3, 1, 4, 4] * layers, [1, 0.1, 0.01, 0.001] * layers)
        chain.search(1e-4 * layers**0.5)
        assert len(chain.runs) == len(set(chain.runs)) <= (1 + 4 * len(TOLERANCES)) * count
        per_site.append(len(chain.runs) / count)
    assert per_site[1] < 1.5 * per_site[0]
