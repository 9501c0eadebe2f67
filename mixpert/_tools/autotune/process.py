"""Starts a worker, and reads its records."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ..._folders import PACKAGE

RECORD_MARK = "mixpert-record "  # compilers and interpreters print too


class WorkerError(OSError):
    """A worker crashed or hung."""


def _worker_command() -> list[str]:
    return [sys.executable, "-m", f"{__package__}.worker"]


def records(request: dict[str, Any], patience: float) -> Iterator[dict[str, Any]]:
    """What a new worker reports. It is taken to hang if it says nothing for `patience` seconds."""
    # The worker must find this copy of the package, installed or not.
    paths = [str(PACKAGE.parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command = [*_worker_command(), json.dumps(request)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=environment) as worker,
    ):
        assert worker.stdout is not None
        try:
            while line := _read_line(worker, worker.stdout.readline, patience):
                if line.startswith(RECORD_MARK):
                    yield json.loads(line.removeprefix(RECORD_MARK))
            if status := worker.wait(patience):
                errors.seek(0)
                last_words = errors.read().strip().rpartition("\n")[2][:300]
                raise WorkerError(f"The process that runs the products ended with status {status}. {last_words}")
        finally:
            worker.kill()


def _read_line(worker: subprocess.Popen[str], read: Callable[[], str], patience: float) -> str:
    watchdog = threading.Timer(patience, worker.kill)
    start = time.monotonic()
    watchdog.start()
    try:
        line = read()
    finally:
        watchdog.cancel()
    if not line and time.monotonic() - start >= patience:
        raise WorkerError(f"The process that runs the products was stopped after {patience} s of silence.")
    return line
