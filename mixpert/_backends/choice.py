"""Which back end runs a product, and how fast its device is taken to be. Nothing here runs or times a kernel."""

import dataclasses
import functools
import logging

import jax
import numpy as np

from ..pallas_kernels.cards import Card, target_card
from . import tuning
from .catalog import kernel_backend, obstacle
from .interface import Backend
from .sharded import Placement, ShardedBackend
from .tuning import Rates, Settings, Tuning
from .xla import XlaBackend

__all__ = ["Rates", "rates", "resolve"]

VERIFIED: dict[str, Tuning] = {}
"""By device kind, what `mixpert autotune` found on real hardware. No kernel has run on a GPU yet."""

# VNNI is a CPU's INT8 dot product, which XLA uses well from jax 0.11 on. NumPy finds it among Ice Lake's extensions.
_HAS_VNNI = "AVX512_ICL" in np.show_config("dicts")["SIMD Extensions"].get("found", ())
_CPU_INT8 = 3.5e-12 if _HAS_VNNI and jax.__version_info__ >= (0, 11) else 1.2e-11

# Guesses, until `mixpert autotune` has run: two cores of a CPU, and a GPU with fast float64.
_CPU_RATES = Rates(int8=_CPU_INT8, float32=1.3e-11, float64=2.7e-11, byte=4e-10, launch=1e-6)
_GPU_RATES = Rates(int8=1.4e-15, float32=3.9e-14, float64=3.3e-14, byte=4e-13, launch=6e-6)


def resolve(name: str | None, platform: str, devices: int = 1, placement: Placement | None = None) -> Backend:
    """A named back end is the one that runs, or else an error.

    XLA cannot partition a kernel, so on several devices a kernel needs to know the `placement`.
    """
    if devices > 1 and placement is None:
        if name not in (None, "xla"):
            raise ValueError(
                f"backend={name!r} cannot tell how these operands are spread over {devices} devices. That takes "
                "Explicit axes, no prepared operand, and under about 250,000 lines if they are very short. "
                "Call it inside shard_map, or use backend='xla'."
            )
        name = "xla"
    card = target_card() if platform == "cuda" else None
    found = _tuning(card.kind) if card and name != "xla" else None
    if name is None:
        name = _default(card, found) if card else "xla"
    if name == "xla":
        return XlaBackend(platform, devices)
    if card is None and platform != "cpu":
        raise ValueError(f"backend={name!r} is not available: it needs an NVIDIA GPU to compile for. Use 'xla'.")
    settings = (found.kernels if found else {}).get(name, Settings())
    local = dataclasses.replace(kernel_backend(name, card), **vars(settings))
    return ShardedBackend(platform, devices, local=local, placement=placement) if devices > 1 and placement else local


def rates(platform: str) -> Rates:
    if platform == "cpu":
        found = _tuning("cpu")
    else:
        found = _tuning(card.kind) if platform == "cuda" and (card := target_card()) else None
    return found.rates if found else _CPU_RATES if platform == "cpu" else _GPU_RATES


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
