"""What one product did and why, in words and figures."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

from .._engines.schemes import Config
from .._errors import FallbackError, FallbackWarning, warn_caller
from .._options import BoundName, FallbackName

Line: TypeAlias = tuple[int, int]
"""A flat batch index, and the index of a row or column."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Explanation:
    """Attributes:
    config: What ran on INT8, or None. On the direct way, the one whose bits a normwise result has.
    way: "usual", "careful" or "exact" on INT8, or "direct" without it. None if it is empty or known to fall back.
    products: All INT8 products, with the careful way's two for its proof. A complex product counts as four real ones.
    int8_share: The fraction of entries that INT8 served. On the direct way it is 0, though nothing falls back.
    error_bound: Proven for every entry, in the unit that `bound` names.
    bound: "entrywise", relative to `|a| @ |b|`, or "normwise", relative to `norm2(row) * norm2(column)`.
    tol: The tolerance in force, or None under `config=` alone.
    backend: The back end. On "cpu", the first four fields are what INT8 units would have run for the same bits.
    kernel: That of the compiled CPU engine, such as "avx2" or "vnni", or None if the engine did not multiply.
    fallback: "native", "float64", "trees", "compensated" or "exact", or None if nothing fell back.
    reason: Why, and what to try if INT8 did not serve.
    unproven_rows, unproven_columns: The lines that fell back for want of a proof.
    non_finite_rows, non_finite_columns: The lines that fell back because they hold Inf or NaN.
    """

    config: Config | None
    way: Literal["usual", "careful", "exact", "direct"] | None = None
    products: int
    int8_share: float
    error_bound: float
    bound: BoundName
    tol: float | None
    backend: str
    kernel: str | None = None
    fallback: str | None
    reason: str
    unproven_rows: tuple[Line, ...]
    unproven_columns: tuple[Line, ...]
    non_finite_rows: tuple[Line, ...]
    non_finite_columns: tuple[Line, ...]

    def __repr__(self) -> str:
        fields = {
            "config": self.config or "none",
            "way": self.way or "none",
            "products": self.products,
            "int8_share": percentage(self.int8_share),
            "error_bound": describe_bound(self),
            "backend": describe_backend(self),
            "reason": self.reason,
        }
        return "\n".join(f"{name:<12} {value}" for name, value in fields.items())


def describe_backend(explanation: Explanation) -> str:
    return explanation.backend + (f" ({explanation.kernel} kernel)" if explanation.kernel else "")


def describe_bound(explanation: Explanation) -> str:
    unit = "|a| @ |b|" if explanation.bound == "entrywise" else "norm2(row) * norm2(column)"
    if explanation.tol == 0:
        return "correctly rounded (tol 0)"
    return f"{explanation.error_bound:.3g} of {unit}" + (f" (tol {explanation.tol:.3g})" if explanation.tol else "")


def percentage(share: float) -> str:
    """Rounded down, so that only the whole reads as 100%."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


def report_fallback(explanation: Explanation, fallback: FallbackName) -> None:
    if explanation.fallback is None or fallback == "allow":
        return
    message = f"mixpert fell back from INT8. {explanation.reason}"
    if fallback == "raise":
        raise FallbackError(message)
    warn_caller(message, FallbackWarning)
