"""Bytes in separate regions, each of which knows whether it may be read."""

import numpy as np

from .syntax import SimulationError

SHARED_START = 1024  # a block's shared memory follows what the system reserves
_POINTER_BITS = 40
_RANK_BITS = 24
_REGION_ALIGNMENT = 1024

# The states of a byte. Tensor copies and wgmmas see a thread's store to shared memory only after a proxy fence.
UNWRITTEN, IN_FLIGHT, UNFENCED, WRITTEN = range(4)
_COMPLAINTS = {
    UNWRITTEN: "that was never written",
    IN_FLIGHT: "before the wait for the copy that writes it",
    UNFENCED: "asynchronously, with no proxy fence after its store",
}


class Memory:
    """An access is to `size` aligned bytes at each of some *places*, which `locate` finds."""

    def __init__(self, name, sizes):
        self.name, self.sizes = name, np.array(sizes, np.int64)
        self.starts = np.cumsum([0, *(-(-self.sizes // _REGION_ALIGNMENT) * _REGION_ALIGNMENT)])
        self.bytes, self.states = np.zeros((2, self.starts[-1]), np.uint8)

    def span(self, region):
        return slice(self.starts[region], self.starts[region] + self.sizes[region])

    def locate(self, regions, offsets, size):
        is_outside = (offsets < 0) | (offsets + size > self.sizes.take(regions, mode="clip"))
        if (is_outside | (regions < 0) | (regions >= len(self.sizes))).any():
            raise SimulationError(f"an access to {self.name} memory is out of bounds")
        if (offsets % size).any():
            raise SimulationError(f"an access to {self.name} memory is not aligned to its {size} bytes")
        return (self.starts[regions] + offsets) // size

    def load(self, places, size, least_state=UNFENCED):
        if (state := self.states.reshape(-1, size).take(places, 0).min(initial=WRITTEN)) < least_state:
            raise SimulationError(f"{self.name} memory is read {_COMPLAINTS[state]}")
        return self.bytes.reshape(-1, size).take(places, 0)

    def store(self, places, rows, state=WRITTEN):
        rows = np.ascontiguousarray(rows).view(np.uint8)
        self.bytes.reshape(-1, rows.shape[-1])[places] = rows
        self.mark(places, rows.shape[-1], state)

    def mark(self, places, size, state):
        self.states.reshape(-1, size)[places] = state


class GlobalMemory(Memory):
    """One region for each array. A result starts as noise, so that what no thread stores shows."""

    def __init__(self, operands, result_bytes):
        super().__init__("global", [*(x.nbytes for x in operands), *result_bytes])
        self.first_result = len(operands)
        self.bytes[:] = np.frombuffer(np.random.default_rng(0).bytes(len(self.bytes)), np.uint8)
        for region, operand in enumerate(operands):
            self.bytes[self.span(region)] = np.frombuffer(operand.tobytes(), np.uint8)
            self.states[self.span(region)] = WRITTEN

    def at(self, addresses, size):
        return self.locate((addresses >> _POINTER_BITS) - 1, addresses % (1 << _POINTER_BITS), size)

    def store(self, places, rows, state=WRITTEN):
        if (places * rows.shape[-1] * rows.itemsize < self.starts[self.first_result]).any():
            raise SimulationError("an operand is overwritten")
        super().store(places, rows, state)


class SharedMemory(Memory):
    """One region for each block."""

    def __init__(self, blocks, size):
        super().__init__("shared", [size] * blocks)

    def at(self, blocks, addresses, size):
        return self.locate(blocks, addresses % (1 << 32) - SHARED_START, size)

    def fence(self, blocks):
        for block in blocks:
            states = self.states[self.span(block)]
            states[states == UNFENCED] = WRITTEN


def pointer(array):
    """To the start of the array with this number."""
    return (array + 1) << _POINTER_BITS


def in_cluster(addresses, ranks):
    """The addresses of the same shared bytes in the blocks of these ranks."""
    return addresses % (1 << _RANK_BITS) + ((ranks + 1) << _RANK_BITS)


def rank_and_address(address, own_rank):
    """The inverse of `in_cluster`. A plain address is in the thread's own block."""
    rank, local = divmod(address % (1 << 32), 1 << _RANK_BITS)
    return rank - 1 if rank else own_rank, local


def swizzled(addresses, width):
    """In rows of `width` bytes, the low bits of the number of 128-byte line flip those of the 16-byte chunk."""
    return addresses ^ ((addresses >> 7) % (width // 16) << 4)
