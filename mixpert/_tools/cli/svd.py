"""`mixpert svd`: the singular values and vectors of a file's matrix."""

import argparse
from pathlib import Path
from typing import Any

from ...apps import linalg
from .computing import Computed, add_common_arguments, compute
from .spectra import spectral_answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_common_arguments(parser, "the descending singular values")
    parser.add_argument("--u", type=Path, metavar="FILE", help="save U, where A = U diag(values) VH")
    parser.add_argument("--vh", type=Path, metavar="FILE", help="save VH")


def run(args: argparse.Namespace) -> int:
    def find(a: Any) -> Computed:
        result = linalg.svd(a)
        u, values, vh = result.value
        return spectral_answer(a, result, values, {"u": (u, 0), "vh": (vh, 1)})

    return compute(args, [args.a], {"values": args.output, "u": args.u, "vh": args.vh}, find)
