"""What the kernels need to know of a GPU."""

import re
from typing import Any, NamedTuple

import jax
from jax.extend.backend import get_default_device


class Card(NamedTuple):
    kind: str
    capability: tuple[int, int]
    multiprocessors: int

    @property
    def is_hopper(self) -> bool:
        return self.capability[0] == 9

    @property
    def has_tensor_memory(self) -> bool:
        """Whether sums can stay outside the registers, as on a B200."""
        return self.capability[0] in (10, 11)

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that one block can have."""
        if self.capability[0] in (9, 10):
            return 227 * 1024
        return (163 if self.capability in ((8, 0), (8, 7)) else 99) * 1024


H100 = Card("NVIDIA H100 80GB HBM3", (9, 0), 132)
A100 = Card("NVIDIA A100-SXM4-80GB", (8, 0), 108)
A10 = Card("NVIDIA A10", (8, 6), 72)
L4 = Card("NVIDIA L4", (8, 9), 58)
B200 = Card("NVIDIA B200", (10, 0), 148)
RTX_PRO_6000 = Card("NVIDIA RTX PRO 6000 Blackwell Server Edition", (12, 0), 188)

# For a card that is not in this machine, of which JAX has only the name.
_CAPABILITIES = {
    "G?H[12]00|H800|H20": (9, 0),
    "A100|A800|A30": (8, 0),
    "A10G?|A40|RTX A[0-9]+|RTX 30[0-9]0": (8, 6),
    "L4|L40S?|RTX 40[6-9]0|Ada": (8, 9),
    "G?B200": (10, 0),
    "G?B300": (10, 3),
    "RTX PRO|RTX 50[5-9]0": (12, 0),
    "T4": (7, 5),
    "V100S?": (7, 0),
}


def target_card(device: Any = None) -> Card | None:
    """The NVIDIA GPU that a real or abstract `device` is. By default that is the mesh's, or else the default device.

    None stands for any other device, and for an absent card whose name says nothing.
    """
    device = device or gpu_of(jax.sharding.get_abstract_mesh()) or get_default_device()
    if not isinstance(device, jax.sharding.AbstractDevice):
        return _card_of(device)
    if present := [x for x in jax.local_devices() if x.device_kind == device.device_kind]:
        return _card_of(present[0])
    known = (x for names, x in _CAPABILITIES.items() if re.search(rf"\b({names})\b", device.device_kind))
    return next((Card(device.device_kind, capability, device.num_cores or 1) for capability in known), None)


def gpu_of(mesh: jax.sharding.AbstractMesh) -> jax.sharding.AbstractDevice | None:
    device: jax.sharding.AbstractDevice | None = mesh.abstract_device
    return device if device is not None and device.platform in ("gpu", "cuda") else None


def _card_of(device: Any) -> Card | None:
    version = re.fullmatch(r"(\d+)\.(\d+)\w*", getattr(device, "compute_capability", ""))
    return Card(device.device_kind, (int(version[1]), int(version[2])), device.core_count) if version else None
