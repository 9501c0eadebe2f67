"""The line of the user's code to which a step belongs."""

import functools
import linecache
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._folders import FOLDERS
from ..._jaxpr import jaxprs
from ..._jaxpr.sources import JAX_FOLDER, LIBRARY_FOLDERS, OWN_FOLDERS, TRACER

_MODELS = f"{FOLDERS['apps'] / 'nn'}{os.sep}"
_USERS, _LIBRARY, _HIDDEN = range(3)


class SourceLine(NamedTuple):
    file: str
    number: int

    @property
    def source(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}"

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.number).strip()


def _package_of(f: Callable[..., Any]) -> tuple[str, ...]:
    """The folders of the package that defines `f`. They hold the user's own code, even if installed like a library."""
    while isinstance(f, functools.partial):
        f = f.func
    package = sys.modules.get(str(getattr(f, "__module__", "")).partition(".")[0])
    return tuple(f"{folder}{os.sep}" for folder in getattr(package, "__path__", ()))


class LineFinder:
    """Finds an equation's source line: the user's innermost, else a library's. `caller` is the last resort."""

    def __init__(self, f: Callable[..., Any], caller: SourceLine) -> None:
        self.caller, self._package = caller, _package_of(f)
        self._rank = functools.cache(self._rank_of)

    def _rank_of(self, file: str) -> int:
        if file.startswith(_MODELS):
            return _LIBRARY
        if file.startswith((JAX_FOLDER, *OWN_FOLDERS, "<frozen")) or os.path.basename(file) == "contextlib.py":
            return _HIDDEN
        return _LIBRARY if file.startswith(LIBRARY_FOLDERS) and not file.startswith(self._package) else _USERS

    def line_of(self, eqn: jaxprs.Equation, outer: SourceLine | None) -> SourceLine | None:
        """The line to show for `eqn`, or None if all are hidden. `outer` is that of the call or loop which holds it."""
        lines = [SourceLine(x.file_name, x.line_num) for x in jaxprs.frames_of(eqn)]
        ends = [index for index, line in enumerate(lines) if line.file == TRACER]
        lines = lines[: ends[0]] if ends else lines
        if not ends or (outer and outer not in lines):  # JAX has kept the trace of an earlier call
            lines = lines[: len(list(jaxprs.codes_of(eqn)))]
        shown = [line for line in (*lines, outer) if line and self._rank(line.file) != _HIDDEN]
        return min(shown, key=lambda line: self._rank(line.file), default=None)
