"""Floating-point matrix products on INT8 matrix units, with a proven error."""

import importlib
from typing import TYPE_CHECKING, Any

from . import _folders

if TYPE_CHECKING:
    from ._api.einsum import einsum
    from ._api.prepare import Prepared, prepare
    from ._api.products import dot_general, matmul
    from ._engines.schemes import Limbs, Residues
    from ._errors import (
        ConstantWarning,
        FallbackError,
        FallbackWarning,
        PlanError,
        ToleranceError,
        UnreachedError,
        UnreachedWarning,
    )
    from ._programs.audit.api import Audit, audit
    from ._programs.emulate.api import emulate, sites
    from ._programs.emulate.plan import Plan
    from ._programs.emulate.sites import Site, Sites
    from ._programs.explain import explain
    from ._programs.tune.api import tune
    from ._proof.choose import exact_config, normwise_bound, normwise_config
    from ._ways.explanation import Explanation
    from .wide._number import DoubleWord, MultiWord
    from .wide._widening import widen

__all__ = [
    "Audit",
    "ConstantWarning",
    "DoubleWord",
    "Explanation",
    "FallbackError",
    "FallbackWarning",
    "Limbs",
    "MultiWord",
    "Plan",
    "PlanError",
    "Prepared",
    "Residues",
    "Site",
    "Sites",
    "ToleranceError",
    "UnreachedError",
    "UnreachedWarning",
    "audit",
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
    "widen",
]

# Each is imported on first use, so that the command is ready for Ctrl-C before JAX loads.
_EXPORTS = {
    "._proof.choose": ("exact_config", "normwise_bound", "normwise_config"),
    "._api.prepare": ("Prepared", "prepare"),
    "._api.products": ("dot_general", "matmul"),
    "._api.einsum": ("einsum",),
    "._engines.schemes": ("Limbs", "Residues"),
    "._errors": (
        "ConstantWarning",
        "FallbackError",
        "FallbackWarning",
        "PlanError",
        "ToleranceError",
        "UnreachedError",
        "UnreachedWarning",
    ),
    "._programs.audit.api": ("Audit", "audit"),
    "._programs.emulate.api": ("emulate", "sites"),
    "._programs.emulate.plan": ("Plan",),
    "._programs.emulate.sites": ("Site", "Sites"),
    "._programs.explain": ("explain",),
    "._programs.tune.api": ("tune",),
    "._ways.explanation": ("Explanation",),
    ".wide._number": ("DoubleWord", "MultiWord"),
    ".wide._widening": ("widen",),
}

_folders.join_subpackages()


def __getattr__(name: str) -> Any:
    if name in (*_folders.FOLDERS, "blocked", "wide"):
        return importlib.import_module(f"{__name__}.{name}")
    for module, names in _EXPORTS.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(module, __name__), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__} - {"TYPE_CHECKING", "Any"})
