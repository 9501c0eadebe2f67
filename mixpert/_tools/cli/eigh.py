"""`mixpert eigh`: the eigenvalues and eigenvectors of a file's Hermitian matrix, or of a pair of them."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from ...apps import linalg
from ...wide._number import MultiWord
from .computing import Computed, add_common_arguments, compute
from .data_rounding import reading_error
from .spectra import spectral_answer

_ASYMMETRIC = "the matrix is slightly asymmetric, which limits the digits. For more, make its two triangles agree."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, "the ascending eigenvalues")
    parser.add_argument("b", metavar="B", nargs="?", help="a positive definite matrix, to solve A v = w B v")
    parser.add_argument("--vectors", type=Path, metavar="FILE", help="save the eigenvectors, one in each column")


def run(args: argparse.Namespace) -> int:
    specs = [args.a] if args.b is None else [args.a, args.b]
    return compute(args, specs, {"values": args.output, "vectors": args.vectors}, _eigenpairs)


def _eigenpairs(*matrices: Any) -> Computed:
    result = linalg.eigh(*matrices)
    values, vectors = result.value
    of_pair = _of_pair(values, vectors, *matrices) if matrices[1:] and isinstance(values, MultiWord) else ()
    answer = spectral_answer(matrices[0], result, values, {"vectors": (vectors, 0)}, *of_pair)
    is_asymmetric = not result.converged and answer.error < 1 and any((x != x.conj().T).any() for x in matrices)
    return answer._replace(stall=_ASYMMETRIC, is_final=True) if is_asymmetric else answer


def _of_pair(values: MultiWord, vectors: MultiWord, a: MultiWord, b: MultiWord) -> tuple[float, Any]:
    """Return the effect of rounding `a` and `b` in the basis of their eigenvectors, and that basis's row norms."""
    sizes, largest = np.abs(vectors.words[0]), np.abs(values.words[0]).max()
    of_a, of_b = (np.linalg.norm(sizes.T @ reading_error(x) @ sizes / unit) for x, unit in ((a, largest or 1), (b, 1)))
    return float(of_a + of_b), np.linalg.norm(sizes, axis=1, keepdims=True)
