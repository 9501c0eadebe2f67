"""Interprets the LLVM function by which Mosaic GPU fills its tensor maps and launches a kernel."""

import itertools
import re

from .copies import TensorMap
from .launch import Launch
from .memory import pointer

_ENTRY_BYTES = {1: 1, 2: 2, 3: 4, 4: 8, 5: 2, 6: 4, 7: 2}  # by Mosaic's number for the type
_SIZES = {"i8": 1, "i16": 2, "half": 2, "bfloat": 2, "i32": 4, "float": 4, "i64": 8, "double": 8, "ptr": 8}
_ALLOCATION = 1 << 16


def read_launch(llvm, ptx, arrays):
    """Memory maps an address to a whole value of any type, and an aggregate maps a path to a field."""
    [(last_argument, body)] = re.findall(r"^define \w+ @(?!_mlir)\w+\(.*?(%\d+)\) \{\n(.*?)^\}", llvm, re.M | re.S)
    memory, values = {8 * index: pointer(index) for index in range(arrays)}, {last_argument: 0}
    allocations = itertools.count(_ALLOCATION, _ALLOCATION)

    def value(text):
        word = text.split()[-1]
        return int(word) if word.lstrip("-").isdigit() else values.get(word, {})

    def array(start, length):
        return [memory[start + 8 * index] for index in range(length)]

    for name, operation, rest in re.findall(r"^  (?:(%\d+) = )?(\w+) (.*?)(?:, align \d+)?$", body, re.M):
        fields = re.sub(r"\{.*?\}", "struct", rest).split(", ")
        match operation:
            case "alloca":
                values[name] = next(allocations)
            case "load" if fields[0].startswith("["):
                start = value(fields[1])
                values[name] = {at - start: x for at, x in memory.items() if 0 <= at - start < _ALLOCATION}
            case "load":
                values[name] = memory[value(fields[1])]
            case "store":
                memory[value(fields[1])] = value(fields[0])
            case "getelementptr":
                values[name] = value(fields[1]) + value(fields[-1]) * {**_SIZES, "struct": 8}[fields[0].split()[-1]]
            case "insertvalue":
                values[name] = {**value(fields[0]), tuple(fields[2:]): value(fields[1])}
            case "extractvalue":
                values[name] = value(fields[0])[tuple(fields[1:])]
            case "ptrtoint" | "inttoptr":
                values[name] = value(rest.partition(" to ")[0])
            case "call" if "@mosaic_gpu_init_tma_desc" in rest:
                place, start, kind, rank, sizes, strides, swizzle, box = map(value, rest[:-1].split(", "))
                shapes = (array(x, rank) for x in (sizes, strides, box))
                memory[place] = TensorMap(start, _ENTRY_BYTES[kind], *shapes, swizzle)
            case "call" if "@mosaic_gpu_launch_kernel" in rest:
                _, *sizes, parameters = map(value, rest[:-1].split(", "))
                grid, cluster, block, shared_bytes = tuple(sizes[:3]), sizes[3:6], sizes[6:9], sizes[9]
                assert max(*cluster[1:], *block[1:]) == 1, "clusters and blocks must have one dimension"
                count = len(re.findall(r"^\s*\.param ", ptx, re.M))
                parameters = [memory[place] for place in array(parameters, count)]
                return Launch(ptx, parameters, grid, block[0], shared_bytes, max(cluster[0], 1))
            case _:
                raise NotImplementedError(f"Mosaic's host code has an unknown instruction: {operation} {rest}")
    raise ValueError("Mosaic's host code launches no kernel")
