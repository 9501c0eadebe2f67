"""Asynchronous copies. A destination in shared memory cannot be read from the copy's start until its wait."""

import functools
from typing import NamedTuple

import numpy as np

from .barriers import mbarrier_at
from .memory import IN_FLIGHT, WRITTEN, in_cluster, rank_and_address, swizzled
from .syntax import SimulationError, instruction

_TENSOR = r"cp\.async\.bulk\.tensor\.[1-5]d"
_POLICY = r"(\.L2::cache_hint)?"
_BOX_ALIGNMENT = 128


class TensorMap(NamedTuple):
    """What a tensor copy reads from its descriptor. The innermost dimension is last, and strides count entries."""

    start: int
    entry_bytes: int
    sizes: list[int]
    strides: list[int]
    box: list[int]
    swizzle: int  # the bytes in a row of the pattern, where 16 is no swizzle

    def places(self, machine, corner, block, address):
        """Which entries of the box are in the tensor, where those are, and where all are in shared memory."""
        if address % _BOX_ALIGNMENT:
            raise SimulationError(f"a box in shared memory is not aligned to {_BOX_ALIGNMENT} bytes")
        indices = np.ix_(*(np.arange(size) + start for size, start in zip(self.box, corner, strict=True)))
        masks = [(index >= 0) & (index < size) for index, size in zip(indices, self.sizes, strict=True)]
        inside = functools.reduce(np.logical_and, masks).ravel()
        if not inside.any():  # hardware allows it, but only a wrong coordinate asks for it
            raise SimulationError("a box is wholly out of bounds")
        entries = sum(index * stride for index, stride in zip(indices, self.strides, strict=True)).ravel()[inside]
        shared = swizzled(address + np.arange(inside.size) * self.entry_bytes, self.swizzle)
        return (
            inside,
            machine.global_memory.at(self.start + entries * self.entry_bytes, self.entry_bytes),
            machine.shared_memory.at(block, shared, self.entry_bytes),
        )


def _boxes(warps, tensor):
    """Each active thread, with its tensor map and the corner of its box."""
    maps, corners = warps.addresses(tensor), [warps.read(x, "s32") for x in reversed(tensor.coordinates)]
    for thread in np.flatnonzero(warps.active):
        yield thread, warps.machine.tensor_maps[maps[thread]], [int(x[thread]) for x in corners]


def _land(machine, size, inside, sources, targets):
    rows = np.zeros((len(targets), size), np.uint8)
    rows[inside] = machine.global_memory.load(sources, size)
    machine.shared_memory.store(targets, rows)
    return rows.size


@instruction(
    rf"{_TENSOR}\.shared::(cluster|cta)\.global(\.tile)?\.mbarrier::complete_tx::bytes"
    rf"(?P<is_multicast>\.multicast::cluster)?{_POLICY}"
)
def load_box(warps, target, tensor, barrier, *options, is_multicast):
    """A multicast writes to the same address in each block of its mask, and signals the same mbarrier there."""
    machine = warps.machine
    for thread, tensor_map, corner in _boxes(warps, tensor):
        own_block, signal = int(warps.blocks[thread]), int(warps.addresses(barrier)[thread])
        rank, address = rank_and_address(int(warps.addresses(target)[thread]), warps.rank)
        mask = int(warps.read(options[0], "u16")[thread]) if is_multicast else 1 << rank
        for rank in (x for x in range(16) if mask >> x & 1):
            mbarrier = mbarrier_at(warps, own_block, in_cluster(signal, rank) if is_multicast else signal)
            *_, targets = places = tensor_map.places(machine, corner, own_block - warps.rank + rank, address)
            machine.shared_memory.mark(targets, tensor_map.entry_bytes, IN_FLIGHT)
            mbarrier.copies.append(functools.partial(_land, machine, tensor_map.entry_bytes, *places))


@instruction(rf"{_TENSOR}\.global\.shared::cta(\.tile)?\.bulk_group{_POLICY}")
def store_box(warps, tensor, source, policy=None):
    machine, addresses, boxes = warps.machine, warps.addresses(source), {}
    for thread, tensor_map, corner in _boxes(warps, tensor):
        size = tensor_map.entry_bytes
        inside, targets, sources = tensor_map.places(machine, corner, warps.blocks[thread], addresses[thread])
        boxes[thread] = targets, read_until_wait(machine.shared_memory, sources[inside], size)[1]

    def finish(threads):
        for targets, read_again in (boxes[thread] for thread in np.flatnonzero(threads)):
            machine.global_memory.store(targets, read_again())

    warps.queues["bulk"].add(finish)


def read_until_wait(memory, places, size):
    """What an asynchronous operation reads at its start, and a function to read the same at its wait.

    Hardware may read at any time between, so the two must agree.
    """
    first = memory.load(places, size, WRITTEN)

    def read_again(part=slice(None)):
        is_intact = (memory.states.reshape(-1, size).take(places[part], 0) > IN_FLIGHT).all()
        if not is_intact or not np.array_equal(memory.load(places[part], size), first[part]):
            raise SimulationError("shared memory is overwritten before the wait for the operation that reads it")
        return first[part]

    return first, read_again


@instruction(r"cp\.async\.c[ag]\.shared\.global(\.L2::\w+)*")
def load_chunks(warps, target, source, size, source_size=None, policy=None):
    """Each thread copies its own chunk, or else zeros."""
    machine, size, sources = warps.machine, int(size, 0), warps.addresses(source)
    lengths = warps.read(source_size or str(size), "u32")
    if (lengths[warps.active] % size).any():
        raise SimulationError("a copy of part of a chunk is unknown")
    targets = machine.shared_memory.at(warps.blocks[warps.active], warps.addresses(target)[warps.active], size)
    machine.shared_memory.mark(targets, size, IN_FLIGHT)
    reads = warps.active & (lengths > 0)
    places, targets = np.zeros(warps.size, int), warps.spread(targets)
    places[reads] = machine.global_memory.at(sources[reads], size)
    warps.queues["chunks"].add(lambda x: _land(machine, size, reads[x], places[reads & x], targets[x]))


@instruction(r"cp\.async(?P<is_bulk>\.bulk)?\.commit_group")
def commit(warps, is_bulk):
    warps.queues["bulk" if is_bulk else "chunks"].commit()


@instruction(r"cp\.async(?P<is_bulk>\.bulk)?\.wait_group(\.read)?")
def wait(warps, groups_left, is_bulk):
    return warps.queues["bulk" if is_bulk else "chunks"].wait(groups_left)
