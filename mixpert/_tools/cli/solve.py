"""`mixpert solve`: a linear system or a least-squares problem from two files."""

import argparse
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...apps import linalg
from ...wide._number import MultiWord
from .computing import MOST_WORDS, Answer, add_common_arguments, compute
from .sure_digits import Bounded

_MAGNIFIED = 2.0**8  # so that the effect of rounding the data stands clear of the answer's own rounding
_TRIALS, _MARGIN = 3, 4  # a random disturbance can happen to cancel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, "X")
    parser.add_argument("b", metavar="B", help="a vector, or a matrix with as many rows as A")


def run(args: argparse.Namespace) -> int:
    # The condition number magnifies the rounding of decimal data, so that gets all the words.
    return compute(args, [args.a, args.b], {"x": args.output}, _solution, MOST_WORDS)


def _solution(a: Any, b: Any) -> Answer:
    if a.ndim == 2 and b.shape == (1, len(a)):  # text holds a vector as a row or as a column
        b = b.T
    solver = linalg.solve if a.shape[:1] == a.shape[1:] else linalg.lstsq
    result = solver(a, b)
    error = float(np.asarray(result.forward_error))
    if isinstance(a, MultiWord) and any(_reading_error(x).any() for x in (a, b)):
        rng = np.random.default_rng(0)
        moved = (solver(_disturbed(a, rng), _disturbed(b, rng)).value - result.value for _ in range(_TRIALS))
        change, size = np.abs([x.words[0] for x in moved]).max((0, 1)), np.abs(result.value.words[0]).max(0)
        error += _MARGIN * float((change / np.where(size > 0, size, 1)).max(initial=0)) / _MAGNIFIED
    sizes = np.abs(result.value.words[0]).max(0) if isinstance(a, MultiWord) else 0
    return Answer(
        result,
        {"x": Bounded.of(result.value, error, sizes)},
        error,
        "an estimate over the largest entry of each column",
    )


def _reading_error(x: MultiWord) -> NDArray[Any]:
    """Of each value. One that needs no last word was read exactly, unless that word underflowed."""
    first, *_, last = map(np.asarray, x.words)
    return np.asarray(abs(last) * 2.0**-52 + math.ulp(0) * ((first != 0) & (abs(first) < 2.0**-860)))


def _disturbed(x: MultiWord, rng: np.random.Generator) -> MultiWord:
    """As by a magnified rounding."""
    *others, last = x.words
    return MultiWord(*others, np.asarray(last) + _MAGNIFIED * _reading_error(x) * rng.uniform(-1, 1, x.shape))
