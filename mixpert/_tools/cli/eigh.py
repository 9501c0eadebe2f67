"""`mixpert eigh`: the eigenvalues and eigenvectors of a file's matrix."""

import argparse
from pathlib import Path
from typing import Any

from ...apps import linalg
from .computing import Answer, add_common_arguments, compute
from .spectra import spectral_answer

_SKEWED = "the matrix is slightly asymmetric, which limits the digits. For more, make its two triangles agree."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, "the ascending eigenvalues")
    parser.add_argument("--vectors", type=Path, metavar="FILE", help="save the eigenvectors, one in each column")


def run(args: argparse.Namespace) -> int:
    paths = {"values": args.output, "vectors": args.vectors}

    def find(a: Any) -> Answer:
        result = linalg.eigh(a)
        values, vectors = result.value
        answer = spectral_answer(a, result, values, {"vectors": (vectors, 0)})
        is_skewed = not result.converged and answer.error < 1 and (a != a.conj().T).any()
        return answer._replace(stall=_SKEWED) if is_skewed else answer

    return compute(args, [args.a], paths, find)
