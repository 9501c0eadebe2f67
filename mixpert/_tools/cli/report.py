"""`mixpert report`: the map of bounds, a report on two matrices, or a long search for a violation."""

import argparse
import contextlib
import itertools
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hypothesis.configuration import set_hypothesis_home_dir

from ..._folders import cache_folder
from ..._support.progress import Progress, shown_progress
from ..._support.tables import grid, line_width
from ...accuracy import Beyond, BoundMap, Diagnosis, attack_mixpert, beyond, bound_map, diagnose, tables
from ...accuracy.beyond import standard_pairs
from ...accuracy.campaign import TYPES
from ...accuracy.grades import shape_for
from ...accuracy.tables import Section
from ...accuracy.verdict import Found, verdict
from . import FAILED
from .operands import add_operand_arguments, read_operands
from .options import add_tolerance, config, positive_number, whole_number
from .output import json_fields, output_file, print_json
from .terminal import printable


class _Part(NamedTuple):
    found: Found
    sections: list[Section]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_operand_arguments(parser, several_types=True)
    add_tolerance(parser)
    parser.add_argument(
        "-k", "--inner", type=positive_number, action="append", metavar="K", help="for the map (default: 1024)"
    )
    parser.add_argument("--config", type=config, action="append", help="report on this, such as 'Limbs(3, 2)'")
    parser.add_argument("--search", type=positive_number, metavar="N", help="attack the bounds with N examples")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write one self-contained page, with plots")
    parser.add_argument("--seed", type=whole_number, default=0, help="the same seed repeats a run (default: 0)")
    parser.epilog = (
        "--tol 0 reports on correct rounding and double words. --dtype, --inner and --config may be repeated. "
        "The exit status is 1 if a bound was violated."
    )


def run(args: argparse.Namespace) -> int:
    set_hypothesis_home_dir(cache_folder() / "hypothesis")  # not the working directory
    make = _diagnosis if args.a is not None else _campaign if args.search is not None else _maps
    inputs = [spec for spec in (args.a, args.b) if spec is not None]
    with contextlib.nullcontext() if args.html is None else output_file(args.html, inputs) as file:
        with shown_progress() as progress:
            record, parts = make(args, progress)
        if file is not None:
            file.write(_page(parts).encode())
    if args.json:
        print_json(record)
    else:
        _print([*_opening(parts), *(section for part in parts for section in part.sections)])
    return FAILED if any(part.found.violated for part in parts) else 0


def _refuse(args: argparse.Namespace, names: Sequence[str], reason: str) -> None:
    for name in names:
        if getattr(args, name) is not None:
            raise ValueError(f"--{name} does not apply {reason}. Leave it out.")


def _maps(args: argparse.Namespace, progress: Progress) -> tuple[Any, list[_Part]]:
    inners = args.inner or [1024]
    for inner in inners:
        shape_for(inner)  # refuses a size before any work is done
    if args.tol == 0:
        _refuse(args, ("config",), "to --tol 0")
        each = itertools.product(args.dtypes or ["float32"], inners)
        reports = [beyond(standard_pairs(*x, args.seed), seed=args.seed, progress=progress) for x in each]
        parts = [_Part(x, tables.beyond_sections(x)) for x in reports]
        return {"reports": reports, "violated": any(x.violated for x in reports)}, parts
    maps = [
        bound_map(dtype, inner, tol=args.tol, configs=args.config, seed=args.seed, progress=progress)
        for dtype, inner in itertools.product(args.dtypes or ["float32"], inners)
    ]
    record = {"maps": maps, "violated": any(found.violated for found in maps)}
    return record, [_Part(found, tables.map_sections(found)) for found in maps]


def _campaign(args: argparse.Namespace, progress: Progress) -> tuple[Any, list[_Part]]:
    only_exact = args.tol == 0
    _refuse(args, ("inner", "config", *["tol"] * (not only_exact)), "to --search, which has its own pool")
    found = attack_mixpert(args.search, args.dtypes or TYPES, seed=args.seed, progress=progress, only_exact=only_exact)
    return found, [_Part(found, tables.campaign_sections(found))]


def _diagnosis(args: argparse.Namespace, progress: Progress) -> tuple[Any, list[_Part]]:
    _refuse(args, ("inner", "search"), "to a report on files")
    args.dtype, *others = args.dtypes or [None]
    if others:
        raise ValueError("A report on files takes one --dtype.")
    operands = read_operands(args)
    names, notes = ([*map(printable, x)] for x in (operands.names, operands.notes))
    found: Beyond | Diagnosis
    if args.tol == 0:
        _refuse(args, ("config",), "to --tol 0")
        found = beyond({" @ ".join(names): (operands.a, operands.b)}, seed=args.seed, progress=progress)
        sections = [*(Section("Note", note) for note in notes), *tables.beyond_sections(found)]
    else:
        found = diagnose(operands.a, operands.b, args.tol, configs=args.config, seed=args.seed, progress=progress)
        sections = tables.diagnosis_sections(found, names, notes)
    return {"operands": operands.names, "notes": operands.notes, **json_fields(found)}, [_Part(found, sections)]


def _opening(parts: Sequence[_Part]) -> list[Section]:
    return [verdict([part.found for part in parts]), tables.GLOSSARY]


def _print(sections: Sequence[Section]) -> None:
    for section in sections:
        print(section.title, textwrap.fill(section.text, line_width(), break_on_hyphens=False), sep="\n")
        if section.rows:
            figures = range(1, len(section.header))
            print(f"\n{grid(section.header, section.rows, figures, line_width())}")
        if section.code:
            print(f"\n{section.code}")
        print()


def _page(parts: Sequence[_Part]) -> str:
    from ...accuracy import page, plots  # matplotlib is slow to import

    contents: list[Section | plots.Plot] = [*_opening(parts)]
    for found, sections in parts:
        contents += sections
        if isinstance(found, BoundMap | Diagnosis):
            contents += plots.map_plots(found) if isinstance(found, BoundMap) else plots.diagnosis_plots(found)
    return page.page(contents)
