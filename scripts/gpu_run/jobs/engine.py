"""The CPU engine: built, since a checkout has none, and timed on some of the machine's cores."""

import os
import shutil
import subprocess
from typing import Any

import jax

from mixpert._engines.cpu import library, sources
from mixpert._support.atomic import replacing

from ..worker import Journal
from .bench import compare

_PATIENCE = 600  # seconds, since the C++ compiler reports no progress


def build(journal: Journal) -> None:
    jax.config.update("jax_platforms", "cpu")
    if isinstance(library.load(), str) and (compiler := shutil.which(os.environ.get("CXX", "c++"))):
        journal.begin("library", _PATIENCE)
        command = [compiler, *sources.compiler_flags(), "-shared", "-fPIC", *sources.FOLDER.glob("*.cc")]
        with replacing(library.PATH) as file:  # tests may load it meanwhile
            subprocess.run([*command, "-o", file.name], check=True)
        journal.record("library")


def compare_on(journal: Journal, cores: int, **comparison: Any) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])  # XLA counts them as it starts
    jax.config.update("jax_platforms", "cpu")
    if isinstance(found := library.load(), str):
        journal.record("library", "skipped", detail=found)
    else:
        journal.record("library", kernel=found.kernel())
        compare(journal, **comparison)
