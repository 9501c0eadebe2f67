"""What the machine has."""

import importlib.metadata

import jax

from mixpert._engines.backends.catalog import KERNEL_NAMES, obstacle
from mixpert.pallas_kernels.cards import target_card

from ..worker import Journal


def describe(journal: Journal) -> None:
    device, card = jax.local_devices()[0], target_card()
    installed = (
        x for name in ("jax", "jaxlib", "triton", "jax-triton") for x in importlib.metadata.distributions(name=name)
    )
    journal.record(
        "device",
        kind=device.device_kind,
        is_gpu=card is not None,
        memory=(device.memory_stats() or {}).get("bytes_limit"),
        versions={x.name: x.version for x in installed},
        obstacles={name: reason for name in KERNEL_NAMES if (reason := obstacle(name, card))},
    )
