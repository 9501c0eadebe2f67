"""Runs the workers one after another, and decides from their records."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from ..._engines.backends import tuning
from ..._engines.backends.tuning import Rates, Settings, Tuning
from ..._folders import PACKAGE
from ...pallas_kernels.tiles import PackTiles
from .workloads import CONFIGS, MAIN

RECORD_MARK = "mixpert-record "  # compilers and interpreters print too

# A worker that says nothing for this long is taken to hang. The reference compiles everything before it speaks.
_SILENT_KERNEL_SECONDS = 60
_SILENT_REFERENCE_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class Trial:
    backend: str
    sums: int
    settings: Settings
    outcome: Literal["running", "matches", "differs", "failed"]
    seconds: float = float("inf")
    detail: str = ""


@dataclasses.dataclass
class Sweep:
    device: str
    size: int
    xla_seconds: dict[int, float]
    skipped: dict[str, str]
    tuning: Tuning
    trials: list[Trial] = dataclasses.field(default_factory=list)
    cache: Path | None = None


class WorkerError(OSError):
    """A worker crashed or hung."""


def autotune(
    names: Sequence[str], seconds: float, size: int | None, repeats: int, interpret: bool, tell: Callable[[Trial], None]
) -> Sweep:
    """The defaults of each back end are always tried. Other settings are tried while `seconds` last."""
    end = time.time() + seconds
    [xla] = _records({"size": size, "interpret": interpret}, _SILENT_REFERENCE_SECONDS)
    skipped = {name: xla["obstacles"][name] for name in names if xla["obstacles"][name]}
    xla_seconds = {int(sums): x for sums, x in xla["seconds"].items()}
    sweep = Sweep(xla["device"], xla["size"], xla_seconds, skipped, Tuning("xla", {}, Rates(*xla["rates"])))
    waiting = [name for name in names if name not in skipped]
    # Times from an interpreter say nothing of the device.
    is_kept = xla["is_gpu"] or not interpret
    for index, name in enumerate(waiting):
        deadline = time.time() + (end - time.time()) / (len(waiting) - index)
        request = {
            "name": name,
            "size": sweep.size,
            "repeats": repeats,
            "deadline": deadline,
            "digests": xla["digests"],
        }
        for trial in _trials(request):
            sweep.trials.append(trial)
            tell(trial)
        sweep.tuning = decide(sweep.trials, xla_seconds, sweep.tuning.rates)
    if is_kept:
        sweep.cache = tuning.save(sweep.device, sweep.tuning)
    return sweep


def best_trials(trials: Sequence[Trial]) -> dict[str, dict[int, Trial]]:
    """For each back end that never differed from xla and ran every workload, its quickest trial of each."""
    best: dict[str, dict[int, Trial]] = {}
    for trial in sorted(trials, key=lambda x: x.seconds):
        if trial.outcome == "matches":
            best.setdefault(trial.backend, {}).setdefault(trial.sums, trial)
    differing = {trial.backend for trial in trials if trial.outcome == "differs"}
    return {name: found for name, found in best.items() if name not in differing and set(found) == set(CONFIGS)}


def decide(trials: Sequence[Trial], xla_seconds: Mapping[int, float], rates: Rates) -> Tuning:
    """The default is the quickest at the main workload among the back ends that beat xla there and in total."""
    best = best_trials(trials)
    main_seconds = {"xla": xla_seconds[MAIN]}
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
        for record in _records(request, _SILENT_KERNEL_SECONDS):
            trial = Trial(**{**record, "settings": Settings.from_json(record["settings"])})
            if trial.outcome != "running":
                yield trial
    except WorkerError as error:
        yield dataclasses.replace(trial, outcome="failed", seconds=float("inf"), detail=str(error))


def _worker_command() -> list[str]:
    return [sys.executable, "-m", f"{__package__}.worker"]


def _records(request: dict[str, Any], patience: float) -> Iterator[dict[str, Any]]:
    # The worker must find this copy of the package, installed or not.
    paths = [str(PACKAGE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [*_worker_command(), json.dumps(request)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as worker,
    ):
        assert worker.stdout is not None
        try:
            while line := _read_line(worker, worker.stdout.readline, patience):
                if line.startswith(RECORD_MARK):
                    yield json.loads(line.removeprefix(RECORD_MARK))
            if status := worker.wait(patience):
                errors.seek(0)
                last_words = errors.read().strip().rpartition("\n")[2][:300]
                raise WorkerError(f"The process that runs the products ended with status {status}. {last_words}")
        finally:
            worker.kill()


def _read_line(worker: subprocess.Popen[str], read: Callable[[], str], patience: float) -> str:
    watchdog = threading.Timer(patience, worker.kill)
    start = time.monotonic()
    watchdog.start()
    try:
        line = read()
    finally:
        watchdog.cancel()
    if not line and time.monotonic() - start >= patience:
        raise WorkerError(f"The process that runs the products was stopped after {patience} s of silence.")
    return line
