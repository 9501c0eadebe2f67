"""`mixpert app`: a workload beside the same algorithm on native products, and beside the usual library routine."""

import argparse
import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from ...apps import workloads
from ...apps.workloads import WORKLOADS, Measurement, Timed
from . import FAILED, text
from .operands import add_reading_arguments, read_inputs
from .options import add_backend, positive_number, whole_number
from .output import json_fields, output_file, print_json
from .terminal import complain, print_fields, printable
from .writing import check_format, write_array

_SETTINGS = ("tol", "k", "model", "tune")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    usages = "; ".join(f"{name} {workload.inputs}" for name, workload in WORKLOADS.items())
    parser.add_argument("name", choices=[*WORKLOADS, "all"], metavar="NAME", help=f"{usages}; or all, for one table")
    parser.add_argument("files", nargs="*", metavar="FILE", help="arrays as for matmul, or for bert a sentence a line")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="save the answer as matmul does; a .npz also gets the distances of knn or the centres of kmeans",
    )
    parser.add_argument("--size", type=positive_number, help="with no files, the scale of the made-up input")
    parser.add_argument("--seed", type=whole_number, default=0, help="for that input")
    parser.add_argument("--tol", type=float, metavar="T", help="the error to reach, for the solvers and the networks")
    parser.add_argument("-k", type=positive_number, help="the neighbours of knn, or the clusters of kmeans")
    parser.add_argument("--model", metavar="NAME_OR_FOLDER", help="for bert (default: all-MiniLM-L6-v2)")
    parser.add_argument("--tune", action="store_true", default=None, help="let tune choose bert's settings; minutes")
    parser.add_argument("--scheme", choices=("limbs", "residues"), help="default: the cheaper one")
    add_backend(parser)
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    settings = {name: value for name in _SETTINGS if (value := getattr(args, name)) is not None}
    common = {"size": args.size, "seed": args.seed, "scheme": args.scheme, "backend": args.backend}
    if args.size is not None and 8 * args.size**2 > args.memory_limit:
        raise ValueError(f"--size {args.size} is over the memory limit. Raise --memory-limit if it fits.")
    if args.output is not None:
        _check_can_save(args.name, args.output)
    with warnings.catch_warnings():
        warnings.showwarning = _show_once(set())
        return _run_all(args, common, settings) if args.name == "all" else _run_one(args, common | settings)


def _show_once(shown: set[str]) -> Callable[..., None]:
    """Make a `showwarning` that prints each message once, since a workload runs several times."""

    def show(message: object, *_: object) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            complain(f"warning: {message}")

    return show


def _check_can_save(name: str, output: Path) -> None:
    if name == "all" or not WORKLOADS[name].has_answer:
        savers = ", ".join(key for key, workload in WORKLOADS.items() if workload.has_answer)
        raise ValueError(f"{name} has no answer to save. Leave out -o, or run one of {savers}.")
    if output.suffix != ".npz":
        check_format(output)


class _NotConverged(Exception):
    """Raised to leave the block that writes the answer, so that an old file stays."""


def _run_one(args: argparse.Namespace, options: dict[str, Any]) -> int:
    sources = [*args.files, *(map(str, Path(args.model).rglob("*")) if args.model else ())]
    saved: dict[str, Any] = {}
    try:
        with contextlib.nullcontext() if args.output is None else output_file(args.output, sources) as file:
            inputs, notes = (
                ([*map(_sentences, args.files)], ()) if args.name == "bert" else read_inputs(args.files, args)
            )
            measurement, answer = workloads.run_with_answer(args.name, inputs, **options)
            if file is not None:
                if measurement.converged is False:
                    raise _NotConverged
                saved = _save(file, args.output, answer)
    except _NotConverged:
        remedy = "another --seed or -k" if args.name == "kmeans" else "a larger --tol, or input in float64"
        complain(f"{args.name} did not converge, so {args.output} was not written. Try {remedy}.")
    if args.json:
        print_json({**json_fields(measurement), "output": args.output if saved else None, "notes": notes})
    else:
        arrays = "; ".join(f"{name}, {x.dtype} {' x '.join(map(str, x.shape))}" for name, x in saved.items())
        more = {"notes": " ".join(notes), "saved": f"{args.output}: {arrays}" if saved else ""}
        print_fields(_fields(measurement) | {name: x for name, x in more.items() if x})
    return FAILED if args.output is not None and not saved else 0


def _save(file: BinaryIO, path: Path, answer: dict[str, Any]) -> dict[str, Any]:
    """Write all the answer's arrays to a .npz file, or its first to any other. Return those that were saved."""
    if path.suffix == ".npz":
        np.savez(file, **answer)
        return answer
    name, array = next(iter(answer.items()))
    write_array(file, path, array)
    return {name: array}


def _run_all(args: argparse.Namespace, common: dict[str, Any], settings: dict[str, Any]) -> int:
    if args.files:
        raise ValueError("all runs on made-up input. Name one workload to run it on your files.")
    skipped: dict[str, str] = {}
    measurements = list(_each(common, settings, skipped))
    mean = workloads.geometric_mean(measurements)
    if args.json:
        print_json({"workloads": measurements, "skipped": skipped, "geometric_mean": mean})
    else:
        _print_table(measurements, mean)
    return 0


def _sentences(name: str) -> list[str]:
    try:
        with text.opened_as_text(Path(name), errors="strict") as file:
            lines = file.read().removeprefix(text.BYTE_ORDER_MARK).splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text. Save it as that, with one sentence on each line.") from None
    if not (sentences := [line for line in lines if line.strip()]):
        raise ValueError(f"{name} holds no sentence.")
    return sentences


def _each(common: dict[str, Any], settings: dict[str, Any], skipped: dict[str, str]) -> Iterator[Measurement]:
    for name, workload in WORKLOADS.items():
        print(f"Running {name}", file=sys.stderr)
        try:
            yield workloads.run(name, **common, **{key: x for key, x in settings.items() if key in workload.settings})
        except (ModuleNotFoundError, OSError) as error:
            skipped[name] = str(error)
            print(f"Skipped {name}: {printable(error)}", file=sys.stderr)


def _cell(run: Timed | None, error_name: str = "error") -> str:
    return f"{run.seconds * 1e3:,.1f} ms, {error_name} {run.error:.3g}" if run else "not available"


def _fields(x: Measurement) -> dict[str, object]:
    def figures(run: Timed | None) -> str:
        return "time " * (run is not None) + _cell(run, x.error_name)

    library_ratio = f", {x.library_speedup:.2f} times the library" if x.library_speedup else ""
    return {
        "workload": f"{x.name}, {x.input}, on {x.device}",
        "picked": x.picked,
        **({} if x.converged is None else {"converged": "yes" if x.converged else "NO"}),
        "mixpert": f"{figures(x.mixpert)}, first call {x.mixpert.first_seconds:.1f} s",
        "native products": figures(x.native),
        x.library_name: figures(x.library),
        "speed": f"{x.speedup:.2f} times native{library_ratio}",
    }


def _print_table(measurements: list[Measurement], mean: float) -> None:
    """Print the measurements as a Markdown table."""
    print("| Workload | Picked | Error is | mixpert | Native products | Library | Speed over native | Over library |")
    print("|---" * 8 + "|")
    for x in measurements:
        cells = (f"`{x.name}`, {x.input}", x.picked, x.error_name, _cell(x.mixpert), _cell(x.native))
        ratios = (f"{x.speedup:.2f}", f"{x.library_speedup:.2f}" if x.library_speedup else "")
        print(printable(f"| {' | '.join((*cells, f'{x.library_name}: {_cell(x.library)}', *ratios))} |"))
    print(f"\nThe geometric mean of the speed over native products is {mean:.2f}, on {measurements[0].device}.")
