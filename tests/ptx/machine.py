"""Runs the threads of some blocks, in an order that is meant to expose missing synchronisation.

Each warp runs until it must wait, and the warps take turns in a shuffled order. Asynchronous work finishes only at the
wait that covers it, and only once no warp can do anything else.
"""

import collections
import dataclasses
import random
from collections.abc import Callable

import ml_dtypes
import numpy as np

from .memory import SHARED_START, SharedMemory
from .syntax import SimulationError, instruction

LANES = 32
_KINDS = {"b": "u", "u": "u", "s": "i", "f": "f"}
TYPES = {
    **{f"{x}{8 * size}": np.dtype(f"{kind}{size}") for x, kind in _KINDS.items() for size in (1, 2, 4, 8)[x == "f" :]},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "pred": np.dtype(bool),
}
_UNDEFINED = 0x5A5A5A5A5A5A5A5A  # compilers do read registers that they never set, and discard the result


class Machine:
    """Some of a launch's clusters, which run at the same time."""

    def __init__(self, kernel, launch, global_memory, clusters):
        self.kernel, self.global_memory, self.cluster_size = kernel, global_memory, launch.cluster
        self.block_threads, blocks = launch.threads, len(clusters) * launch.cluster
        self.shared_memory = SharedMemory(blocks, launch.shared_bytes)
        self.symbols, self.tensor_maps = dict.fromkeys(kernel.shared_arrays, SHARED_START), {}
        for index, (name, value) in enumerate(zip(kernel.parameters, launch.parameters, strict=True)):
            self.symbols[name] = value if isinstance(value, int) else index << 16
            if isinstance(value, dict):
                self.tensor_maps |= {self.symbols[name] + offset: each for offset, each in value.items()}
        self.arrivals = collections.defaultdict(lambda: np.zeros(blocks, int))  # warps so far, by barrier and block
        self.mbarriers = {}
        self.living_threads = np.full(blocks, launch.threads)
        self.progress = 0
        positions = np.ndindex(launch.cluster, launch.threads // LANES)
        self.warps = [Warps(self, launch, np.array(clusters), *position) for position in positions]

    def run(self):
        order = random.Random(0)
        while waiting := [warps for warps in self.warps if warps.paths]:
            order.shuffle(waiting)
            moved = [warps for warps in waiting if warps.run()]
            if not moved and not any(warps.run(may_finish=True) for warps in waiting):
                places = {self.kernel.code[place].text for warps in waiting for place in warps.paths}
                raise SimulationError(f"deadlock in {self.kernel.name}, at {sorted(places)}")


class Warps:
    """The warps at one position in every cluster. A register is an array over their threads, and is never mutated."""

    def __init__(self, machine, launch, clusters, rank, number):
        self.machine, self.rank, self.number, self.count = machine, rank, number, len(clusters)
        self.size = self.count * LANES
        self.lanes = np.tile(np.arange(LANES), self.count)
        self.blocks = np.repeat(np.arange(self.count) * launch.cluster + rank, LANES)
        self.everyone = np.ones(self.size, bool)
        self.threads = self.active = self.everyone  # on the running path, and those of them whose guard holds
        self.paths = {0: self.everyone}  # the threads that stand at each instruction
        self.queues = collections.defaultdict(lambda: Queue(self))
        self.tickets = collections.defaultdict(lambda: np.zeros(self.count, int))  # the arrivals that a warp waits for
        self.accumulators = {}  # the last wgmma to write each register
        self.has_fenced, self.unfenced = False, set()  # the registers that were accessed since the last wgmma.fence
        self.fusable_products = set()
        self.may_finish = False

        cluster = np.repeat(clusters, LANES)
        block = np.unravel_index(cluster * launch.cluster + rank, launch.grid, order="F")
        vectors = {
            "tid": (number * LANES + self.lanes, 0, 0),
            "ntid": (launch.threads, 1, 1),
            "ctaid": block,
            "nctaid": launch.grid,
            "cluster_ctaid": (rank, 0, 0),
            "cluster_nctaid": (launch.cluster, 1, 1),
            "clusterid": (block[0] // launch.cluster, *block[1:]),
        }
        special = {f"%{name}.{axis}": x for name, xs in vectors.items() for axis, x in zip("xyz", xs, strict=True)}
        special |= {"%laneid": self.lanes, "%cluster_ctarank": rank}
        self.registers = {name: np.full(self.size, value, np.uint32) for name, value in special.items()}

    def read(self, operand, kind):
        """The operand as this PTX type, in every thread. A wider register is truncated."""
        if operand in self.accumulators and (self.accumulators[operand].threads & self.active).any():
            raise SimulationError(f"{operand} is read before the wait for the wgmma that writes it")
        self.unfenced.add(operand)
        return self.peek(operand, kind)

    def peek(self, operand, kind):
        dtype, value = TYPES[kind], self.registers.get(operand)
        if value is None:
            if operand[0] == "!":
                return ~self.peek(operand[1:], kind)
            value = self.registers[operand] = np.full(self.size, self._constant(operand) % 2**64, np.uint64)
        if kind == "pred":
            return value.astype(bool, copy=False)
        return (value if value.itemsize == dtype.itemsize else value.astype(f"u{dtype.itemsize}")).view(dtype)

    def _constant(self, operand):
        if operand in self.machine.kernel.widths:
            return _UNDEFINED
        if operand in self.machine.symbols:
            return self.machine.symbols[operand]
        if operand[0] not in "-0123456789":
            raise SimulationError(f"unknown name {operand}")
        return int(operand[2:], 16) if operand[:2] in ("0f", "0d") else int(operand.rstrip("U"), 0)

    def write(self, name, value):
        """In the active threads. A narrower integer is extended as its own sign says."""
        if name == "_":
            return
        self.unfenced.add(name)
        width = self.machine.kernel.widths[name]
        kind = "pred" if width == 1 else f"b{width}"
        value = (value if value.dtype.kind in "biu" else value.view(f"u{value.itemsize}")).astype(TYPES[kind])
        everyone = self.active is self.everyone
        self.registers[name] = value if everyone else np.where(self.active, value, self.peek(name, kind))

    def addresses(self, address):
        return self.read(address.base, "s64") + address.offset

    def spread(self, values):
        """Rows for all threads, from those for the active ones."""
        rows = np.zeros((self.size, *values.shape[1:]), values.dtype)
        rows[self.active] = values
        return rows

    def run(self, may_finish=False):
        """Go on until every thread waits, and say whether anything happened."""
        self.may_finish, start, before = may_finish, self.machine.progress, None
        while before != self.machine.progress:
            before = self.machine.progress
            for place in sorted(self.paths):  # the earliest first, so that paths meet again
                self._follow(place)
                if before != self.machine.progress:
                    break
        return self.machine.progress != start

    def _follow(self, place):
        """Run the threads at `place` until none is left, or they meet others."""
        self.threads, kernel = self.paths.pop(place), self.machine.kernel
        while place not in self.paths:
            step = kernel.code[place]
            if step.is_collective and self.threads is not self.everyone:
                self.divert(self.threads & ~np.repeat(self.threads.reshape(-1, LANES).all(1), LANES), place)
            self.active = self.threads if step.guard is None else self.threads & self.read(step.guard, "pred")
            try:
                if self.active is self.everyone or self.active.any():
                    self.divert(step.execute(self, *step.operands), place)
            except SimulationError as error:
                raise SimulationError(f"{error}, in {kernel.name} at `{step.text}`") from None
            if self.threads is not self.everyone and not self.threads.any():
                return
            self.machine.progress += 1
            place += 1
        self.divert(self.threads, place)

    def divert(self, threads, place):
        """Take these threads off the running path, and leave them at `place`."""
        if threads is not None and threads.any():
            self.threads, threads = self.threads & ~threads, threads | self.paths.get(place, False)
            self.paths[place] = self.everyone if threads.all() else threads


@dataclasses.dataclass
class Pending:
    threads: np.ndarray  # those for which it has not finished
    group: np.ndarray
    finish: Callable  # takes the threads for which it now does


class Queue:
    """Asynchronous operations of one kind, which each thread commits in groups and waits for in order."""

    def __init__(self, warps):
        self.warps, self.pending, self.committed = warps, [], np.zeros(warps.size, int)

    def add(self, finish):
        self.pending.append(Pending(self.warps.active, self.committed, finish))
        return self.pending[-1]

    def commit(self):
        self.committed = self.committed + self.warps.active

    def wait(self, groups_left):
        """Return the threads that go on waiting."""
        limit = np.where(self.warps.active, self.committed - int(groups_left), 0)
        due = [(x, threads) for x in self.pending if (threads := x.threads & (x.group < limit)).any()]
        if not due:
            return None
        if not self.warps.may_finish:
            return self.warps.active
        for operation, threads in due:
            operation.threads = operation.threads & ~threads
            operation.finish(threads)
        self.pending, self.warps.may_finish = [x for x in self.pending if x.threads.any()], False
        self.warps.machine.progress += 1
        return None


@instruction(r"bra(\.uni)?")
def branch(warps, label):
    warps.divert(warps.active, warps.machine.kernel.labels[label])
    warps.machine.progress += 1


@instruction("ret")
def leave(warps):
    if any((x.threads & warps.active).any() for x in warps.queues["bulk"].pending):
        raise SimulationError("a thread ends before the wait for its copy from shared memory")
    np.subtract.at(warps.machine.living_threads, warps.blocks[warps.active], 1)
    warps.threads = warps.threads & ~warps.active
    warps.machine.progress += 1


@instruction(r"setmaxnreg\.(inc|dec)\.sync\.aligned\.u32|prefetch\.tensormap|griddepcontrol\.(wait|launch_dependents)")
def only_affect_speed(warps, *operands):
    pass
