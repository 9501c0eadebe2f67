"""Floating-point matrix products on INT8 matrix units, with a proven error."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _folders

if TYPE_CHECKING:
    from ._api import dot_general, einsum, matmul
    from ._choose import exact_config, normwise_bound, normwise_config
    from ._double_word import DoubleWord
    from ._emulate.api import emulate, sites
    from ._emulate.plan import Plan
    from ._emulate.sites import Site, Sites
    from ._errors import FallbackError, FallbackWarning, PlanError, ToleranceError, UnreachedError, UnreachedWarning
    from ._explain import explain
    from ._explanation import Explanation
    from ._prepare import Prepared, prepare
    from ._schemes import Limbs, Residues
    from ._tune.api import tune

__all__ = [
    "DoubleWord",
    "Explanation",
    "FallbackError",
    "FallbackWarning",
    "Limbs",
    "Plan",
    "PlanError",
    "Prepared",
    "Residues",
    "Site",
    "Sites",
    "ToleranceError",
    "UnreachedError",
    "UnreachedWarning",
    "dot_general",
    "einsum",
    "emulate",
    "exact_config",
    "explain",
    "matmul",
    "normwise_bound",
    "normwise_config",
    "prepare",
    "sites",
    "tune",
]

# Each is imported on first use, so that the command is ready for Ctrl-C before JAX loads.
_EXPORTS = {
    "._api": ("dot_general", "einsum", "matmul"),
    "._choose": ("exact_config", "normwise_bound", "normwise_config"),
    "._double_word": ("DoubleWord",),
    "._emulate.api": ("emulate", "sites"),
    "._emulate.plan": ("Plan",),
    "._emulate.sites": ("Site", "Sites"),
    "._errors": (
        "FallbackError",
        "FallbackWarning",
        "PlanError",
        "ToleranceError",
        "UnreachedError",
        "UnreachedWarning",
    ),
    "._explain": ("explain",),
    "._explanation": ("Explanation",),
    "._prepare": ("Prepared", "prepare"),
    "._schemes": ("Limbs", "Residues"),
    "._tune.api": ("tune",),
}

_folders.join_subpackages()


def __getattr__(name: str) -> Any:
    if name in (*_folders.FOLDERS, "blocked"):
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(module, __name__), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__} - {"TYPE_CHECKING", "Any"})
