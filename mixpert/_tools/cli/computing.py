"""What `solve`, `eigh` and `svd` share: reading to the asked digits, progress, and handing the answer out."""

import argparse
import contextlib
import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from ... import wide
from ..._support.progress import shown_progress
from ...apps.linalg import Result
from ...wide._number import MultiWord
from . import FAILED
from .operands import add_reading_arguments, read_inputs
from .options import positive_number
from .output import output_file, print_json
from .terminal import complain, print_fields
from .writing import check_format, rows_of_text, write_array

MOST_WORDS = 4
_DIGITS_IN_A_WORD = 16
_SPARE_DIGITS = 2  # which cover an error of 16 roundoffs


class Answer(NamedTuple):
    result: Result
    arrays: Mapping[str, Any]  # under the names of their options, the main one first
    error: float
    meaning: str  # of the error


def _digit_count(text: str) -> int:
    if positive_number(text) > MOST_WORDS * _DIGITS_IN_A_WORD:
        raise argparse.ArgumentTypeError("the most is 64. For more, use a library such as python-flint")
    return int(text)


def add_common_arguments(parser: argparse.ArgumentParser, main_answer: str) -> None:
    parser.add_argument("a", metavar="A", help="FILE or FILE:NAME, in any format that `mixpert matmul` reads")
    parser.add_argument(
        "--digits",
        type=_digit_count,
        metavar="N",
        help="work to N digits, up to 64, and read text from its decimal digits (default: the file's own floats)",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=f"save {main_answer} in .csv, .tsv, .txt, .mtx or .npy, or else print",
    )
    add_reading_arguments(parser)


def spectral_error(a: Any, result: Result, values: Any) -> float:
    """The bound has room for the rounding of decimal text, but not for its words' underflow."""
    largest = float(np.abs(values.words[0]).max()) if isinstance(values, MultiWord) else 0
    return float(result.error) + (largest and max(a.shape) * math.ulp(0) / largest)


def words_for(digits: int) -> int:
    return min(max(math.ceil((digits + _SPARE_DIGITS) / _DIGITS_IN_A_WORD), 2), MOST_WORDS)


def compute(
    args: argparse.Namespace,
    specs: Sequence[str],
    paths: Mapping[str, Path | None],
    find: Callable[..., Answer],
    words: int | None = None,
) -> int:
    """`paths` says where each of the answer's arrays goes. The first is printed if it has none."""
    named = {name: path for name, path in paths.items() if path is not None}
    for path in named.values():
        check_format(path, args.digits)
    if len({path.resolve() for path in named.values()}) < len(named):
        raise ValueError("Two parts of the answer would go to one file. Give each its own name.")
    with contextlib.suppress(_Unfinished), contextlib.ExitStack() as stack:
        files = {name: stack.enter_context(output_file(path, specs)) for name, path in named.items()}
        stack.enter_context(jax.enable_x64(True))
        with shown_progress() as progress:
            progress("Reading", 0)
            operands, notes = read_inputs(specs, args, keeps_digits=args.digits is not None)
            if args.digits is not None:
                operands = [_widened(*x, words or words_for(args.digits)) for x in zip(specs, operands, strict=True)]
            progress("Compiling and computing", 0.2)
            answer = _found(find, specs, operands)
            for name, path in named.items():
                progress("Writing", 0.9)
                write_array(files[name], path, answer.arrays[name], args.digits)
        stack.close()
        _report(args, answer, named, notes)
        return 0
    complain("The answer did not reach its precision, so nothing was written. Rescale the data, or raise --digits.")
    return FAILED


class _Unfinished(Exception):
    """It leaves every output file as it was."""


def _widened(spec: str, given: Any, words: int) -> Any:
    try:
        return wide.asarray(given, words=words)
    except OverflowError as error:
        raise ValueError(f"{spec}: {error}") from None


def _found(find: Callable[..., Answer], specs: Sequence[str], operands: Sequence[Any]) -> Answer:
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a stall is reported here
            answer = find(*operands)
    except ValueError as error:
        cause, has_remedy, _ = str(error).partition(" If its entries are exact")
        remedy = " If its entries are exact or have more digits, pass --digits 64." * bool(has_remedy)
        raise ValueError(f"{' and '.join(specs)}: {cause.removesuffix(' Use jax.vmap for a stack.')}{remedy}") from None
    if not answer.result.converged:
        raise _Unfinished
    return answer


def _report(args: argparse.Namespace, answer: Answer, saved: Mapping[str, Path], notes: Sequence[str]) -> None:
    name, main = next(iter(answer.arrays.items()))
    if args.digits is not None and answer.error > 10.0 ** (1 - args.digits):
        complain(f"warning: only about {max(-math.log10(answer.error), 0):.0f} of the {args.digits} digits are sure.")
    error = answer.error + (0 if args.digits is None else 5 * 10.0**-args.digits)  # for the last digit's rounding
    if args.json:
        shown = np.array(list(rows_of_text(main, args.digits))).reshape(main.shape) if args.digits else main
        fields = {"digits": args.digits, "error": error, "saved": saved, "notes": notes}
        print_json(fields | ({} if name in saved else {name: shown}))
        return
    if name not in saved:
        sys.stdout.writelines(f"{' '.join(row)}\n" for row in rows_of_text(main, args.digits))
    fields = {"error": f"{error:.2g}, {answer.meaning}"} | {key: f"saved in {x}" for key, x in saved.items()}
    print_fields(fields | ({"notes": " ".join(notes)} if notes else {}), sys.stdout if name in saved else sys.stderr)
