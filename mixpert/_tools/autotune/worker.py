"""The process that runs one back end. A kernel that crashes or hangs takes only this process with it.

It reads a request as JSON from its first argument, and prints one JSON record a line.
"""

import contextlib
import dataclasses
import functools
import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._engines.backends import tuning
from ..._engines.backends.catalog import KERNEL_NAMES, kernel_backend, obstacle
from ..._engines.backends.tuning import Settings
from ..._engines.backends.xla import XlaBackend
from ..._jax.lowering import own_settings
from ..._options import BackendName
from ...pallas_kernels.cards import target_card
from .checks import Check, digests_of
from .process import RECORD_MARK
from .timing import measure_rates, seconds_per_call
from .workloads import CONFIGS, candidates, operands, workload

_GPU_SIZE, _CPU_SIZE = 4096, 2048


def _report(**record: Any) -> None:
    print(f"\n{RECORD_MARK}{json.dumps(record)}", flush=True)


@functools.cache
def _operands(size: int, *, ragged: bool) -> tuple[Array, Array]:
    """The ragged ones have no size that is a multiple of a tile."""
    return operands(size // 2 + 3, size // 2 + 5, size // 4 + 7) if ragged else operands(size, size, size)


@jax.jit
def _same_bits(first: Array, second: Array) -> Array:
    return jnp.array_equal(first.view(jnp.int32), second.view(jnp.int32))


@functools.cache
def _lowered(backend: XlaBackend, sums: int, size: int, *, ragged: bool) -> jax.stages.Lowered:
    """It keeps what it compiles to."""
    return workload.lower(backend, sums, *_operands(size, ragged=ragged), is_usual=not ragged)


def _call(backend: XlaBackend, sums: int, size: int, *, ragged: bool) -> Callable[[], Array]:
    return functools.partial(_lowered(backend, sums, size, ragged=ragged).compile(), *_operands(size, ragged=ragged))


def _digest(call: Callable[[], Array], repeats: int) -> str | None:
    """Of the results, or None if they differ between runs, as they would with a race."""
    first = call()
    if not all(_same_bits(first, call()) for _ in range(repeats - 1)):
        return None
    return hashlib.sha256(np.asarray(first).tobytes()).hexdigest()


def reference(size: int | None, interpret: bool) -> dict[str, Any]:
    """The device, and xla's results and times there."""
    card = target_card()
    size = size or (_GPU_SIZE if card else _CPU_SIZE)
    obstacles = {
        name: obstacle(name, card) if card or interpret else "it needs an NVIDIA GPU." for name in KERNEL_NAMES
    }
    seconds, digests, xla = {}, {}, XlaBackend("cuda" if card else "cpu")
    for sums in CONFIGS if None in obstacles.values() else ():
        digests[sums] = [_digest(_call(xla, sums, size, ragged=x), 1) for x in (False, True)]
        seconds[sums] = seconds_per_call(_call(xla, sums, size, ragged=False))
    return {
        "device": jax.local_devices()[0].device_kind,
        "is_gpu": card is not None,
        "size": size,
        "obstacles": obstacles,
        "rates": measure_rates(_operands(size, ragged=False)[0][0]),
        "seconds": seconds,
        "digests": digests,
    }


def compile_ahead(trials: Iterable[tuple[XlaBackend, int]], size: int) -> None:
    """On all cores. What a compiler refuses here, it refuses again in that trial."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for backend, sums in trials:
            with contextlib.suppress(Exception):
                pool.submit(_lowered(backend, sums, size, ragged=False).compile)


def run_trial(backend: XlaBackend, sums: int, size: int, repeats: int, digests: list[str], best: float) -> float | None:
    """The seconds of a call, or None if the bits are not those of xla."""
    call = functools.partial(_call, backend, sums, size)
    if _digest(call(ragged=False), repeats) != digests[0]:
        return None
    seconds = seconds_per_call(call(ragged=False))
    # A second shape costs a second compilation, so only a leader gets it.
    return None if seconds < best and _digest(call(ragged=True), repeats) != digests[1] else seconds


def _sweep(name: str, size: int, repeats: int, deadline: float, digests: dict[str, list[str]]) -> None:
    default = kernel_backend(name, target_card())
    best = dict.fromkeys(CONFIGS, np.inf)
    for sums, settings in candidates(default):
        if settings != Settings() and time.time() > deadline:
            return
        backend = dataclasses.replace(default, **vars(settings))
        report = functools.partial(_report, backend=name, sums=sums, settings=settings.to_json())
        report(outcome="running")
        try:
            seconds = run_trial(backend, sums, size, repeats, digests[str(sums)], best[sums])
        except Exception as error:  # compilers refuse a setting in many ways, and the others are still worth trying
            report(outcome="failed", detail=f"{type(error).__name__}: {error}"[:300])
            continue
        if seconds is None:
            report(outcome="differs", detail="its bits are not those of xla")
            return
        best[sums] = min(best[sums], seconds)
        report(outcome="matches", seconds=seconds)


def _check(name: BackendName, stored: dict[str, Any], checks: list[list[str]]) -> None:
    """Products find their settings in the cache, so this process gets one of its own."""
    with tempfile.TemporaryDirectory() as os.environ["MIXPERT_CACHE_DIR"]:
        tuning.save(jax.local_devices()[0].device_kind, tuning.Tuning.from_json(stored))
        for check in checks:
            _report(check=check, digests=digests_of(Check(*check), name))


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    with own_settings():
        if "checks" in request:
            _check(**request)
        elif "name" in request:
            _sweep(**request)
        else:
            _report(**reference(**request))
