"""The trials of `mixpert autotune`, with an item for each, and the tuning that they decide."""

import collections
import dataclasses
import itertools
import json
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mixpert._engines.backends import tuning
from mixpert._engines.backends.catalog import kernel_backend
from mixpert._engines.backends.kernels import KernelBackend
from mixpert._engines.backends.tuning import Rates, Settings
from mixpert._jax.lowering import own_settings
from mixpert._tools.autotune import worker
from mixpert._tools.autotune.checks import CHECKS
from mixpert._tools.autotune.sweep import Trial, decide
from mixpert._tools.autotune.workloads import candidates
from mixpert.pallas_kernels.cards import target_card

from ..worker import Journal

_REFERENCE = "xla"
_BATCH = 16  # trials that are compiled together


@own_settings()
def try_each(journal: Journal, name: str, size: int, most_trials: int | None, repeats: int) -> None:
    """An exception ends the process, since it may leave the GPU unusable. A new one goes on with the next trial."""
    if (xla := journal.earlier.get(_REFERENCE)) is None:
        xla = json.loads(json.dumps(worker.reference(size, interpret=True)))  # with the keys that it has when saved
        journal.record(_REFERENCE, backend="xla", **xla)
    trials, untried = _trials(journal.earlier), list(_untried(journal, name, most_trials))
    for index, (item, sums, settings, backend) in enumerate(untried):
        if any(trial.outcome == "differs" for trial in trials):
            return
        # A compiler that aborts in a batch leaves no trial to blame, so later attempts take them one by one.
        if index % _BATCH == 0 and not journal.has_unblamed_fault:
            worker.compile_ahead(((x.backend, x.sums) for x in untried[index : index + _BATCH]), size)
        journal.begin(item)
        best = min((trial.seconds for trial in trials if trial.sums == sums), default=math.inf)
        seconds = worker.run_trial(backend, sums, size, repeats, xla["digests"][str(sums)], best)
        trials.append(Trial(name, sums, settings, "differs" if seconds is None else "matches", seconds or math.inf))
        journal.record(item, trials[-1].outcome, backend=name, sums=sums, settings=settings.to_json(), seconds=seconds)


def tuning_of(steps: Mapping[str, Any]) -> dict[str, Any] | None:
    """As `Tuning.from_json` takes it, from the trials so far of the back ends that have passed every check."""
    sweeps = [step["items"] for name, step in steps.items() if name.startswith("sweep ") and step["items"]]
    if not sweeps:
        return None
    xla, trials = sweeps[0][_REFERENCE], [trial for items in sweeps for trial in _trials(items)]
    checked = (x for name, step in steps.items() if name.startswith("checks ") for x in step["items"].values())
    passed = collections.Counter(x["backend"] for x in checked if x["outcome"] == "matches")
    verified = [name for name, count in passed.items() if count == len(CHECKS)]
    seconds = {int(sums): x for sums, x in xla["seconds"].items()}
    return decide(trials, seconds, Rates(*xla["rates"]), verified).to_json()


def use_tuning(journal: Journal) -> Any:
    """Makes this process use the sweep's settings, and returns its default back end."""
    if (stored := journal.results["tuning"]) is None:
        return "xla"
    tuning.save(journal.results["setting"]["device"], tuning.Tuning.from_json(stored))
    return stored["default"]


def _trials(items: Mapping[str, Any]) -> list[Trial]:
    return [
        Trial(x["backend"], x["sums"], Settings.from_json(x["settings"]), x["outcome"], x["seconds"] or math.inf)
        for x in items.values()
        if x["outcome"] in ("matches", "differs")
    ]


class _Candidate(NamedTuple):
    item: str
    sums: int
    settings: Settings
    backend: KernelBackend


def _untried(journal: Journal, name: str, most: int | None) -> Iterator[_Candidate]:
    default = kernel_backend(name, target_card())
    for sums, settings in itertools.islice(candidates(default), most):
        if (item := f"{sums} accumulators, {settings.to_json()}") not in journal.earlier:
            yield _Candidate(item, sums, settings, dataclasses.replace(default, **vars(settings)))
