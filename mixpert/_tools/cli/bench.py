"""`mixpert bench`: mixpert beside the products that a JAX user could pick instead."""

import argparse
import contextlib
import sys
from pathlib import Path

import jax

from ..._support.tables import grid
from ..._ways.explanation import percentage
from ..bench.cases import INPUTS, SHAPES, SMALLEST_SIZE, BenchCase
from ..bench.hardware import hardware
from ..bench.methods import BASELINE, CEILING, methods
from ..bench.timing import CaseTimings, compare
from .options import add_backend, positive_number, whole_number
from .output import output_file, print_json

_PLOT_FORMATS = (".png", ".svg", ".pdf")
_LARGEST_SIZE = 32768

# On shapes that are not square, these methods add compile time and say little that is new.
_ONLY_WHEN_SQUARE = ("prepared", "prepared-normwise", "limbs8", "limbs6", "limbs3", "exact", "double-word")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--size", type=positive_number, nargs="+", help="n (default: 4096 and 8192 on a GPU, else 1024)"
    )
    parser.add_argument("--shape", choices=SHAPES, nargs="+", help="default: the first four")
    parser.add_argument("--input", choices=INPUTS, nargs="+", default=INPUTS[:2], help="default: the first two")
    parser.add_argument("--dtype", choices=("float32", "float64"), nargs="+", help="default: float64 only when square")
    parser.add_argument("--method", choices=methods("float32", None), nargs="+", help="besides highest and int8")
    add_backend(parser)
    parser.add_argument("--turns", type=positive_number, default=5, help="timings of each method (default: 5)")
    parser.add_argument("--seed", type=whole_number, default=0)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="plot speed against error, as .png, .svg or .pdf")


def _cases(args: argparse.Namespace) -> list[BenchCase]:
    sizes = args.size or ([1024] if jax.default_backend() == "cpu" else [4096, 8192])
    if min(sizes) < SMALLEST_SIZE or max(sizes) > _LARGEST_SIZE:
        raise ValueError(f"--size must be from {SMALLEST_SIZE} to {_LARGEST_SIZE}.")
    if args.shape or args.dtype or args.method:
        shapes, dtypes = args.shape or ["square"], args.dtype or ["float32"]
        return [BenchCase(shape, size, dtype) for dtype in dtypes for shape in shapes for size in sizes]
    squares = [BenchCase("square", size, dtype) for dtype in ("float32", "float64") for size in sizes]
    return [*squares, *(BenchCase(shape, sizes[0], "float32") for shape in ("tall", "deep", "batched"))]


def run(args: argparse.Namespace) -> None:
    if args.plot is not None and args.plot.suffix not in _PLOT_FORMATS:
        raise ValueError(f"Cannot tell the format of {args.plot}. End its name in {', '.join(_PLOT_FORMATS)}.")
    cases, device = _cases(args), jax.devices()[0].device_kind
    comparisons = []
    with contextlib.nullcontext() if args.plot is None else output_file(args.plot) as plot_file:
        for number, case in enumerate(cases, start=1):
            print(f"[{number}/{len(cases)}] {case.shape}, n={case.size}, {case.dtype}", file=sys.stderr, flush=True)
            known = methods(case.dtype, args.backend)
            wanted = args.method or [x for x in known if case.shape == "square" or x not in _ONLY_WHEN_SQUARE]
            chosen = {name: method for name, method in known.items() if name in (*wanted, BASELINE, CEILING)}
            for comparison in compare(case, args.input, chosen, args.turns, args.seed):
                comparisons.append(comparison)
                if not args.json:
                    _print(comparison)
        if args.json:
            print_json({"device": device, "hardware": hardware(), "jax": jax.__version__, "comparisons": comparisons})
        if plot_file is not None:
            from ..bench.plot import save_plot

            save_plot(comparisons, f"{hardware()}; jax {jax.__version__}", plot_file, args.plot.suffix[1:])


def _print(comparison: CaseTimings) -> None:
    header = "method", "ms", "spread", "speedup", "in INT8s", "error", "temp MB", "compile s", "ran"
    rows = [
        (
            x.method,
            f"{x.seconds * 1e3:.2f}",
            f"{x.spread:.0%}",
            f"{x.speedup:.2f}",
            f"{x.int8_products:.2f}",
            "" if x.error is None else f"{x.error:.1e}",
            f"{x.temporary_bytes / 1e6:.0f}",
            f"{x.compile_seconds:.1f}",
            "" if x.int8_share is None else f"{x.config}, {percentage(x.int8_share)} on INT8",
        )
        for x in comparison.timings
    ]
    print(f"\n{comparison.title}; a, b and c take {comparison.array_bytes / 1e6:.0f} MB")
    print(grid(header, rows, figures=range(1, len(header) - 1)), flush=True)
    if comparison.unavailable:
        print(f"Not on this device: {', '.join(comparison.unavailable)}", flush=True)
