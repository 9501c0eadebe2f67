"""The matrix instructions. In both kinds a warp computes 16 rows, from 32 bytes of the inner dimension."""

import functools

import numpy as np

from .copies import read_until_wait
from .machine import LANES, TYPES
from .memory import swizzled
from .syntax import SimulationError, instruction

_ROWS, _DEPTH_BYTES, _CHUNK_BYTES = 16, 32, 16
_WARPGROUP = 4  # warps
_SWIZZLES = 16, 128, 64, 32  # by the top two bits of a descriptor


def _fragments(warps, names, kind, *shape):
    """Registers as (warp, *shape, lane // 4, lane % 4, entry of the register), in the active warps."""
    words = np.stack([warps.peek(x, "b32") for x in names])[:, warps.active].reshape(*shape, -1, 8, 4, 1)
    return np.moveaxis(words, -4, 0).view(TYPES[kind])


def _operand_from_registers(warps, names, kind):
    """As (warp, line, inner). A register holds 8 lines by 16 bytes, and the registers run down the lines first."""
    fragments = _fragments(warps, names, kind, 2, len(names) // 2)
    return fragments.transpose(0, 2, 3, 1, 4, 5).reshape(len(fragments), 4 * len(names), -1)


def _accumulate(warps, results, addends, a, b, kind, saturates, keeps=True):
    """Register `4 * j + 2 * h + i` of a lane is row `8 * h + lane // 4` and column `8 * j + 2 * (lane % 4) + i`."""
    product = a.astype(np.float64) @ b.astype(np.float64).mT
    by_register = product.reshape(len(a), 2, 8, -1, 4, 2).transpose(3, 1, 5, 0, 2, 4).reshape(len(results), -1)
    before = np.stack([warps.peek(x, kind) for x in addends])[:, warps.active]
    sums = by_register + np.where(keeps, before, 0)
    if kind == "s32":
        sums = (sums.clip(-(2**31), 2**31 - 1) if saturates else sums).astype(np.int64)
    for name, values in zip(results, warps.spread(sums.T.astype(TYPES[kind])).T, strict=True):
        warps.write(name, values)


@instruction(
    r"mma\.sync\.aligned\.m16n8k32\.row\.col(?P<saturates>\.satfinite)?\.s32\.(?P<left>[su]8)\.(?P<right>[su]8)\.s32",
    is_collective=True,
)
def multiply_in_warp(warps, results, a, b, addends, saturates, left, right):
    a, b = _operand_from_registers(warps, a, left), _operand_from_registers(warps, b, right)
    _accumulate(warps, results, addends, a, b, "s32", saturates)


@functools.cache
def _chunk_offsets(layout, first_line, lines, entry_bytes, is_transposed):
    """The manual's canonical layouts, before the swizzle. A transposed chunk runs along the lines."""
    leading, stride, width = (layout >> 16) % 2**14 * 16, (layout >> 32) % 2**14 * 16, _SWIZZLES[layout >> 62]
    if layout >> 49 & 7 or (is_transposed and width == _CHUNK_BYTES):
        raise SimulationError(f"the layout of the descriptor {layout:#x} is unknown")
    line = np.arange(first_line, first_line + lines)
    if is_transposed:
        inner = np.arange(_DEPTH_BYTES // entry_bytes)[:, None]
        byte = line[:: _CHUNK_BYTES // entry_bytes] * entry_bytes
        return inner // 8 * stride + inner % 8 * width + byte // width * leading + byte % width
    return (line // 8 * stride + line % 8 * width)[:, None] + [0, leading if width == _CHUNK_BYTES else _CHUNK_BYTES]


def _operand_from_memory(warps, descriptor, first_line, lines, kind, is_transposed):
    """As (warp, line, inner), with the function that reads it again."""
    memory, descriptors = warps.machine.shared_memory, warps.read(descriptor, "u64")[warps.active][::LANES]
    [layout] = set((descriptors >> 14 << 14).tolist())
    offsets = _chunk_offsets(layout, first_line, lines, TYPES[kind].itemsize, is_transposed)
    addresses = swizzled((descriptors % 2**14 * 16).astype(int)[:, None, None] + offsets, _SWIZZLES[layout >> 62])
    places = memory.at(warps.blocks[warps.active][::LANES, None, None], addresses, _CHUNK_BYTES)
    chunks, read_again = read_until_wait(memory, places, _CHUNK_BYTES)
    matrices = chunks.reshape(*places.shape[:2], -1).view(TYPES[kind])
    return matrices.mT if is_transposed else matrices, read_again


@instruction(
    r"wgmma\.mma_async\.sync\.aligned\.m64n\d+k32(?P<saturates>\.satfinite)?"
    r"\.(?P<kind>s32)\.(?P<left>[su]8)\.(?P<right>[su]8)",
    is_collective=True,
)
@instruction(
    r"wgmma\.mma_async\.sync\.aligned\.m64n\d+k16\.(?P<kind>f32)\.(?P<left>f16)\.(?P<right>f16)", is_collective=True
)
def multiply_in_warpgroup(warps, sums, a, b, keeps, *options, kind, left, right, saturates=None):
    """Until the wait, no other instruction can read the sums, and nothing may change the operands."""
    *signs, transposes_a, transposes_b = map(int, options or (1, 1, 0, 0))
    if signs != [1, 1] or isinstance(a, list):
        raise SimulationError("a wgmma that negates, or that takes an operand from registers, is unknown")
    if not (warps.has_fenced and warps.unfenced.isdisjoint(sums)):
        raise SimulationError("no wgmma.fence lies between a wgmma and the last other access to its sums")
    a, read_a = _operand_from_memory(warps, a, warps.number % _WARPGROUP * _ROWS, _ROWS, left, transposes_a)
    b, read_b = _operand_from_memory(warps, b, 0, 2 * len(sums), right, transposes_b)
    _accumulate(warps, sums, sums, a, b, kind, saturates, warps.read(keeps, "pred")[warps.active])
    warps.unfenced.difference_update(sums)  # one wgmma may follow another
    started = warps.active

    def finish(threads):
        read_a(threads[started][::LANES])
        read_b(threads[started][::LANES])

    warps.accumulators |= dict.fromkeys(sums, warps.queues["wgmma"].add(finish))


@instruction(r"wgmma\.fence\.sync\.aligned", is_collective=True)
def fence_registers(warps):
    warps.has_fenced, warps.unfenced = True, set()


@instruction(r"wgmma\.commit_group\.sync\.aligned", is_collective=True)
def commit(warps):
    warps.queues["wgmma"].commit()


@instruction(r"wgmma\.wait_group\.sync\.aligned", is_collective=True)
def wait(warps, groups_left):
    """It covers the warp's own rows. The other three of its warpgroup may still be reading the operands."""
    return warps.queues["wgmma"].wait(groups_left)
