"""What `tol=0` and double words give and cost on some operands, beside the default call."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from .. import DoubleWord, Explanation, explain, matmul
from . import families
from .diagnosis import matrices
from .grades import shape_for
from .progress import Progress, silent
from .reference import Errors, Reference
from .strategies import Pair
from .subjects import call_text, keeping


@dataclass(frozen=True)
class BeyondRow:
    """`misrounded` counts the checked entries that are not the nearest float. It is None for two words."""

    operands: str
    call: str
    explanation: Explanation
    errors: Errors
    checked_entries: int
    misrounded: int | None
    violated: bool


@dataclass(frozen=True)
class Beyond:
    dtype: str
    rows: tuple[BeyondRow, ...]
    violated: bool


def beyond(pairs: Mapping[str, tuple[ArrayLike, ArrayLike]], *, seed: int = 0, progress: Progress = silent) -> Beyond:
    """On each named pair of matrices. Double words are left out for complex and 16-bit types, which have none."""
    rows, dtypes = [], set()
    for index, (name, pair) in enumerate(pairs.items()):
        progress(name, index / len(pairs))
        a, b = matrices(*map(np.asarray, pair))
        dtypes.add(a.dtype.name)
        reference = Reference(a, b, seed=seed)
        with keeping(a.dtype):
            calls: dict[str, tuple[Any, float | None]] = {call_text(): (a, None), call_text(tol=0): (a, 0)}
            if a.dtype in (np.float32, np.float64):
                calls["mixpert.matmul(mixpert.DoubleWord(a), b)"] = DoubleWord(a), None
            for call, (left, tol) in calls.items():
                product, explanation = matmul(left, b, tol=tol), explain(left, b, tol=tol)
                comparison = reference.compare(product)
                misrounded = None if isinstance(product, DoubleWord) else int(reference.misrounded(product).sum())
                violated = bool(misrounded) if tol == 0 else comparison.violates(explanation.error_bound)
                figures = comparison.errors(), reference.checked_entries, misrounded, violated
                rows.append(BeyondRow(name, call, explanation, *figures))
    return Beyond(", ".join(sorted(dtypes)), tuple(rows), any(row.violated for row in rows))


def standard_pairs(dtype: DTypeLike, inner: int, seed: int = 0) -> dict[str, Pair]:
    """From a narrow range to a very wide one."""
    rng, shape, spread = np.random.default_rng(seed), (1, 32, shape_for(inner)[2], 32), families.widest_spread(dtype)
    pairs = {f"phi = {phi:g}": families.standard(rng, shape, jnp.dtype(dtype), phi) for phi in (0, 1, 4)}
    pairs[f"Demmel's, 2^{spread}"] = families.demmel(rng, shape, dtype, spread)
    return {f"{name}, K = {inner:,}": (a[0], b[0]) for name, (a, b) in pairs.items()}
