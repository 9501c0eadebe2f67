"""What the solvers' commands share: reading to the asked digits, progress, and handing the answer out."""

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
from . import FAILED
from .operands import add_reading_arguments, read_inputs
from .options import positive_number
from .output import output_file, print_json
from .sure_digits import Bounded
from .terminal import complain, print_fields
from .writing import check_format, rows_of_text, write_array

MOST_WORDS = 4
_DIGITS_IN_A_WORD = 16
_SPARE_DIGITS = 2  # enough to cover an error of 16 roundoffs


class Computed(NamedTuple):
    result: Result
    arrays: Mapping[str, Bounded]  # under the names of their options, the main one first
    error: float
    meaning: str  # what the error measures, as it is shown to the user
    stall: str = ""  # why the answer fell short of its precision, if it is worth writing all the same
    is_final: bool = False  # more words would not help
    cautions: Mapping[str, str] = {}  # a warning for each array that needs one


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


def words_for(digits: int) -> int:
    return min(max(math.ceil((digits + _SPARE_DIGITS) / _DIGITS_IN_A_WORD), 2), MOST_WORDS)


def compute(
    args: argparse.Namespace,
    specs: Sequence[str],
    paths: Mapping[str, Path | None],
    find: Callable[..., Computed],
    words: int | None = None,
) -> int:
    """Read the operands, `find` the answer, write and report it, and return the exit status.

    `paths` says where each of the answer's arrays goes. The first is printed if it has none.
    """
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
            progress("Compiling and computing", 0.2)
            if args.digits is None:
                answer = _found(find, specs, operands)
            else:
                wanted = [next(iter(paths)), *named]
                answer = _to_digits(find, specs, operands, args.digits, words or words_for(args.digits), wanted)
            for name, path in named.items():
                progress("Writing", 0.9)
                write_array(files[name], path, _shown(answer.arrays[name], args.digits), args.digits)
        stack.close()
        _report(args, answer, named, notes)
        return 0
    complain("The answer did not reach its precision, so nothing was written. Rescale the data, or raise --digits.")
    return FAILED


class _Unfinished(Exception):
    """Raised when the answer did not reach its precision. It leaves every output file as it was."""


def _to_digits(
    find: Callable[..., Computed],
    specs: Sequence[str],
    operands: Sequence[Any],
    digits: int,
    words: int,
    wanted: Sequence[str],
) -> Computed:
    """Find the answer, adding words while the `wanted` arrays lack digits and more words still give an answer."""

    def in_words(count: int) -> Computed:
        return _found(find, specs, [_as_wide(*x, count) for x in zip(specs, operands, strict=True)])

    try:
        answer = in_words(words)
    except _Unfinished:
        if words == MOST_WORDS:
            raise
        answer = in_words(words := MOST_WORDS)
    while words < MOST_WORDS and (sure := min(answer.arrays[name].fewest_digits() for name in wanted)) < digits:
        if answer.is_final:
            break
        words = min(words + math.ceil((digits - sure) / _DIGITS_IN_A_WORD), MOST_WORDS) if sure else MOST_WORDS
        try:
            answer = in_words(words)
        except (ValueError, _Unfinished):  # such as for an asymmetry that fewer words take for rounding
            break
    return answer


def _shown(x: Bounded, digits: int | None) -> Any:
    return x.values if digits is None else x


def _as_wide(spec: str, given: Any, words: int) -> Any:
    try:
        return wide.asarray(given, words=words)
    except OverflowError as error:
        raise ValueError(f"{spec}: {error}") from None


def _found(find: Callable[..., Computed], specs: Sequence[str], operands: Sequence[Any]) -> Computed:
    """Call `find`, with its errors reworded for the command. Raise `_Unfinished` if the answer is not worth writing."""
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a stall is reported here
            answer = find(*operands)
    except ValueError as error:
        cause, has_remedy, _ = str(error).partition(" If its entries are exact")
        remedy = " If its entries are exact or have more digits, pass --digits 64." * bool(has_remedy)
        raise ValueError(f"{' and '.join(specs)}: {cause.removesuffix(' Use jax.vmap for a stack.')}{remedy}") from None
    if not (answer.result.converged or answer.stall):
        raise _Unfinished
    return answer


def _shortfall(name: str, fewest: float, digits: int) -> str:
    least = (
        f"as few as {fewest:.0f}"
        if fewest
        else "some with none, which are written as a zero at the place of their error"
    )
    return f"only the sure digits of {name} are written. Some entries have under {digits}, and {least}."


def _report(args: argparse.Namespace, answer: Computed, saved: Mapping[str, Path], notes: Sequence[str]) -> None:
    name, bounded = next(iter(answer.arrays.items()))
    main, error = _shown(bounded, args.digits), answer.error
    for warning in filter(None, [answer.stall, *map(answer.cautions.get, saved)]):
        complain(f"warning: {warning}")
    if args.digits is not None:
        sure = {key: answer.arrays[key].fewest_digits() for key in dict.fromkeys([name, *saved])}
        for key in (key for key in sure if sure[key] < args.digits):
            complain(f"warning: {_shortfall(key, sure[key], args.digits)}")
        error += max(5 * 10.0**-args.digits, 10 * error * (sure[name] < args.digits))  # for the last digit's rounding
    if args.json:
        shown = np.array(list(rows_of_text(main, args.digits))).reshape(bounded.values.shape) if args.digits else main
        fields = {"digits": args.digits, "error": error, "saved": saved, "notes": notes}
        print_json(fields | ({} if name in saved else {name: shown}))
        return
    if name not in saved:
        sys.stdout.writelines(f"{' '.join(row)}\n" for row in rows_of_text(main, args.digits))
    fields = {"error": f"{error:.2g}, {answer.meaning}"} | {key: f"saved in {x}" for key, x in saved.items()}
    print_fields(fields | ({"notes": " ".join(notes)} if notes else {}), sys.stdout if name in saved else sys.stderr)
