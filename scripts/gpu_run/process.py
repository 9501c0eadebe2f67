"""Runs one worker, and stops it when it falls silent or the time is up."""

import asyncio
import contextlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .worker import PATIENCE

ROOT = Path(__file__).resolve().parents[2]
_LONGEST_COMPILATION = 900  # seconds
_GRACE = 3  # seconds in which a worker that is told to stop writes its traceback
_LAST_WORDS = 8000  # characters
_LONGEST_LINE = 1 << 24


class Ending(NamedTuple):
    outcome: Literal["finished", "crashed", "hung", "out of time"]
    item: str | None  # begun and not recorded
    detail: str  # the exit status and the end of the output


async def supervise(
    request: Mapping[str, Any],
    environment: Mapping[str, str],
    deadline: float,
    record: Callable[[str, dict[str, Any]], None],
    log: Callable[[str], None],
) -> Ending:
    pipe = asyncio.subprocess.PIPE
    worker = await asyncio.create_subprocess_exec(
        *(sys.executable, "-u", "-m", f"{__package__}.worker"),
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        cwd=ROOT,  # so that it imports this checkout, whatever is installed
        env={**os.environ, **environment},
        start_new_session=True,
        limit=_LONGEST_LINE,
    )
    assert worker.stdin is not None
    assert worker.stdout is not None
    worker.stdin.write(json.dumps({**request, "parent": os.getpid()}).encode())
    worker.stdin.close()
    last_words, item, patience, is_compiling = "", None, PATIENCE, False

    async def listen() -> None:
        nonlocal last_words
        while worker.stderr and (output := await worker.stderr.read(_LONGEST_LINE)):
            log(text := output.decode(errors="replace"))
            last_words = (last_words + text)[-_LAST_WORDS:]

    listener = asyncio.create_task(listen())
    outcome: Literal["finished", "crashed", "hung", "out of time"]
    try:
        while True:
            silence = _LONGEST_COMPILATION if is_compiling else patience
            async with asyncio.timeout(min(silence, deadline - time.monotonic())):
                if not (line := await worker.stdout.readline()).endswith(b"\n"):
                    outcome = "crashed" if await worker.wait() else "finished"
                    break
            message = json.loads(line, parse_constant=str)  # JSON has no Inf or NaN
            if "is_compiling" in message:
                is_compiling = message["is_compiling"]
            else:
                item, patience = message.get("begun"), message.get("patience", PATIENCE)
            if "item" in message:
                record(message["item"], message["fields"])
    except TimeoutError:
        outcome = "hung" if time.monotonic() < deadline else "out of time"
    finally:
        for ending in (signal.SIGTERM, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, ending)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(worker.wait(), asyncio.shield(listener)), _GRACE)
    return Ending(outcome, item, f"{last_words}\nExit status {worker.returncode}.")
