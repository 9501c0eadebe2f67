"""`matmul`'s options as command-line arguments."""

import argparse
import dataclasses
import re
from typing import Any, get_args

from ..._engines.schemes import Config, Limbs, Residues
from ..._options import BackendName, BoundName, FallbackName, Options, SchemeName

_CONFIG = re.compile(r"limbs\((\d+)(?:,(\d+))?(?:,products=(\d+))?\)|residues\((\d+)\)")


def config(text: str) -> Config:
    """Parse a configuration from the text that it prints as."""
    match = _CONFIG.fullmatch(text.replace(" ", "").lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 'Limbs(3)', 'Limbs(2, 3, products=5)' or 'Residues(8)'")
    a, b, products, count = match.groups()
    try:
        return Residues(int(count)) if count else Limbs(int(a), b and int(b), products=products and int(products))  # type: ignore[arg-type]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error).rstrip(".")) from None


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def positive_number(text: str) -> int:
    if whole_number(text) == 0:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tol",
        type=float,
        metavar="T",
        help="the error to prove, or 0 to round correctly (default: 16 roundoffs, or 2 for 16-bit floats)",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", choices=get_args(BackendName), help="default: the best on this device")


def add_matmul_options(parser: argparse.ArgumentParser) -> None:
    add_tolerance(parser)
    parser.add_argument("--bound", choices=get_args(BoundName), help="the unit of tol (default: entrywise)")
    parser.add_argument("--scheme", choices=get_args(SchemeName), help="default: the cheaper INT8 scheme")
    parser.add_argument("--config", type=config, help="run this, such as 'Limbs(3, products=6)' or 'Residues(8)'")
    add_backend(parser)
    parser.add_argument("--fallback", choices=get_args(FallbackName), help="what to do if INT8 cannot serve it all")


def matmul_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return those of `matmul`'s options that were given."""
    names = (field.name for field in dataclasses.fields(Options))
    return {name: value for name in names if (value := getattr(args, name, None)) is not None}
