"""The time that a call takes on its device."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import jax

Call: TypeAlias = Callable[[], Any]
Result = TypeVar("Result")


def timed(call: Callable[[], Result], calls: int = 1) -> tuple[Result, float]:
    """The last result, and the mean time. Only that result is waited for, so several calls hide their dispatch."""
    start = time.perf_counter()
    for _ in range(calls):
        result = call()
    jax.block_until_ready(result)
    return result, (time.perf_counter() - start) / calls


def mean_seconds(call: Call, calls: int = 1) -> float:
    return timed(call, calls)[1]


def least_seconds(call: Call, budget: float, fewest: int = 1, most: float = math.inf) -> float:
    """The best of the runs that start within `budget` seconds. `call` must be compiled already."""
    times: list[float] = []
    while len(times) < fewest or (len(times) < most and sum(times) < budget):
        times.append(mean_seconds(call))
    return min(times)


def calls_to_fill(call: Call, seconds: float) -> int:
    """Judged by a second call, since the first loads the kernels and may compile them."""
    mean_seconds(call)
    return 1 + int(seconds / mean_seconds(call))


def in_turns(calls: Sequence[Call], repeats: Sequence[int], turns: int) -> list[Sequence[float]]:
    """Each call's time in each turn. Taking turns lets a change in the machine's speed touch all alike."""
    rounds = [[mean_seconds(*each) for each in zip(calls, repeats, strict=True)] for _ in range(turns)]
    return list(zip(*rounds, strict=True))


def median_seconds(calls: Sequence[Call], turns: int, shortest_turn: float = 0) -> list[float]:
    """A call that is quicker than `shortest_turn` is repeated within its turn. With none, each must be warm already."""
    repeats = [calls_to_fill(call, shortest_turn) if shortest_turn else 1 for call in calls]
    return [statistics.median(times) for times in in_turns(calls, repeats, turns)]
