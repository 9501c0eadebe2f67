"""How a report says where it is, and how it uses more than one core."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from .._support.progress import Progress, silent

__all__ = ["Progress", "in_threads", "silent"]

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_threads(work: Callable[[Item], Result], items: Sequence[Item], done: Callable[[float], object]) -> list[Result]:
    """Most of a report's time goes to XLA's compiler, which runs without Python's lock."""
    results: list[Result] = []
    done(0)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        for result in pool.map(work, items):
            results.append(result)
            done(len(results) / len(items))
    return results
