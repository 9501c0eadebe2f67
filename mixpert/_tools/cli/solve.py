"""`mixpert solve`: a linear system or a least-squares problem from two files."""

import argparse
from typing import Any

import numpy as np

from ...apps import linalg
from ...wide._number import MultiWord
from .computing import MOST_WORDS, Computed, add_common_arguments, compute
from .data_rounding import effect_of_rounding
from .sure_digits import Bounded

_MAGNIFIED = 2.0**8  # so that the effect of rounding the data stands clear of the answer's own rounding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, "X")
    parser.add_argument("b", metavar="B", help="a vector, or a matrix with as many rows as A")


def run(args: argparse.Namespace) -> int:
    # The condition number magnifies the rounding of decimal data, so the data get all the words.
    return compute(args, [args.a, args.b], {"x": args.output}, _solution, MOST_WORDS)


def _solution(a: Any, b: Any) -> Computed:
    if a.ndim == 2 and b.shape == (1, len(a)):  # text holds a vector as a row or as a column
        b = b.T
    solver = linalg.solve if a.shape[:1] == a.shape[1:] else linalg.lstsq
    result = solver(a, b)
    sizes = np.abs(result.value.words[0]).max(0) if isinstance(a, MultiWord) else 0

    def deviation(*disturbed: Any) -> Any:
        return np.abs((solver(*disturbed).value - result.value).words[0]).max(0) / np.where(sizes > 0, sizes, 1)

    error = float(np.asarray(result.forward_error)) + float(
        np.max(effect_of_rounding(deviation, [a, b], _MAGNIFIED), initial=0)
    )
    return Computed(
        result,
        {"x": Bounded.of(result.value, error, sizes)},
        error,
        "an estimate over the largest entry of each column",
    )
