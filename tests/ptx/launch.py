"""Runs one kernel on NumPy arrays."""

import functools
import math
from typing import NamedTuple

import numpy as np

from . import arithmetic, barriers, copies, lanes, matrices, transfers  # noqa: F401  (they register the instructions)
from .machine import Machine
from .memory import GlobalMemory
from .syntax import parse

_BLOCKS_AT_ONCE = 64  # more would save little time, and their registers would take gigabytes


class Launch(NamedTuple):
    ptx: str
    parameters: list  # each a pointer, or tensor maps by their offsets
    grid: tuple[int, int, int]
    threads: int  # of a block
    shared_bytes: int
    cluster: int = 1  # blocks, along the grid's first dimension

    @property
    def name(self):
        return _parsed(self.ptx).name


_parsed = functools.lru_cache(64)(parse)


def run(launch, operands, results):
    """Return arrays with the shapes and types of `results`. The pointers number the operands, and then those."""
    memory = GlobalMemory(operands, [math.prod(x.shape) * x.dtype.itemsize for x in results])
    clusters, step = range(math.prod(launch.grid) // launch.cluster), _BLOCKS_AT_ONCE // launch.cluster
    with np.errstate(all="ignore"):
        for first in clusters[::step]:
            Machine(_parsed(launch.ptx), launch, memory, clusters[first : first + step]).run()
    regions = enumerate(results, len(operands))
    return [memory.bytes[memory.span(region)].view(x.dtype).reshape(x.shape) for region, x in regions]
