"""Two operands from the command line, in one floating-point type, with every change to their values on record."""

import argparse
import functools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from .files import DEFAULT_MEMORY_LIMIT, array_names, listed, read_array, split_spec

FLOAT_TYPES = ("float32", "float64", "complex64", "complex128", "bfloat16", "float16")
_DOUBTFUL_PARTS = {"header": "first line of numbers", "index": "first column"}
_PAIRED_NAMES = (("a", "b"), ("A", "B"), ("arr_0", "arr_1"), ("lhs", "rhs"))


@dataclass(frozen=True)
class Operands:
    names: tuple[str, str]
    a: NDArray[Any]
    b: NDArray[Any]
    notes: tuple[str, ...] = ()


def byte_count(text: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.strip().upper())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 500M or 8G")
    return int(float(match[1]) * 1024 ** ("", "K", "M", "G", "T").index(match[2]))


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    for part, where in _DOUBTFUL_PARTS.items():
        for option, verb in ((f"--{part}", "skip"), (f"--no-{part}", "keep")):
            parser.add_argument(option, action="append", default=[], metavar="FILE", help=f"{verb} this text's {where}")
    parser.add_argument(
        "--memory-limit",
        type=byte_count,
        default=DEFAULT_MEMORY_LIMIT,
        metavar="SIZE",
        help=f"refuse a matrix whose dense form is larger (default: {DEFAULT_MEMORY_LIMIT >> 30}G)",
    )


def add_operand_arguments(parser: argparse.ArgumentParser, several_types: bool = False) -> None:
    parser.add_argument(
        "a",
        nargs="?",
        metavar="A",
        help="FILE or FILE:NAME, in .npy, .npz, .safetensors, .mat, .mtx, .csv, .tsv, .txt, .dat or gzipped text",
    )
    parser.add_argument("b", nargs="?", metavar="B", help="leave it out if A holds arrays named a and b")
    parser.add_argument(
        "--dtype",
        choices=FLOAT_TYPES,
        action="append" if several_types else "store",
        dest="dtypes" if several_types else "dtype",
        help="round the operands to this type (default: their own, or float32 with no files)",
    )
    add_reading_arguments(parser)


def read_inputs(
    specs: Sequence[str], args: argparse.Namespace, keeps_digits: bool = False
) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
    """The arrays, and notes on what was skipped in their files."""
    said: dict[str, dict[str, bool]] = {spec: {} for spec in specs}
    for part in _DOUBTFUL_PARTS:
        for is_there, named in ((True, getattr(args, part)), (False, getattr(args, f"no_{part}"))):
            for spec in named:
                if spec not in said or said[spec].setdefault(f"has_{part}", is_there) != is_there:
                    raise ValueError(f"Give one of --{part} and --no-{part} for {spec}, and name it as an input too.")
    read = {spec: read_array(spec, args.memory_limit, keeps_digits=keeps_digits, **said[spec]) for spec in said}
    return [read[spec][0] for spec in specs], tuple(note for _, note in read.values() if note)


def read_operands(args: argparse.Namespace) -> Operands:
    names = _pair_in(args.a, args.memory_limit) if args.b is None else (args.a, args.b)
    arrays, skipped = read_inputs(names, args)
    shape = result_shape(names, *arrays)
    (a, b), notes = in_one_type(names, arrays, args.dtype)
    if (size := math.prod(shape) * a.itemsize) > args.memory_limit:
        raise ValueError(f"The product would take {size / 2**20:,.1f} MiB. Raise --memory-limit if that fits.")
    return Operands(names, a, b, skipped + notes)


def _pair_in(spec: str, memory_limit: int) -> tuple[str, str]:
    path, name = split_spec(spec)
    names = array_names(path, memory_limit)
    if name is not None or len(names) < 2:
        raise ValueError(f"{spec} is one operand. Name a second, or the same again to square it.")
    for left, right in _PAIRED_NAMES:
        if left in names and right in names:
            return f"{path}:{left}", f"{path}:{right}"
    raise ValueError(f"{path} holds {listed(names)}. Pick the operands with {path}:NAME {path}:NAME.")


def result_shape(names: Sequence[str], a: NDArray[Any], b: NDArray[Any]) -> tuple[int, ...]:
    shapes = f"{names[0]} has shape {a.shape} and {names[1]} has shape {b.shape}"
    if min(a.ndim, b.ndim) == 0:
        raise ValueError(f"{shapes}. A product needs matrices or vectors.")
    if a.shape[-1] != (inner := b.shape[-min(b.ndim, 2)]):
        raise ValueError(f"{shapes}: {a.shape[-1]} columns do not match {inner} rows. Swap or transpose them.")
    try:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"{shapes}: their leading axes do not broadcast.") from None
    return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])


def in_one_type(
    names: Sequence[str], arrays: Sequence[NDArray[Any]], requested: str | None = None
) -> tuple[list[NDArray[Any]], tuple[str, ...]]:
    """The arrays in the `requested` type, or in one that loses no digit, and a note on each one that was converted."""
    dtype = _lossless_type(names, arrays) if requested is None else np.dtype(requested)
    converted = [_converted(name, x, dtype) for name, x in zip(names, arrays, strict=True)]
    notes = (_note(*three) for three in zip(names, arrays, converted, strict=True))
    return converted, tuple(dict.fromkeys(note for note in notes if note))


def _changed(original: NDArray[Any], converted: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(invalid="ignore"):
        back = (converted if np.iscomplexobj(original) else converted.real).astype(original.dtype)
        changed: NDArray[np.bool_] = (back != original) & ~np.isnan(converted)
    return changed


def _lossless_type(names: Sequence[str], arrays: Sequence[NDArray[Any]]) -> np.dtype[Any]:
    """Find a type that loses no digit: the common type of the floats if the integers fit it, or else the widest.

    Integers alone become float64, where their products stay whole.
    """
    floats = [x.dtype for x in arrays if x.dtype.name in FLOAT_TYPES]
    widest = np.dtype(np.complex128 if any(map(np.iscomplexobj, arrays)) else np.float64)
    own = np.dtype(functools.reduce(jnp.promote_types, floats)) if floats else widest
    for dtype in (own if own.kind == widest.kind or widest.kind == "f" else widest, widest):
        with np.errstate(over="ignore"):
            rounded = [name for name, x in zip(names, arrays, strict=True) if _changed(x, x.astype(dtype)).any()]
        if not rounded:
            return dtype
    raise ValueError(f"{rounded[0]} holds more digits than {widest} does. Pass --dtype {widest} to round it.")


def _converted(name: str, values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if np.iscomplexobj(values) and dtype.kind != "c":
        raise ValueError(f"{name} is complex, and {dtype} would drop its imaginary part. Use --dtype complex64.")
    with np.errstate(over="ignore"):
        converted = values.astype(dtype, copy=False)
    if (np.isinf(converted) & ~np.isinf(values)).any():
        raise ValueError(f"{name} holds values too large for {dtype}. Use a wider --dtype.")
    return converted


def _note(name: str, original: NDArray[Any], converted: NDArray[Any]) -> str | None:
    if original.dtype == converted.dtype:
        return None
    changed = _changed(original, converted)
    if not changed.any():
        return f"{name} holds {original.dtype}, which {converted.dtype} keeps exactly."
    zeroed = int((changed & (converted == 0)).sum())
    return (
        f"{name} holds {original.dtype}: {converted.dtype} rounds {int(changed.sum()):,} of its values"
        f"{f', {zeroed:,} of them to zero' if zeroed else ''}. Errors are against the rounded values."
    )
