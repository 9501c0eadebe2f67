"""`mixpert eig`: the eigenvalues and eigenvectors of a file's square matrix."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from ...apps import linalg
from .computing import Answer, add_common_arguments, compute
from .data_rounding import effect_of_rounding
from .spectra import spectral_answer

_DEFECTIVE = "the matrix is defective, or very near one that is, which limits the digits. Its vectors are no basis."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, "the eigenvalues, by ascending real part,")
    parser.add_argument("--vectors", type=Path, metavar="FILE", help="save the eigenvectors, one in each column")


def run(args: argparse.Namespace) -> int:
    return compute(args, [args.a], {"values": args.output, "vectors": args.vectors}, _eigenpairs)


def _eigenpairs(a: Any) -> Answer:
    result = linalg.eig(a)
    values, vectors = result.value

    def change(moved: Any) -> float:
        distances = np.abs((linalg.eig(moved).value[0] - values[:, None]).words[0])
        return float(max(distances.min(axis).max() for axis in (0, 1)) / (np.abs(values.words[0]).max() or 1))

    of_data = effect_of_rounding(change, [a])
    shown = [x if (x.imag != 0).any() else x.real for x in (values, vectors)]
    answer = spectral_answer(a, result, shown[0], {"vectors": (shown[1], 0)}, of_data)
    return answer._replace(stall=_DEFECTIVE) if not result.converged and answer.error < 1 else answer
