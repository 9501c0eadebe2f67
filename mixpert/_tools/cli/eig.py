"""`mixpert eig`: the eigenvalues and eigenvectors of a file's square matrix."""

import argparse
import functools
from pathlib import Path
from typing import Any

import numpy as np

from ...apps import linalg
from .computing import Computed, add_common_arguments, compute
from .data_rounding import effect_of_rounding
from .spectra import spectral_answer

_DEFECTIVE = "the matrix is defective, or very near one that is, which limits the digits. Its vectors are no basis."
_ONE_WORD = 2.0**-50  # the least error that is assumed of vectors that did not converge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, "the eigenvalues, by ascending real part,")
    parser.add_argument("--vectors", type=Path, metavar="FILE", help="save the eigenvectors, one in each column")


def run(args: argparse.Namespace) -> int:
    find = functools.partial(_eigenpairs, wants_vectors=args.vectors is not None)
    return compute(args, [args.a], {"values": args.output, "vectors": args.vectors}, find)


def _eigenpairs(a: Any, wants_vectors: bool) -> Computed:
    result = linalg.eig(a)
    values, vectors = result.value

    def deviation(disturbed: Any) -> Any:
        """Return how far the values move, relative to the largest, and then each vector, but for its phase."""
        others, other_vectors = linalg.eig(disturbed).value
        distances = np.abs((others - values[:, None]).words[0]) / (np.abs(values.words[0]).max() or 1)
        nearest = other_vectors[:, distances.argmin(1)]
        across = nearest - vectors * (vectors.conj() * nearest).sum(0)
        return [max(distances.min(axis).max() for axis in (0, 1)), *np.linalg.norm(across.words[0], axis=0)]

    # Rows of unlike size can magnify the rounding of a vector far more than the values' bound tells.
    of_data, *observed = np.broadcast_to(effect_of_rounding(deviation, [a], of_all=wants_vectors), len(a) + 1)
    shown = [x if (x.imag != 0).any() else x.real for x in (values, vectors)]
    answer = spectral_answer(
        a,
        result,
        shown[0],
        {"vectors": (shown[1], 0)},
        float(of_data),
        observed=np.maximum(observed, _ONE_WORD * (not result.converged)),
    )
    return answer._replace(stall=_DEFECTIVE) if not result.converged and answer.error < 1 else answer
