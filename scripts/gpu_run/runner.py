"""Runs the steps that are still due, in order, while the time lasts."""

import asyncio
import functools
import tempfile
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .process import supervise
from .results import Results

_MOST_FRUITLESS = 3  # attempts in a row that add no item


class Step(NamedTuple):
    name: str
    job: str  # as module:function
    arguments: dict[str, Any]
    compiles_for: tuple["Step", ...] = ()  # if any, it only fills the compilation cache for them


Stage = Sequence[Step]
"""Its steps run at once. One that takes times has a stage to itself."""


class Runner:
    def __init__(self, results: Results, environment: Mapping[str, str], processes: int, deadline: float) -> None:
        self._results, self._environment, self._deadline = results, environment, deadline
        self._slots = asyncio.Semaphore(processes)

    def is_due(self, step: Step) -> bool:
        attempts = self._results.attempts(step.name)
        finished_in = [x["command"] for x in attempts if x["outcome"] == "finished"]
        fruitless = [x for x in attempts[-_MOST_FRUITLESS:] if x["outcome"] != "finished" and not x["new_items"]]
        if len(fruitless) == _MOST_FRUITLESS:
            return False
        if step.compiles_for:  # an earlier command's cache may have gone with its machine
            return self._results.stored["commands"] not in finished_in and any(map(self.is_due, step.compiles_for))
        return not finished_in

    async def run(self, stages: Sequence[Stage]) -> None:
        """A step that hangs waits for the next pass, so that all others come first."""
        while any(self._can_start(step) for stage in stages for step in stage):
            for stage in stages:
                await asyncio.gather(*map(self._run_step, stage))

    def _can_start(self, step: Step) -> bool:
        return time.monotonic() < self._deadline and self.is_due(step)

    async def _run_step(self, step: Step) -> None:
        async with self._slots:
            while self._can_start(step):
                await self._attempt(step)
                last = self._results.attempts(step.name)[-1]
                print(f"{step.name}: {last['outcome']}", flush=True)
                if last["outcome"] != "crashed" or not last["new_items"]:
                    return

    async def _attempt(self, step: Step) -> None:
        results, start = self._results, time.monotonic()
        results.begin(step.name)
        request = {"step": step.name, "job": step.job, "arguments": step.arguments, "results": results.stored}
        record, log = (functools.partial(x, step.name) for x in (results.record, results.log_output))
        with tempfile.TemporaryDirectory() as no_tuning:
            environment = {**self._environment, "MIXPERT_CACHE_DIR": no_tuning}
            outcome, item, detail = await supervise(request, environment, self._deadline, record, log)
        if item is not None and outcome in ("crashed", "hung"):
            record(item, {"outcome": outcome, "detail": detail})
        seconds = round(time.monotonic() - start, 1)
        results.end(
            step.name, outcome=outcome, item=item, seconds=seconds, detail=None if outcome == "finished" else detail
        )
