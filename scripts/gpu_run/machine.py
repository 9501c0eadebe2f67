"""The device, the source that runs on it, and what the workers' environment must be."""

import asyncio
import hashlib
import os
from typing import Any, NamedTuple

from .process import ROOT, supervise

_FOLDERS = ("mixpert", "pallas_kernels", "apps", "scripts/gpu_run", "tests")
_SOURCES = (*(f"{folder}/**/*.py" for folder in _FOLDERS), "mixpert/_engines/cpu/src/*")
_BYTES_PER_PROCESS = 3 << 30  # of the GPU, for a CUDA context and for XLA's trials of the largest product

_ENVIRONMENT = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    # XLA's choices of products are not shared: some are made while other processes use the GPU.
    "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES": "none",
}


class Machine(NamedTuple):
    setting: dict[str, Any]
    environment: dict[str, str]
    cores: int
    processes: int


def examine(rehearsal: bool, deadline: float) -> Machine:
    cache = os.environ.get("JAX_COMPILATION_CACHE_DIR") or str(ROOT / ".try_gpu" / "cache")
    # Wide numbers are compared with the CPU's, so JAX must have that device too.
    environment = _ENVIRONMENT | {"JAX_COMPILATION_CACHE_DIR": cache} | {"JAX_PLATFORMS": "cpu" if rehearsal else ""}
    request = {
        "step": "device",
        "job": f"{__package__}.jobs.device:describe",
        "arguments": {},
        "results": {"steps": {}},
    }
    found: dict[str, Any] = {}
    ending = asyncio.run(supervise(request, environment, deadline, found.__setitem__, lambda _: None))
    if ending.outcome == "out of time":
        raise ValueError("The time ran out before JAX found a device. Raise --seconds.")
    if (device := found.get("device")) is None:
        raise ValueError(f"JAX {ending.outcome} while it looked for a device. Check its installation.\n{ending.detail}")
    if not (rehearsal or device["is_gpu"]):  # every test would skip, and the run would look like a success
        raise ValueError("JAX finds no NVIDIA GPU. Install its CUDA build, or pass --rehearse.")
    setting = {"rehearsal": rehearsal, "device": device["kind"], "source": _source_hash()}
    cores = len(os.sched_getaffinity(0))
    processes = min(cores, max(1, device["memory"] // _BYTES_PER_PROCESS)) if device["memory"] else cores
    return Machine(setting | {key: device[key] for key in ("versions", "obstacles")}, environment, cores, processes)


def _source_hash() -> str:
    paths = sorted(path for pattern in _SOURCES for path in ROOT.glob(pattern))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:16]
