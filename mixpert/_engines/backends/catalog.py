"""The kernel back ends by name. Each is imported only when it is asked for."""

import importlib

from ...pallas_kernels.cards import Card
from .kernels import KernelBackend

KERNEL_NAMES = ("mosaic", "pallas", "triton")


def obstacle(name: str, card: Card | None) -> str | None:
    """Why `name` cannot run on `card`, or in its interpreter if there is none, with the remedy."""
    if card is not None and card.capability < (8, 0):
        return f"its kernels need an Ampere GPU or a later one, not {card.kind}. Use backend='xla'."
    return _kind(name).obstacle(card)


def kernel_backend(name: str, card: Card | None) -> KernelBackend:
    if reason := obstacle(name, card):
        raise ValueError(f"backend={name!r} is not available: {reason}")
    return _kind(name)("cpu") if card is None else _kind(name)("cuda", card=card)


def _kind(name: str) -> type[KernelBackend]:
    kind: type[KernelBackend] = getattr(importlib.import_module(f".{name}", __package__), f"{name.title()}Backend")
    return kind
