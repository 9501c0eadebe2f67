"""Which back end runs a product, and how fast its device is taken to be. Nothing here runs or times a kernel."""

import dataclasses
import functools
import logging
import os
from typing import Any

import jax

from ..pallas_kernels.cards import Card, target_card
from .backends import tuning
from .backends.catalog import kernel_backend, obstacle
from .backends.interface import Backend
from .backends.sharded import Placement, ShardedBackend
from .backends.tuning import Rates, Settings, Tuning
from .backends.xla import XlaBackend
from .cpu import library
from .cpu.backend import CpuBackend

__all__ = ["EXPORTED_CPU", "Rates", "prefers_cpu", "rates", "resolve"]

EXPORTED_CPU = "exported cpu"
"""The platform of a program that `jax.export` lowers for a CPU. It may run where mixpert is not installed."""

VERIFIED: dict[str, Tuning] = {}
"""By device kind, what `mixpert autotune` found on real hardware. No kernel has run on a GPU yet."""

# Guesses, until `mixpert autotune` has run: two cores of a CPU, and a GPU with fast float64.
_CPU_RATES = Rates(int8=1.2e-11, float32=1.3e-11, float64=2.7e-11, byte=4e-10, launch=1e-6)
_CPU_RATES_WITH_INT8_UNITS = _CPU_RATES._replace(int8=3.5e-12)
_GPU_RATES = Rates(int8=1.4e-15, float32=3.9e-14, float64=3.3e-14, byte=4e-13, launch=6e-6)

# In the compiled engine: what stands for an INT8 multiply-add, in float64 ones, and a byte's time, over XLA's.
_ENGINE_TERM = 0.16
_ENGINE_BYTE = 1 / 3


def resolve(
    name: str | None,
    platform: str,
    devices: int = 1,
    placement: Placement | None = None,
    *,
    is_long: bool = True,
    device: Any = None,
) -> Backend:
    """A named back end is the one that runs, or else an error.

    XLA cannot partition a kernel, so on several devices a kernel needs to know the `placement`. A product `is_long` if
    it has 64-bit values or takes the exact way. `device` is the one compiled for, as `target_card` takes it.
    """
    if name == "cpu" or (name is None and platform == "cpu" and devices == 1 and prefers_cpu(is_long=is_long)):
        return _cpu_backend(platform, devices)
    platform = "cpu" if platform == EXPORTED_CPU else platform
    if devices > 1 and placement is None:
        if name not in (None, "xla"):
            raise ValueError(
                f"backend={name!r} cannot tell how these operands are spread over {devices} devices. That takes "
                "Explicit axes, no prepared operand, and under about 250,000 lines if they are very short. "
                "Call it inside shard_map, or use backend='xla'."
            )
        name = "xla"
    card = target_card(device) if platform == "cuda" else None
    found = _tuning(card.kind) if card and name != "xla" else None
    if name is None:
        name = _default(card, found) if card else "xla"
    if name == "xla":
        return XlaBackend(platform, devices)
    if card is None and platform != "cpu":
        raise ValueError(
            f"backend={name!r} is not available: it needs an NVIDIA GPU to compile for. Use 'xla', or if this machine "
            "has several kinds of card, name the operands' one with jax.default_device or jax.set_mesh."
        )
    settings = (found.kernels if found else {}).get(name, Settings())
    local = dataclasses.replace(kernel_backend(name, card), **vars(settings))
    return ShardedBackend(platform, devices, local=local, placement=placement) if devices > 1 and placement else local


def prefers_cpu(*, is_long: bool = True) -> bool:
    """Whether the compiled engine is built, and is known to be quicker than `xla` on this processor.

    Beside units that only XLA uses, the engine's lead is clear only where XLA's passes take most of the time.
    Naming a kernel in the environment asks for the engine.
    """
    found = library.load()
    if isinstance(found, str):
        return False
    if os.environ.get(library.KERNEL_VARIABLE):
        return True
    return found.kernel() != "portable" and (is_long or not found.has_quicker_int8_units)


def _cpu_backend(platform: str, devices: int) -> CpuBackend:
    if platform == EXPORTED_CPU:
        raise ValueError("backend='cpu' calls C++, which jax.export cannot carry. Leave backend= out, or use 'xla'.")
    if platform != "cpu":
        raise ValueError("backend='cpu' needs operands on a CPU. Move them with jax.device_put, or leave backend= out.")
    if devices > 1:
        raise ValueError(
            f"backend='cpu' cannot be partitioned over {devices} devices. Call it inside shard_map, or use 'xla'."
        )
    return CpuBackend(kernel=library.loaded().kernel())


def rates(platform: str, devices: int = 1, *, is_long: bool = True, device: Any = None) -> Rates:
    """The rates of the device's default back end, whichever is named, so that naming one changes no decision."""
    if platform not in ("cpu", EXPORTED_CPU):
        found = _tuning(card.kind) if platform == "cuda" and (card := target_card(device)) else None
        return found.rates if found else _GPU_RATES
    own = found.rates if (found := _tuning("cpu")) else _guessed_cpu_rates()
    if platform == "cpu" and devices == 1 and prefers_cpu(is_long=is_long):
        return own._replace(int8=own.float64 * _ENGINE_TERM, byte=own.byte * _ENGINE_BYTE)
    return own


def _guessed_cpu_rates() -> Rates:
    """XLA uses a CPU's INT8 units well from jax 0.11 on. With no engine to ask, none are counted on."""
    found = library.load()
    uses_units = not isinstance(found, str) and found.has_int8_units and jax.__version_info__ >= (0, 11)
    return _CPU_RATES_WITH_INT8_UNITS if uses_units else _CPU_RATES


def _tuning(device_kind: str) -> Tuning | None:
    return tuning.load(device_kind) or VERIFIED.get(device_kind)


def _default(card: Card, found: Tuning | None) -> str:
    if found is None or (found.default != "xla" and obstacle(found.default, card)):
        _hint_once()
        return "xla"
    return found.default


@functools.cache
def _hint_once() -> None:
    # Logged, so that a program that turns warnings into errors still runs.
    logging.getLogger("mixpert").warning(
        "mixpert is using backend='xla' on this GPU. Run `mixpert autotune` once to check and time its kernels here."
    )
