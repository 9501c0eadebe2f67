"""Compile for an NVIDIA GPU on a machine that has none, and read what the compiler made. Nothing runs.

Needs jax 0.11.2 or later, `jax-cuda13-plugin` of the same version, `ptxas` and `nvdisasm`.
"""

import importlib.util
import os
import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from .cards import Card
from .machine_code import Kernel, assemble, find_tool


class GpuProgram(NamedTuple):
    compiled: jax.stages.Compiled
    modules: list[str]  # all of its PTX

    @property
    def kernels(self) -> list[Kernel]:
        """Mixpert's own, without XLA's."""
        return [assemble(ptx) for ptx in self.modules if re.search(r"\.entry \w*mixpert", ptx)]


def missing_tool() -> str | None:
    """What this machine lacks for `compile_for`, as advice."""
    if jax.__version_info__ < (0, 11, 2):
        return "compiling without a GPU needs jax 0.11.2 or later"
    if importlib.util.find_spec("jax_cuda13_plugin") is None:
        return f"compiling without a GPU needs: pip install jax-cuda13-plugin=={jax.__version__}"
    if not (find_tool("ptxas") and find_tool("nvdisasm")):
        return "compiling without a GPU needs: pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm"
    return None


def compile_for(card: Card, function: Callable[..., Any], *arguments: Any) -> GpuProgram:
    """Compile `function` for arguments with the shapes and types of `arguments`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _environment(MOSAIC_GPU_DUMP_PTX="1", MOSAIC_GPU_DUMP_TO=folder),
        compiling_for(card),
    ):
        options: dict[str, str | bool] = {"xla_dump_to": folder, "xla_dump_emitter_re": "ptx"}
        lowered = jax.jit(function).lower(*placed_on(card, arguments))
        compiled = lowered.compile(options)
        dumped = [path.read_text() for path in sorted(Path(folder).glob("*.ptx"))]
    modules = dict.fromkeys([*dumped, *_jax_triton_ptx(lowered.as_text())])
    return GpuProgram(compiled, [ptx for ptx in modules if ".entry" in ptx])


def placed_on(card: Card, arrays: Any) -> Any:
    """The shapes and types of a pytree of `arrays`, on a device that stands for `card`."""
    [device] = topologies.get_topology_desc("offline", "cuda", target_config=_target(card), topology="1x1x1").devices
    sharding = jax.sharding.make_single_device_sharding(device)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arrays)


@contextmanager
def compiling_for(card: Card) -> Iterator[None]:
    """Names `card` to Pallas, which would otherwise ask this machine's device."""
    device = jax.sharding.AbstractDevice(device_kind=card.kind, num_cores=card.multiprocessors, platform="gpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device)):
        yield


def _jax_triton_ptx(module: str) -> Iterator[str]:
    """jax-triton compiles while JAX lowers, and keeps the PTX in each call's compressed configuration."""
    for escaped in re.findall(r'@triton_kernel_call.*?backend_config = "([^"]*)"', module):
        raw = re.sub(rb"\\(\w\w|\\)", lambda x: x[1] if len(x[1]) == 1 else bytes([int(x[1], 16)]), escaped.encode())
        yield from re.findall(r"^\.version.*?^}$", zlib.decompress(raw).decode("latin-1"), re.MULTILINE | re.DOTALL)[:1]


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)


def _target(card: Card) -> str:
    """XLA's description of a device. Bandwidth, cache, clock and memory only steer its cost model.

    Without the versions, XLA keeps conditionals out of its CUDA graphs, which it does not do on the card.
    """
    major, minor = card.capability
    features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    return f"""
        platform_name: "CUDA"
        device_description_str: "{card.kind}"
        dnn_version_info {{ major: 9 minor: 10 }}
        runtime_version {{ major: 13 }}
        gpu_device_info {{
            cuda_compute_capability {{ major: {major} minor: {minor} {features} }}
            core_count: {card.multiprocessors} fpus_per_core: 128
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
            registers_per_block_limit: 65536 registers_per_core_limit: 65536
            shared_memory_per_block: 49152 shared_memory_per_block_optin: {card.shared_bytes}
            shared_memory_per_core: {card.shared_bytes + 1024}
            block_dim_limit_x: {2**31 - 1} block_dim_limit_y: 65535 block_dim_limit_z: 65535
            device_memory_size: {80 * 10**9} memory_bandwidth: {3 * 10**12} l2_cache_size: {50 * 10**6}
            clock_rate_ghz: 1.9
            driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
        }}
    """
