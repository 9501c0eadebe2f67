"""Barriers among warps, and the mbarriers in shared memory, which count arrivals and bytes."""

import dataclasses

import numpy as np

from .machine import LANES
from .memory import UNWRITTEN, in_cluster, rank_and_address
from .syntax import SimulationError, instruction

_SCOPE = r"(\.(release|acquire|relaxed))?(\.(cta|cluster))?"
_SHARED = r"\.shared(::cta|::cluster)?\.b64"


def _arrive(warps, barrier, owners, count):
    """Count the warps that have not arrived yet. Each gets a ticket: the total at which it may leave."""
    arrivals, tickets = warps.machine.arrivals[barrier], warps.tickets[barrier]
    if (new := warps.active[::LANES] & (tickets == 0)).any():
        tickets[new] = (arrivals[owners[new]] // count + 1) * count
        arrivals[owners[new]] += 1
        warps.machine.progress += 1


def _wait(warps, barrier, owners):
    tickets, is_here = warps.tickets[barrier], warps.active[::LANES]
    is_held = is_here & (warps.machine.arrivals[barrier][owners] < tickets)
    tickets[is_here & ~is_held] = 0
    return np.repeat(is_held, LANES)


def meet(warps, barrier, count):
    """Hold each warp until `count` warps of its block are at this barrier."""
    _arrive(warps, barrier, warps.blocks[::LANES], count)
    return _wait(warps, barrier, warps.blocks[::LANES])


@instruction(r"(bar|barrier)\.sync(\.aligned)?", is_collective=True)
def block_barrier(warps, number, threads=None):
    [number] = set(warps.read(number, "u32")[warps.active].tolist())
    return meet(warps, number, (int(threads) if threads else warps.machine.block_threads) // LANES)


@instruction(r"bar\.warp\.sync", is_collective=True)
@instruction(r"fence\.mbarrier_init\.release\.cluster")
def already_in_order(warps, *operands):
    """The lanes of a warp run in step, and every store is seen at once."""


@instruction(r"barrier\.cluster\.arrive(\.release|\.relaxed)?\.aligned", is_collective=True)
def cluster_arrive(warps):
    count = warps.machine.cluster_size * warps.machine.block_threads // LANES
    _arrive(warps, "cluster", warps.blocks[::LANES] - warps.rank, count)


@instruction(r"barrier\.cluster\.wait(\.acquire)?\.aligned", is_collective=True)
def cluster_wait(warps):
    return _wait(warps, "cluster", warps.blocks[::LANES] - warps.rank)


@instruction(r"fence\.proxy\.async(\.shared::cta)?")
def proxy_fence(warps):
    warps.machine.shared_memory.fence(np.unique(warps.blocks[warps.active]))


@instruction(r"mapa\.shared::cluster\.u32")
def map_to_block(warps, result, address, rank):
    warps.write(result, in_cluster(warps.read(address, "u32"), warps.read(rank, "u32")))


@dataclasses.dataclass
class Mbarrier:
    """A phase ends when no arrivals and no bytes are missing."""

    count: int
    arrivals: int = 0
    missing_bytes: int = 0
    phase: int = 0
    copies: list = dataclasses.field(default_factory=list)  # functions that land one, and return its bytes

    def update(self, arrivals, missing_bytes):
        self.arrivals, self.missing_bytes = self.arrivals + arrivals, self.missing_bytes + missing_bytes
        if self.arrivals > self.count:
            raise SimulationError("an mbarrier gets more arrivals than its phase takes")
        if self.arrivals == self.count and self.missing_bytes == 0:
            self.arrivals, self.phase = 0, self.phase + 1

    def has_passed(self, parity):
        """Copies land only here, and only as many as the phase needs."""
        while self.phase % 2 == parity and self.arrivals == self.count and self.copies:
            self.update(0, -self.copies.pop(0)())
        return self.phase % 2 != parity


def mbarrier_at(warps, block, address):
    machine, (rank, address) = warps.machine, rank_and_address(address, warps.rank)
    block += rank - warps.rank
    if rank >= machine.cluster_size or (block, address) not in machine.mbarriers:
        raise SimulationError("an mbarrier was never initialised")
    if not machine.living_threads[block]:
        raise SimulationError("an mbarrier is in a block that has ended")
    return machine.mbarriers[block, address]


def _by_thread(warps, address, value):
    columns = warps.blocks, warps.addresses(address), warps.read(value, "u32")
    return list(zip(*(x[warps.active].tolist() for x in columns), strict=True))


@instruction(f"mbarrier\\.init{_SHARED}")
def initialise(warps, address, count):
    memory = warps.machine.shared_memory
    memory.mark(memory.at(warps.blocks[warps.active], warps.addresses(address)[warps.active], 8), 8, UNWRITTEN)
    for block, place, arrivals in _by_thread(warps, address, count):
        warps.machine.mbarriers[block, place] = Mbarrier(arrivals)


@instruction(rf"mbarrier\.arrive(?P<expects_bytes>\.expect_tx)?{_SCOPE}{_SHARED}")
def arrive(warps, state, address, amount="1", *, expects_bytes):
    for block, place, count in _by_thread(warps, address, amount):
        mbarrier_at(warps, block, place).update(*((1, count) if expects_bytes else (count, 0)))


@instruction(rf"mbarrier\.try_wait\.parity{_SCOPE}{_SHARED}")
def try_wait(warps, result, address, parity, time_limit=None):
    """It never times out."""
    waits = _by_thread(warps, address, parity)
    is_held = {wait: not mbarrier_at(warps, *wait[:2]).has_passed(wait[2]) for wait in set(waits)}
    warps.write(result, warps.everyone)
    return warps.spread(np.array([is_held[wait] for wait in waits]))
