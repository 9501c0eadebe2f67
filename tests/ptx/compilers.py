"""Compiles a function of one kernel for a card, and reads its launch from what each route's compiler leaves."""

import re
import tempfile
import zlib
from pathlib import Path

import jax

from mixpert.pallas_kernels import offline

from .host_code import read_launch
from .launch import Launch
from .machine import LANES
from .memory import pointer


def trace(card, function, arguments):
    with offline.compiling_for(card):
        return jax.jit(function).trace(*offline.placed_on(card, arguments))


def compile_launch(card, traced, has_x64):
    arrays = len(jax.tree.leaves((traced.args_info, traced.out_info)))
    with (
        tempfile.TemporaryDirectory() as folder,
        offline._environment(MOSAIC_GPU_DUMP_TO=folder, MOSAIC_GPU_DUMP_HOST_LLVM="1"),
        offline.compiling_for(card),
        jax.enable_x64(has_x64),
    ):
        lowered = traced.lower()
        if call := re.search(r'@triton_kernel_call.*?backend_config = "([^"]*)"', lowered.as_text()):
            return _jax_triton_launch(call[1], arrays)
        lowered.compile({"xla_dump_to": folder, "xla_dump_emitter_re": "ptx"})

        def dumped(pattern):
            return [path.read_text() for path in Path(folder).glob(pattern)]

        [ptx] = (text for text in dumped("*.ptx") if ".entry" in text)
        if "mosaic_gpu_kernel" in ptx:
            [host_code] = (text for text in dumped("*.ll") if "@mosaic_gpu_launch_kernel" in text)
            return read_launch(host_code, ptx, arrays)
        [thunks] = dumped("*.thunk_sequence.txt")
    [sizes] = re.findall(r"grid: \[(\d+), (\d+), (\d+)\] threads: \[(\d+), 1, 1\] +shared_memory: (\d+)", thunks)
    *grid, threads, shared_bytes = map(int, sizes)
    return Launch(ptx, [pointer(x) for x in range(arrays)], tuple(grid), threads, shared_bytes)


def _jax_triton_launch(escaped, arrays):
    """The call's configuration is a compressed `TritonAnyKernelCall`. Triton adds two pointers to unused scratch."""
    raw = re.sub(rb"\\(\w\w|\\)", lambda x: x[1] if len(x[1]) == 1 else bytes([int(x[1], 16)]), escaped.encode())
    call = _fields(_fields(zlib.decompress(raw))[1])
    kernel, grid = _fields(call[1]), (call[2], call[3], call[4])
    return Launch(kernel[4].decode(), [*map(pointer, range(arrays)), 0, 0], grid, LANES * kernel[2], kernel.get(3, 0))


def _fields(message):
    """Of a protocol buffer that holds only integers and strings, by their numbers."""
    fields, position = {}, 0

    def integer():
        nonlocal position
        byte, position = message[position], position + 1
        return byte if byte < 128 else byte - 128 + (integer() << 7)

    while position < len(message):
        (number, is_string), value = divmod(integer(), 8), integer()
        if is_string:
            value, position = message[position : position + value], position + value
        fields[number] = value
    return fields
