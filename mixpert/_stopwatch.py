"""The time that a call takes on its device."""

import time
from collections.abc import Callable
from typing import Any

import jax


def mean_seconds(call: Callable[[], Any], calls: int = 1) -> float:
    """Only the last result is waited for, so several calls hide the cost of dispatch."""
    start = time.perf_counter()
    for _ in range(calls):
        result = call()
    jax.block_until_ready(result)
    return (time.perf_counter() - start) / calls


def calls_to_fill(call: Callable[[], Any], seconds: float) -> int:
    """Judged by a second call, since the first loads the kernels and may compile them."""
    mean_seconds(call)
    return 1 + int(seconds / mean_seconds(call))
