"""The instructions by which the lanes of a warp exchange registers."""

import numpy as np

from .machine import LANES
from .syntax import SimulationError, instruction

_REDUCTIONS = {"add": np.add, "min": np.minimum, "max": np.maximum}


def _require_all(warps, members):
    if (warps.read(members, "s32") != -1)[warps.active].any():
        raise SimulationError("a mask of only some lanes is unknown")


@instruction(r"shfl\.sync\.(?P<mode>idx|bfly)\.b32", is_collective=True)
def shuffle(warps, result, value, lane, limits, members, mode):
    _require_all(warps, members)
    lane, limits = warps.read(lane, "s32") % LANES, warps.read(limits, "s32")
    segment = (limits >> 8) % LANES
    first = warps.lanes & segment
    source = first | lane & ~segment if mode == "idx" else warps.lanes ^ lane
    source = np.where(source <= first | limits % LANES & ~segment, source, warps.lanes)
    warps.write(result, warps.read(value, "b32")[np.arange(warps.size) - warps.lanes + source])


@instruction(r"redux\.sync\.(?P<name>add|min|max)\.(?P<kind>[su]32)", is_collective=True)
def reduce(warps, result, value, members, name, kind):
    _require_all(warps, members)
    warps.write(result, np.repeat(_REDUCTIONS[name].reduce(warps.read(value, kind).reshape(-1, LANES), 1), LANES))


@instruction(r"elect\.sync", is_collective=True)
def elect(warps, results, members):
    _require_all(warps, members)
    warps.write(results[0], np.zeros_like(warps.lanes))
    warps.write(results[1], warps.lanes == 0)
