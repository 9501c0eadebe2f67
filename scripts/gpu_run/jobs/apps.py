"""One of the workloads, on the back end that the sweep chose."""

import dataclasses

from mixpert.apps import workloads

from ..worker import Journal
from .sweep import use_tuning

_PATIENCE = 300  # seconds; it times three versions


def measure(journal: Journal, name: str, size: int | None) -> None:
    if name not in journal.earlier:
        backend = use_tuning(journal)
        journal.begin(name, _PATIENCE)
        journal.record(name, backend=backend, **dataclasses.asdict(workloads.run(name, size=size, backend=backend)))
