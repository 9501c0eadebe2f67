"""The benchmark's methods: compiled ahead, timed side by side, and profiled."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mixpert._support.stopwatch import mean_seconds
from mixpert._tools.bench.cases import BenchCase
from mixpert._tools.bench.hardware import hardware
from mixpert._tools.bench.methods import BASELINE, methods
from mixpert._tools.bench.profile import profile
from mixpert._tools.bench.programs import CompiledMethod, UnavailableError, lower
from mixpert._tools.bench.timing import Entrant, Timing, take_turns, warm_up

from ..worker import Journal
from .sweep import use_tuning

SIDE_BY_SIDE = "side by side"
_PEERS = {BASELINE: "cuBLAS", "tf32x3": "TF32x3", "bf16x6": "BF16x6", "int8": "one bare INT8 product"}
_RIVALS = ("tf32x3", "bf16x6")
_DONE = {"outcome": "done"}


class Entry(NamedTuple):
    case: BenchCase
    method: str
    backend: Any  # None for a peer

    @property
    def name(self) -> str:
        return f"{self.method} on {self.backend}" if self.backend else self.method

    @property
    def labels(self) -> dict[str, str]:
        if self.backend:
            return {"method": self.method, "backend": self.backend}
        is_cpu_library = self.method == BASELINE and jax.default_backend() == "cpu"
        return {"method": self.method, "peer": "the CPU's own" if is_cpu_library else _PEERS[self.method]}

    def lower(self) -> Callable[[], CompiledMethod]:
        return lower(methods(self.case.dtype, self.backend)[self.method], *self.case.floats)


def compile_all(journal: Journal, entries: Sequence[Any], tuned: bool) -> None:
    _prepare(journal, tuned)
    _compiled(_entries(entries))


def compare(journal: Journal, entries: Sequence[Any], tuned: bool, turns: int) -> None:
    """Each method is timed alone as soon as it has run, in case a later one ends the process."""
    if SIDE_BY_SIDE in journal.earlier:
        return
    _prepare(journal, tuned)
    by_name = {x.name: x for x in _entries(entries) if journal.earlier.get(x.name, _DONE)["outcome"] == "done"}
    # A compiler that aborts in a batch leaves no entry to blame, so later attempts take them one by one.
    programs = {} if journal.has_unblamed_fault else _compiled(by_name.values())
    entrants: dict[str, Entrant] = {}
    for name, entry in by_name.items():
        journal.begin(name)
        try:
            entrants[name] = entrant = warm_up(programs.get(entry) or entry.lower()(), *_floats(entry.case))
        except UnavailableError as error:
            journal.record(name, "skipped", **entry.labels, detail=str(error))
            continue
        on_xla = entrants.get(entry._replace(backend="xla").name, entrant)
        outcome = "done" if on_xla is entrant or _bits(on_xla) == _bits(entrant) else "differs"
        journal.record(name, outcome, **entry.labels, seconds_alone=mean_seconds(entrant.call, entrant.calls))
    journal.begin(SIDE_BY_SIDE)
    labels = {name: entry.labels for name, entry in by_name.items()}
    settings = journal.results["tuning"] if tuned else None
    found = figures(take_turns(entrants, turns), labels)
    journal.record(SIDE_BY_SIDE, hardware=hardware(), tuning=settings, figures=found)


def figures(timings: Sequence[Timing], labels: Mapping[str, Mapping[str, str]]) -> list[dict[str, Any]]:
    rival = min((x.seconds for x in timings if x.method in _RIVALS), default=None)
    return [
        {**dataclasses.asdict(x), **labels[x.method], "speedup_over_tf32x3_and_bf16x6": rival and rival / x.seconds}
        for x in timings
    ]


def profile_each(journal: Journal, entries: Sequence[Any], calls: int) -> None:
    _prepare(journal, tuned=False)
    for entry in _entries(entries):
        if entry.name not in journal.earlier:
            journal.begin(entry.name)
            kernels = profile(warm_up(entry.lower()(), *_floats(entry.case)).call, calls)
            journal.record(entry.name, **entry.labels, kernels=[x._asdict() for x in kernels])


def _entries(entries: Sequence[Any]) -> list[Entry]:
    return [Entry(BenchCase(*case), method, backend) for case, method, backend in entries]


def _prepare(journal: Journal, tuned: bool) -> None:
    jax.config.update("jax_enable_x64", True)  # Mosaic's interpreter has threads that see only the global setting
    if tuned:
        use_tuning(journal)


def _compiled(entries: Iterable[Entry]) -> dict[Entry, CompiledMethod]:
    """On all cores, and without those that the device does not have."""
    compilations, programs = {}, {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for entry in entries:
            with contextlib.suppress(UnavailableError):
                compilations[entry] = pool.submit(entry.lower())
    for entry, compilation in compilations.items():
        with contextlib.suppress(UnavailableError):
            programs[entry] = compilation.result()
    return programs


@functools.lru_cache(maxsize=1)
def _floats(case: BenchCase) -> list[Array]:
    return [jnp.asarray(x) for x in case.operands("normal", seed=0)]


def _bits(entrant: Entrant) -> list[bytes]:
    return [np.asarray(word).tobytes() for word in jax.tree.leaves(entrant.call()[0])]
