"""The line of the user's code that made an equation."""

import os
import sysconfig
from typing import Any

import jax

from .._folders import FOLDERS, PACKAGE
from .jaxprs import Equation, frames_of

JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
OWN_FOLDERS = tuple(f"{folder}{os.sep}" for folder in (PACKAGE, *FOLDERS.values()))
LIBRARY_FOLDERS = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})
TRACER = os.path.join(os.path.dirname(__file__), "program.py")


def source_lines(eqn: Equation) -> list[str]:
    """List the source lines that made an equation: the user's, innermost first, then libraries', but not JAX's."""
    outside: list[Any] = []
    for frame in frames_of(eqn):
        if frame.file_name == TRACER and outside:
            break  # the rest called the traced function
        if not frame.file_name.startswith((JAX_FOLDER, *OWN_FOLDERS, "<frozen")):
            outside.append(frame)
    outside.sort(key=lambda frame: frame.file_name.startswith(LIBRARY_FOLDERS))
    return [f"{os.path.basename(frame.file_name)}:{frame.line_num}" for frame in outside]


def source_line(eqn: Equation) -> str:
    return next(iter(source_lines(eqn)), "")
