"""Where a call's time goes, kernel by kernel, from JAX's profiler."""

import collections
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax

from ..._support.stopwatch import mean_seconds


class KernelTime(NamedTuple):
    """In one call."""

    kernel: str
    launches: float
    seconds: float


def profile(call: Callable[[], Any], calls: int) -> list[KernelTime]:
    """`call` must have run before."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder, profiler_options=options):
            mean_seconds(call, calls)
        [trace] = Path(folder).rglob("*.xplane.pb")
        return kernel_times(jax.profiler.ProfileData.from_file(str(trace)), calls)


def kernel_times(trace: Any, calls: int) -> list[KernelTime]:
    """The slowest first."""
    # A GPU's kernels are on its streams, and its other lines repeat them. A CPU's are the events that name an HLO op.
    lines = [line for plane in trace.planes for line in plane.lines]
    events = [event for line in lines if line.name.startswith("Stream") for event in line.events]
    if jax.default_backend() == "cpu" and not events:
        events = [event for line in lines for event in line.events if "hlo_op" in dict(event.stats)]
    if not events:
        raise RuntimeError("The trace holds no kernel. On a GPU the profiler needs CUPTI: install nvidia-cuda-cupti.")
    seconds = collections.defaultdict(list)
    for event in events:
        seconds[event.name].append(1e-9 * event.duration_ns)
    times = (KernelTime(name, len(each) / calls, sum(each) / calls) for name, each in seconds.items())
    return sorted(times, key=lambda x: -x.seconds)
