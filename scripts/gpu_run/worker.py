"""The process of one step. It reads a request from its standard input, and writes one JSON message a line."""

import ctypes
import faulthandler
import json
import os
import pkgutil
import signal
import sys
from collections.abc import Callable
from typing import Any

PATIENCE = 150  # seconds, for anything that may compile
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
        """The step is taken to hang if it now says nothing for `patience` seconds."""
        self._send({"begun": item, "patience": patience})

    def record(self, item: str, outcome: str = "done", **fields: Any) -> None:
        self._send({"item": item, "fields": {"outcome": outcome, **fields}})


def _die_with(parent: int) -> None:
    """By the kernel's hand, since a process that waits for a GPU may never run Python again."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        sys.exit("The command has ended.")


def main() -> None:
    request = json.load(sys.stdin)
    _die_with(request["parent"])
    # Copies, since compilers print to the standard output and pytest redirects both.
    messages, tracebacks = os.fdopen(os.dup(1), "w"), os.dup(2)
    os.dup2(2, 1)
    faulthandler.enable(tracebacks)
    faulthandler.register(signal.SIGTERM, tracebacks, chain=True)
    journal = Journal(request["results"], request["step"], lambda x: print(json.dumps(x), file=messages, flush=True))
    pkgutil.resolve_name(request["job"])(journal, **request["arguments"])


if __name__ == "__main__":
    main()
