"""Runs the workers one after another, and decides from their records."""

import dataclasses
import math
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

from ..._engines.backends import tuning
from ..._engines.backends.tuning import Rates, Settings, Tuning
from ...pallas_kernels.tiles import PackTiles
from .checks import CHECKS, Check, differences
from .process import WorkerError, records
from .workloads import CONFIGS, MAIN

# A worker that says nothing for this long is taken to hang. The reference compiles everything before it speaks.
_SILENT_KERNEL_SECONDS = 60
_SILENT_CHECK_SECONDS = 300
_SILENT_REFERENCE_SECONDS = 600

_MOST_CHECKING_WORKERS = 8  # each takes about 0.6 GB of the GPU for its CUDA context


@dataclasses.dataclass(frozen=True)
class Trial:
    backend: str
    sums: int
    settings: Settings
    outcome: Literal["running", "matches", "differs", "failed"]
    seconds: float = float("inf")
    detail: str = ""


@dataclasses.dataclass(frozen=True)
class Sweep:
    device: str
    size: int
    xla_seconds: dict[int, float]
    skipped: dict[str, str]
    tuning: Tuning
    trials: list[Trial]
    faults: dict[str, str]  # for each back end that reached the checks: the first that it failed, or ""
    cache: Path | None


def autotune(
    names: Sequence[str],
    seconds: float,
    size: int | None,
    repeats: int,
    interpret: bool,
    tell: Callable[[Trial | str], None],
) -> Sweep:
    """The defaults of each back end are always tried, and other settings while `seconds` last. The checks follow."""
    end = time.time() + seconds
    [xla] = records({"size": size, "interpret": interpret}, _SILENT_REFERENCE_SECONDS)
    skipped = {name: xla["obstacles"][name] for name in names if xla["obstacles"][name]}
    xla_seconds, rates = {int(sums): x for sums, x in xla["seconds"].items()}, Rates(*xla["rates"])
    waiting, trials = [name for name in names if name not in skipped], []
    for index, name in enumerate(waiting):
        deadline = time.time() + (end - time.time()) / (len(waiting) - index)
        request = {"size": xla["size"], "repeats": repeats, "deadline": deadline, "digests": xla["digests"]}
        for trial in _trials({"name": name, **request}):
            trials.append(trial)
            tell(trial)

    is_kept = xla["is_gpu"] or not interpret  # an interpreter says nothing of the device
    faults = _faults(decide(trials, xla_seconds, rates, waiting), CHECKS if is_kept else CHECKS[:1], tell)
    decided = decide(trials, xla_seconds, rates, [name for name, fault in faults.items() if not fault])
    cache = tuning.save(xla["device"], decided) if is_kept else None
    return Sweep(xla["device"], xla["size"], xla_seconds, skipped, decided, trials, faults, cache)


def best_trials(trials: Sequence[Trial]) -> dict[str, dict[int, Trial]]:
    """For each back end that never differed from xla and ran every workload, its quickest trial of each."""
    best: dict[str, dict[int, Trial]] = {}
    for trial in sorted(trials, key=lambda x: x.seconds):
        if trial.outcome == "matches":
            best.setdefault(trial.backend, {}).setdefault(trial.sums, trial)
    differing = {trial.backend for trial in trials if trial.outcome == "differs"}
    return {name: found for name, found in best.items() if name not in differing and set(found) == set(CONFIGS)}


def decide(trials: Sequence[Trial], xla_seconds: Mapping[int, float], rates: Rates, names: Collection[str]) -> Tuning:
    """The default is the quickest at the main workload among those of `names` that beat xla there and in total."""
    best = best_trials([trial for trial in trials if trial.backend in names])
    main_seconds = {"xla": xla_seconds.get(MAIN, math.inf)}  # which is timed only where a kernel can run
    kernels = {}
    for name, found in best.items():
        if sum(trial.seconds for trial in found.values()) < sum(xla_seconds.values()):
            main_seconds[name] = found[MAIN].seconds
        # Packing and multiplying are separate kernels, so the best of each is taken from trials that differ only in it.
        matching = sorted((x for x in trials if x.backend == name and x.outcome == "matches"), key=lambda x: x.seconds)
        packs = (x.settings.pack_tiles for x in matching if x.sums == MAIN and not x.settings.tuned_tiles)
        tiles = tuple(pair for _, trial in sorted(found.items()) for pair in trial.settings.tuned_tiles)
        kernels[name] = Settings(next(packs, PackTiles()), tiles)
    return Tuning(min(main_seconds, key=main_seconds.__getitem__), kernels, rates)


def _trials(request: dict[str, Any]) -> Iterator[Trial]:
    trial = Trial(request["name"], MAIN, Settings(), "running")
    try:
        for record in records(request, _SILENT_KERNEL_SECONDS):
            trial = Trial(**{**record, "settings": Settings.from_json(record["settings"])})
            if trial.outcome != "running":
                yield trial
    except WorkerError as error:
        yield dataclasses.replace(trial, outcome="failed", seconds=float("inf"), detail=str(error))


def _faults(decided: Tuning, checks: Sequence[Check], tell: Callable[[str], None]) -> dict[str, str]:
    """Run the checks on each back end of `decided`, with the settings that it would get."""
    workers = min(os.cpu_count() or 1, _MOST_CHECKING_WORKERS, len(checks))

    def digests(name: str) -> dict[Check, dict[str, str]]:
        def share(index: int) -> list[dict[str, Any]]:
            request = {"name": name, "stored": decided.to_json(), "checks": checks[index::workers]}
            return list(records(request, _SILENT_CHECK_SECONDS))

        tell(f"Checking every kernel: {len(checks)} products on {name}")
        with ThreadPoolExecutor(workers) as pool:
            return {Check(*x["check"]): x["digests"] for found in pool.map(share, range(workers)) for x in found}

    def fault(name: str) -> str:
        try:
            found = digests(name)
        except WorkerError as error:
            return str(error)
        return next((f"{x}: {text}" for x in checks if (text := differences(found[x], expected[x]))), "")

    expected = digests("xla") if decided.kernels else {}
    return {name: fault(name) for name in decided.kernels}
