"""Temporary memory at awkward shapes, from the compiled program. Nothing runs.

The limit is 3 times the bytes of a, b and c, plus 64 MB. The exit status is 1 if a shape passes it.
"""

import functools
import sys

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


def operand(shape, dtype, words=1):
    word = jax.ShapeDtypeStruct(shape, dtype)
    return word if words == 1 else jax.eval_shape(mixpert.DoubleWord, word)


def main() -> int:
    worst = 0.0
    for batch, rows, inner, columns, dtype, options in CASES:
        words, own = options.get("words", 1), {name: x for name, x in options.items() if name != "words"}
        with jax.enable_x64(True):
            a, b = (operand((batch, *shape), dtype, words) for shape in ((rows, inner), (inner, columns)))
            compiled = jax.jit(functools.partial(mixpert.matmul, **own)).lower(a, b).compile()
        array_bytes = batch * (inner * (rows + columns) + rows * columns) * np.dtype(dtype).itemsize * words
        ratio = (compiled.memory_analysis().temp_size_in_bytes - 64e6) / array_bytes
        worst = max(worst, ratio)
        print(f"{ratio:5.2f} times the arrays, plus 64 MB: {a.shape} @ {b.shape} {dtype} {options or ''}", flush=True)
    return int(worst > 3)


if __name__ == "__main__":
    sys.exit(main())
