"""Writes the table from which the CPU engine compiles its instructions. The engine must then be built again."""

import textwrap

import numpy as np

from mixpert._engines.cpu import sources
from mixpert._words import tape
from mixpert._words.lanes import Format

PATH = sources.FOLDER / "routines.h"
_HEAD = """// Written by scripts/write_routines.py from mixpert/_words/routines.py. Edit that, and not this.
#pragma once

#include "tape.h"

namespace mixpert {

template <class Float>
struct Routines;

// clang-format off
"""


def _array(kind: str, name: str, items: list[str]) -> str:
    lines = textwrap.wrap(", ".join(items), 120, initial_indent=" " * 4, subsequent_indent=" " * 4)
    return "\n".join([f"  static constexpr std::array<{kind}, {len(items)}> {name}{{{{", *lines, "  }};\n"])


def _table(name: str, format: Format) -> str:
    steps: list[tuple[int, ...]] = []
    routines: list[tuple[int, ...]] = []
    constants: list[int] = []
    for operands, results, own in tape.compiled_routines(format, constants):
        routines.append((operands, results, len(steps), len(own)))
        steps += own
    arrays = (
        _array(kind, own, ["{" + ",".join(map(str, row)) + "}" for row in rows])
        for kind, own, rows in (("Routine", "kRoutines", routines), ("Step", "kSteps", steps))
    )
    bits = _array("std::uint64_t", "kConstants", [f"{x:#x}" for x in constants])
    return f"template <>\nstruct Routines<{name}> {{\n{''.join(arrays)}{bits}}};\n"


def text() -> str:
    tables = (_table(name, Format.of(np.dtype(dtype))) for name, dtype in (("float", "f4"), ("double", "f8")))
    return _HEAD + "\n".join(tables) + "// clang-format on\n\n}  // namespace mixpert\n"


if __name__ == "__main__":
    PATH.write_text(text())
