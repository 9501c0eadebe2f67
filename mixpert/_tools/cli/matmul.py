"""`mixpert matmul`: one product, with its proof, its measured error and its time."""

import argparse
import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ... import Explanation, FallbackError, explain, matmul
from ..._support.stopwatch import least_seconds
from ..._ways.explanation import describe_backend, describe_bound, percentage
from ...accuracy.reference import Errors, Reference
from ..bench.methods import proven_in_floats
from . import FAILED
from .operands import Operands, add_operand_arguments, read_operands, result_shape
from .options import add_matmul_options, matmul_options, positive_number, whole_number
from .output import output_file, print_json
from .terminal import complain, print_fields
from .writing import check_format, write_array

_TIMED_RUNS = 5
_TIMING_SECONDS = 1.0


@dataclass(frozen=True)
class TimedProduct:
    errors: Errors
    seconds: float


@dataclass(frozen=True)
class Summary:
    operands: tuple[str, str]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    dtype: str
    notes: tuple[str, ...]
    device: str
    explanation: Explanation
    mixpert: TimedProduct
    native: TimedProduct
    rival: TimedProduct  # the quickest product in floats that keeps the same promise
    rival_name: str
    checked_entries: int
    entries: int
    violated: bool
    output: Path | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_operand_arguments(parser)
    add_matmul_options(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save it in .npy, .csv, .tsv, .txt or .mtx")
    parser.add_argument("--size", type=positive_number, help="with no files, the order of the matrices (default: 1024)")
    parser.add_argument("--seed", type=whole_number, default=0, help="for those matrices, and for the checked sample")


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        check_format(args.output)
    # The product may replace an operand, as in a = a @ b.
    with contextlib.nullcontext() if args.output is None else output_file(args.output) as file:
        operands = _operands(args)
        if file is not None:
            check_format(args.output, shape=result_shape(operands.names, operands.a, operands.b))
        with jax.enable_x64(True):
            product, summary = _multiply(operands, args)
        if file is not None:
            write_array(file, args.output, product)
    print_json(summary) if args.json else _print(summary)
    return FAILED if summary.violated else 0


def _operands(args: argparse.Namespace) -> Operands:
    if args.a is not None:
        if args.size is not None:
            raise ValueError("--size is for made-up operands. Leave it out, or leave out the files.")
        return read_operands(args)
    size, dtype = args.size or 1024, np.dtype(args.dtype or "float32")
    if size * size * dtype.itemsize > args.memory_limit:
        raise ValueError(f"--size {size} is over the memory limit. Raise --memory-limit if it fits.")
    parts = np.random.default_rng(args.seed).standard_normal((2, size, size, 2 if dtype.kind == "c" else 1))
    a, b = (parts.view(np.complex128) if dtype.kind == "c" else parts)[..., 0].astype(dtype)
    return Operands(("random normal", "random normal"), a, b)


def _multiply(operands: Operands, args: argparse.Namespace) -> tuple[Array, Summary]:
    a, b = jnp.asarray(operands.a), jnp.asarray(operands.b)
    options = matmul_options(args)
    options.pop("fallback", None)  # applied once here, not on each timed call
    explanation = explain(a, b, **options)
    if explanation.fallback and args.fallback == "raise":
        raise FallbackError(explanation.reason)
    if explanation.fallback and args.fallback == "warn":
        complain(f"warning: {explanation.reason}")

    product, seconds = _timed(lambda: matmul(a, b, **options))
    native, native_seconds = _timed(lambda: jnp.matmul(a, b))
    rival_name, rival_product = proven_in_floats(a, b, explanation.tol or explanation.error_bound)
    rival, rival_seconds = _timed(rival_product)
    reference = Reference(operands.a, operands.b, seed=args.seed)
    comparison = reference.compare(product)
    violated = comparison.violates(explanation.error_bound, explanation.bound)
    return product, Summary(
        operands=operands.names,
        shapes=(a.shape, b.shape),
        dtype=product.dtype.name,
        notes=operands.notes,
        device=jax.devices()[0].device_kind,
        explanation=explanation,
        mixpert=TimedProduct(comparison.errors(), seconds),
        native=TimedProduct(reference.compare(native).errors(), native_seconds),
        rival=TimedProduct(reference.compare(rival).errors(), rival_seconds),
        rival_name=rival_name,
        checked_entries=reference.checked_entries,
        entries=product.size,
        violated=bool(reference.misrounded(product).any()) if explanation.tol == 0 else violated,
        output=args.output,
    )


def _timed(compute: Callable[[], Array]) -> tuple[Array, float]:
    """The result, and the best time of a few runs after the one that compiles."""
    return compute().block_until_ready(), least_seconds(compute, _TIMING_SECONDS, most=_TIMED_RUNS)


def _print(summary: Summary) -> None:
    explanation, ours, native = summary.explanation, summary.mixpert, summary.native
    error, native_error = (getattr(run.errors, explanation.bound) for run in (ours, native))
    fields = {
        label: f"{name}, {' x '.join(map(str, shape))}"
        for label, name, shape in zip("ab", summary.operands, summary.shapes, strict=True)
    }
    fields |= {
        "type": summary.dtype,
        **({"notes": " ".join(summary.notes)} if summary.notes else {}),
        "configuration": f"{explanation.config or 'none'} on {describe_backend(explanation)}"
        + (f", the {explanation.way} way" if explanation.way else ""),
        "INT8 products": f"{explanation.products}, serving {percentage(explanation.int8_share)} of the entries",
        "reason": explanation.reason,
        "proven bound": describe_bound(explanation),
        "measured error": f"{error:.3g} (native: {native_error:.3g})",
        "checked": f"a sample of {summary.checked_entries:,} of the {summary.entries:,} entries, in exact arithmetic"
        if summary.checked_entries < summary.entries
        else "every entry, in exact arithmetic",
        "time": f"{ours.seconds * 1e3:,.2f} ms (native: {native.seconds * 1e3:,.2f} ms) on {summary.device}",
        "same promise": f"{summary.rival.seconds * 1e3:,.2f} ms with the {summary.rival_name} product, "
        "the quickest in floats that keeps it",
    }
    if explanation.tol == 0:
        del fields["same promise"]  # no product in floats keeps it
    if summary.violated:
        fields["VIOLATION"] = "The measured error is over the proven bound. This is a fault in mixpert."
    elif error > explanation.error_bound:
        fields["range"] = f"The error over the bound is underflow or overflow in {summary.dtype}. Use a wider --dtype."
    if summary.output is not None:
        is_float32 = summary.dtype == "bfloat16" and summary.output.suffix.lower() == ".npy"
        fields["saved"] = f"{summary.output}{', as float32' * is_float32}"
    print_fields(fields)
