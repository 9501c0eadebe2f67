"""Print the launches, bytes moved and instructions of `matmul` as compiled for an H100. It needs no GPU.

JAX_PLATFORMS=cpu python -m scripts.count_passes [--size 4096] [--backend mosaic]
"""

import argparse
import collections
import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct

import mixpert
from mixpert._engines.backends.catalog import KERNEL_NAMES
from mixpert._jax.lowering import plan_call
from mixpert._jax.primitive import contraction_of, with_dots_replaced
from mixpert._options import Options
from mixpert.pallas_kernels import offline
from mixpert.pallas_kernels.cards import H100, Card
from mixpert.pallas_kernels.passes import count_passes

# Each with the usual way's number of INT8 products. A kernel back end runs them all in one launch.
CASES: list[tuple[str, dict[str, Any], int]] = [
    ("float32", {"config": mixpert.Limbs(3, products=8)}, 8),
    ("float32", {"tol": 1e-6, "bound": "normwise"}, 7),
    ("float32", {"tol": 1e-6}, 8),
    ("float64", {}, 16),
]


def usual_way(card: Card, operand: ShapeDtypeStruct, **options: Any) -> offline.GpuProgram:
    """A square product compiled without the careful way, as an eager call first is."""

    def dot(lhs: Array, rhs: Array, dot_params: dict[str, Any]) -> Array:
        contraction = contraction_of(jax.typeof(lhs), jax.typeof(rhs), Options(**options), dot_params)
        call = plan_call(contraction, Options(**options), "cuda", None, 1)
        call = dataclasses.replace(call, way=(call.way.halves() or [call.way])[0])
        return call.run_now(lhs, rhs, None)[0]

    with jax.enable_x64(operand.dtype == jnp.float64):
        return offline.compile_for(card, functools.partial(with_dots_replaced, jnp.matmul, dot), operand, operand)


def instructions_per_entry(program: offline.GpuProgram, operand: ShapeDtypeStruct, products: int) -> dict[str, float]:
    """By stage, over both operands, for the usual way alone."""
    counts: dict[str, float] = collections.defaultdict(float)
    for kernel in program.kernels:
        for stage, entry_bytes in (
            ("measure", operand.dtype.itemsize),
            ("pack", operand.dtype.itemsize),
            ("rebuild", products),
        ):
            if stage in kernel.name:
                counts[stage] += kernel.instructions_per_entry(entry_bytes)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--backend", choices=["xla", *KERNEL_NAMES], default="mosaic")
    args = parser.parse_args()
    if advice := offline.missing_tool():
        parser.error(advice)
    print("| Type | Options | Launches | Bytes moved | Temporary bytes | Bytes spilled | Instructions per entry |")
    print("|---|---|---|---|---|---|---|")
    for dtype, options, products in CASES:
        operand = ShapeDtypeStruct((args.size, args.size), dtype)
        with jax.enable_x64(dtype == "float64"):
            matmul = functools.partial(mixpert.matmul, backend=args.backend, **options)
            program = offline.compile_for(H100, matmul, operand, operand)
        passes = count_passes(program.compiled.as_text(), products if args.backend == "xla" else 1)
        unit, temporary = (
            3 * operand.dtype.itemsize * operand.size,
            program.compiled.memory_analysis().temp_size_in_bytes,
        )
        spilled = sum(kernel.spilled_bytes for kernel in program.kernels)
        stages = instructions_per_entry(usual_way(H100, operand, backend=args.backend, **options), operand, products)
        cells = (
            dtype,
            ", ".join(f"{name}={value!r}" for name, value in options.items()),
            passes.launches,
            f"{passes.bytes / unit:.2f}",
            f"{temporary / unit:.2f}",
            spilled,
            ", ".join(f"{stage} {count:.0f}" for stage, count in sorted(stages.items())),
        )
        print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
