"""Temporary memory at awkward shapes.

python benchmarks/memory.py [--resident]

By default nothing runs, and the figure is that of the program compiled for `xla`. XLA cannot see what the compiled CPU
engine allocates, so `--resident` runs `cpu` at smaller shapes, each in a fresh process on Linux. It reads how far the
resident size peaks above what it was, less the result.

The limit is 3 times the bytes of a, b and c, plus 64 MB. The exit status is 1 if a shape passes it.
"""

import argparse
import ctypes
import functools
import multiprocessing
import re
import sys
from pathlib import Path

import jax
import numpy as np

import mixpert

EXACT_SHAPES = (1, 1024, 1024, 1024), (1, 8192, 8192, 8192), (1, 16384, 16, 16384), (1, 20480, 20480, 1)
EXACT_SHAPES += (1, 1, 50_000_000, 1), (1, 64, 1_000_000, 64), (10_000_000, 4, 4, 4)
CASES = [
    # batch, rows, inner, columns, type, options
    (1, 4096, 4096, 4096, "float32", {}),
    (1, 4096, 4096, 4096, "float32", {"scheme": "limbs"}),
    (1, 4096, 4096, 4096, "float32", {"bound": "normwise"}),
    (1, 16384, 16, 16384, "float32", {"scheme": "residues"}),
    (1, 1, 16384, 16384, "float32", {"scheme": "residues"}),
    (1, 256, 100_000, 256, "float32", {}),
    (1, 1, 50_000_000, 1, "float32", {}),
    (1, 1, 50_000_000, 1, "float32", {"scheme": "residues"}),
    (1, 30_000_001, 1, 1, "float32", {"scheme": "residues"}),
    (10_000_000, 2, 2, 2, "float32", {"scheme": "residues"}),
    (512, 256, 256, 256, "float32", {}),
    (1, 8192, 8192, 8192, "bfloat16", {}),
    (1, 4096, 4096, 4096, "float64", {}),
    (1, 8192, 8192, 8192, "complex64", {}),
    (1, 8192, 16, 8192, "complex64", {"scheme": "residues"}),
    (1, 4096, 4096, 4096, "complex128", {}),
    (1, 10240, 10240, 10240, "float64", {}),
    (1, 20480, 20480, 1, "float64", {}),
    (1, 1, 20480, 20480, "float64", {}),
    (1, 1, 20480, 20480, "float32", {"bound": "normwise"}),
    (1, 1, 20480, 20480, "complex128", {"bound": "normwise"}),
    (1, 5, 20480, 20480, "bfloat16", {}),
    (1, 5, 20480, 20480, "complex128", {}),
    (1, 20480, 16, 20480, "bfloat16", {}),
    (1_000_000, 11, 33, 11, "bfloat16", {}),
    (100_000, 64, 33, 6, "float16", {}),
    (100_000, 11, 65, 10, "float16", {}),
    (100_000, 64, 33, 6, "float32", {}),
    (1, 6, 2, 20_000_000, "float64", {"bound": "normwise"}),
    (1, 16384, 1, 16384, "float64", {"bound": "normwise"}),
    (1, 3, 3, 50_000_000, "bfloat16", {"bound": "normwise"}),
    (10_000_000, 4, 4, 4, "float64", {}),
    (10_000_000, 4, 4, 4, "float64", {"bound": "normwise"}),
    *((*shape, dtype, {"tol": 0}) for shape in EXACT_SHAPES for dtype in ("float32", "float64")),
    (1, 8192, 8192, 8192, "bfloat16", {"tol": 0}),
    (1, 4096, 4096, 4096, "complex128", {"tol": 0}),
    *((*shape, dtype, {"words": 2}) for shape in EXACT_SHAPES for dtype in ("float32", "float64")),
]
RESIDENT_SHAPES = (1, 512, 512, 512), (1, 1024, 1024, 1024), (1, 2048, 2048, 2048), (1, 4096, 40, 4096)
RESIDENT_SHAPES += (1, 32, 300_000, 32), (2000, 64, 64, 64), (1, 4096, 4096, 1)
RESIDENT_KINDS = [("float32", {}), ("float64", {"tol": 0}), ("float64", {"words": 2}), ("complex128", {})]
RESIDENT_KINDS += [("float32", {"spread": 2}), ("bfloat16", {"spread": 2}), ("bfloat16", {"tol": 0})]
RESIDENT_CASES = [(*shape, *kind) for shape in RESIDENT_SHAPES for kind in RESIDENT_KINDS]
RESIDENT_CASES += [(1, 512, 512, 512, "float64", {"words": 2, "spread": 50})]
RESIDENT_CASES += [(1, 4096, 4096, 4096, "bfloat16", {"spread": 2})]


def compiled(operand, backend, batch, rows, inner, columns, dtype, options):
    """`spread` makes the values `randn * exp(spread * randn)`, which takes the careful way or cuts lines."""
    a, b = (operand((batch, *shape)) for shape in ((rows, inner), (inner, columns)))
    own = {name: x for name, x in options.items() if name not in ("words", "spread")}
    return jax.jit(functools.partial(mixpert.matmul, backend=backend, **own)).lower(a, b).compile(), a, b


def planned_bytes(case):
    def operand(shape):
        word = jax.ShapeDtypeStruct(shape, case[4])
        return jax.eval_shape(mixpert.DoubleWord, word) if "words" in case[5] else word

    return compiled(operand, "xla", *case)[0].memory_analysis().temp_size_in_bytes


def resident_bytes(case):
    def operand(shape):
        first, second = np.random.default_rng(0).standard_normal((2, *shape))
        word = jax.numpy.asarray((first * np.exp(case[5].get("spread", 0) * second)).astype(case[4]))
        return mixpert.DoubleWord(word, word * 2.0**-53) if "words" in case[5] else word  # so that they overlap

    def status(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    jax.config.update("jax_enable_x64", True)
    program, a, b = jax.block_until_ready(compiled(operand, "cpu", *case))
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse what compiling has freed
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    result = jax.block_until_ready(program(a, b))
    return status("VmHWM") - before - sum(x.nbytes for x in jax.tree.leaves(result))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--resident", action="store_true")
    is_resident, worst = parser.parse_args().resident, 0.0
    jax.config.update("jax_enable_x64", True)
    with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
        cases = RESIDENT_CASES if is_resident else CASES
        sizes = pool.imap(resident_bytes, cases) if is_resident else map(planned_bytes, cases)
        for (batch, rows, inner, columns, dtype, options), size in zip(cases, sizes, strict=True):
            values = batch * (inner * (rows + columns) + rows * columns) * options.get("words", 1)
            ratio = (size - 64e6) / (values * np.dtype(dtype).itemsize)
            worst = max(worst, ratio)
            shape = f"{batch} x {rows} x {inner} x {columns}"
            print(f"{ratio:6.2f} times the arrays, plus 64 MB: {shape}, {dtype} {options or ''}", flush=True)
    return int(worst > 3)


if __name__ == "__main__":
    sys.exit(main())
