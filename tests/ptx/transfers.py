"""Loads and stores between registers and memory."""

import numpy as np

from .machine import LANES, TYPES
from .memory import UNFENCED, WRITTEN
from .syntax import instruction

_HINTS = r"(\.(nc|ca|cg|cs|L1::\w+|L2::\w+))*"
_ACCESS = rf"(\.global|(?P<is_shared>\.shared(::cta)?))?{_HINTS}(\.v[248])?\.(?P<kind>[bsuf](8|16|32|64))"
_MATRICES = r"\.sync\.aligned\.m8n8\.x[124](?P<is_transposed>\.trans)?\.shared(::cta)?\.b16"
_ROW_BYTES = 16


def _listed(registers):
    return registers if isinstance(registers, list) else [registers]


def _places(warps, address, size, is_shared):
    """A generic address is taken to be global, since no kernel makes one of shared memory."""
    addresses, machine = warps.addresses(address)[warps.active], warps.machine
    if is_shared:
        return machine.shared_memory, machine.shared_memory.at(warps.blocks[warps.active], addresses, size)
    return machine.global_memory, machine.global_memory.at(addresses, size)


@instruction(r"ld\.param(::entry)?\.[bu]64")
def load_parameter(warps, result, address):
    warps.write(result, warps.read(address.base, "b64"))


@instruction(r"createpolicy\.fractional(\.L2::\w+)+\.b64")
def create_cache_policy(warps, result, fraction=None):
    warps.write(result, warps.read("0", "b64"))


@instruction(f"ld{_ACCESS}")
def load(warps, results, address, policy=None, *, is_shared, kind):
    results, entry_bytes = _listed(results), TYPES[kind].itemsize
    if len(results) > 1 and results[-1] in warps.machine.kernel.unread:
        # LLVM widens a load to a whole aligned vector, which is safe even past the end of an array.
        for index, name in enumerate(results):
            if name not in warps.machine.kernel.unread:
                own = address._replace(offset=address.offset + index * entry_bytes)
                load(warps, name, own, is_shared=is_shared, kind=kind)
        return
    size = len(results) * entry_bytes
    memory, places = _places(warps, address, size, is_shared)
    for name, values in zip(results, warps.spread(memory.load(places, size).view(TYPES[kind])).T, strict=True):
        warps.write(name, values)


@instruction(f"st{_ACCESS}")
def store(warps, address, sources, policy=None, *, is_shared, kind):
    rows = np.stack([warps.read(x, kind) for x in _listed(sources)], 1)[warps.active]
    memory, places = _places(warps, address, rows[0].nbytes, is_shared)
    memory.store(places, rows, UNFENCED if is_shared else WRITTEN)


def _matrix_rows(warps, address, count):
    """Eight lanes give the addresses of each matrix's rows."""
    givers = warps.active & (warps.lanes < 8 * count)
    return warps.machine.shared_memory.at(warps.blocks[givers], warps.addresses(address)[givers], _ROW_BYTES)


@instruction(f"ldmatrix{_MATRICES}", is_collective=True)
def load_matrices(warps, results, address, is_transposed):
    """The lanes hold a matrix row by row, two entries each."""
    places = _matrix_rows(warps, address, len(results))
    if warps.machine.kernel.unread.issuperset(results):  # Mosaic loads what a store replaces, and discards it
        return
    rows = warps.machine.shared_memory.load(places, _ROW_BYTES)
    matrices = rows.view("u2").reshape(-1, len(results), 8, 8)
    for name, matrix in zip(results, (matrices.mT if is_transposed else matrices).swapaxes(0, 1), strict=True):
        warps.write(name, warps.spread(matrix.flatten().view("u4")))


@instruction(f"stmatrix{_MATRICES}", is_collective=True)
def store_matrices(warps, address, sources, is_transposed):
    words = np.stack([warps.read(x, "b32")[warps.active].reshape(-1, LANES) for x in sources], 1)
    matrices = words.view("u2").reshape(-1, 8, 8)
    rows = (matrices.mT if is_transposed else matrices).reshape(-1, 8)
    warps.machine.shared_memory.store(_matrix_rows(warps, address, len(sources)), rows, UNFENCED)
