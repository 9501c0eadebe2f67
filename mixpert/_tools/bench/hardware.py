"""The name of what a benchmark ran on."""

import os
import platform
import re
from pathlib import Path

import jax

_CPUINFO = Path("/proc/cpuinfo")


def hardware() -> str:
    """JAX calls every CPU "cpu", though VNNI alone changes the speed of INT8 several times over."""
    device = jax.devices()[0]
    if device.platform != "cpu":
        return str(device.device_kind)
    described = _CPUINFO.read_text() if _CPUINFO.exists() else ""
    models = re.findall(r"model name\s*: (.*)", described) or [platform.processor() or platform.machine()]
    return f"{models[0]}, {os.cpu_count()} cores{', VNNI' * ('_vnni' in described)}"
