"""The process of one step. It reads a request from its standard input, and writes one JSON message a line."""

import ctypes
import faulthandler
import functools
import json
import os
import pkgutil
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

PATIENCE = 90  # seconds of silence, while nothing is being compiled
_COMPILING = "/jax/core/compile/"  # how the names of JAX's events for tracing, lowering and compiling start
_PR_SET_PDEATHSIG = 1


class Journal:
    """A job's work comes as named items. One that is begun and never recorded takes the blame if the process ends."""

    def __init__(self, results: dict[str, Any], step: str, send: Callable[[dict[str, Any]], None]) -> None:
        self.results = results  # as they were when the step began
        self._send = send
        own = results["steps"].get(step, {"items": {}, "attempts": []})
        self.earlier: dict[str, Any] = own["items"]
        self.has_unblamed_fault = any(x["outcome"] in ("crashed", "hung") and not x["item"] for x in own["attempts"])

    def begin(self, item: str | None, patience: float = PATIENCE) -> None:
        """The step is taken to hang if it now says nothing for `patience` seconds, and compiles nothing."""
        self._send({"begun": item, "patience": patience})

    def record(self, item: str, outcome: str = "done", **fields: Any) -> None:
        self._send({"item": item, "fields": {"outcome": outcome, **fields}})


def _die_with(parent: int) -> None:
    """By the kernel's hand, since a process that waits for a GPU may never run Python again."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit("The command has ended.")


def _report_compilations(monitoring: Any, send: Callable[[dict[str, Any]], None]) -> None:
    """JAX records a scalar as each begins, and a duration as it ends. They nest, and several threads may have one."""
    under_way, lock = 0, threading.Lock()

    def count(change: int, event: str, *_: Any, **__: Any) -> None:
        nonlocal under_way
        with lock:
            before, under_way = under_way, under_way + change * event.startswith(_COMPILING)
            if bool(before) != bool(under_way):
                send({"is_compiling": bool(under_way)})

    monitoring.register_scalar_listener(functools.partial(count, 1))
    monitoring.register_event_duration_secs_listener(functools.partial(count, -1))


def main() -> None:
    request = json.load(sys.stdin)
    _die_with(request["parent"])
    # Copies, since compilers print to the standard output and pytest redirects both.
    messages, tracebacks = os.fdopen(os.dup(1), "w", buffering=1), os.dup(2)
    os.dup2(2, 1)
    faulthandler.enable(tracebacks)
    faulthandler.register(signal.SIGTERM, tracebacks, chain=True)

    def send(message: dict[str, Any]) -> None:
        messages.write(json.dumps(message) + "\n")

    job = pkgutil.resolve_name(request["job"])
    if "jax" in sys.modules:
        _report_compilations(sys.modules["jax"].monitoring, send)
    job(Journal(request["results"], request["step"], send), **request["arguments"])


if __name__ == "__main__":
    main()
