"""The options that every entry point takes, checked once."""

from dataclasses import dataclass
from typing import Any, Literal, Self, SupportsFloat, TypeAlias, get_args

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from ._arithmetic.floats import unit_roundoff
from ._engines.schemes import Config, check_is_config
from ._errors import check_choice

BoundName: TypeAlias = Literal["entrywise", "normwise"]
SchemeName: TypeAlias = Literal["limbs", "residues", "fastest"]
BackendName: TypeAlias = Literal["xla", "cpu", "pallas", "mosaic", "triton"]
FallbackName: TypeAlias = Literal["allow", "warn", "raise"]


@dataclass(frozen=True, kw_only=True)
class Options:
    tol: float | None = None
    bound: BoundName = "entrywise"
    scheme: SchemeName | None = None
    config: Config | None = None
    backend: BackendName | None = None
    fallback: FallbackName = "allow"

    def __post_init__(self) -> None:
        check_choice("bound", self.bound, get_args(BoundName))
        check_choice("scheme", self.scheme, (*get_args(SchemeName), None))
        check_choice("backend", self.backend, (*get_args(BackendName), None))
        check_choice("fallback", self.fallback, get_args(FallbackName))
        if self.tol is not None:
            object.__setattr__(self, "tol", _checked_tolerance(self.tol))
        if self.config is not None:
            check_is_config(self.config)
            if self.scheme not in (None, self.config.scheme):
                raise ValueError(f"config={self.config} contradicts scheme={self.scheme!r}. Leave one of them out.")
        if self.tol == 0:
            self._refuse_limbs("tol=0")
            if self.bound == "normwise":
                raise ValueError(
                    'tol=0 rounds each entry correctly, which no bound loosens. Leave bound="normwise" out.'
                )

    def _refuse_limbs(self, request: str) -> None:
        if "limbs" in (self.scheme, self.config and self.config.scheme):
            given = f"config={self.config}" if self.config else 'scheme="limbs"'
            raise ValueError(f"{request} needs residues, so {given} cannot serve. Leave that out.")

    @property
    def needs_proof(self) -> bool:
        """Whether the promise is entrywise, and so depends on the data."""
        return self.bound == "entrywise" and (self.config is None or self.tol is not None)

    def tolerance(self, dtype: DTypeLike) -> float:
        """`tol` for a result of this type."""
        tightest = tightest_tol(dtype)
        if self.tol is None:
            return 16 * unit_roundoff(dtype) if jnp.finfo(dtype).bits >= 32 else tightest
        if 0 < self.tol < tightest:
            remedy = "use operands of a wider type"
            if jnp.finfo(dtype).bits == 32 and not jax.enable_x64.value:
                remedy = 'enable x64, with jax.config.update("jax_enable_x64", True), and use float64 operands'
            raise ValueError(
                f"tol={self.tol:g} is more than a {jnp.dtype(dtype).name} result can hold. "
                f"Use tol >= {tightest!r}, or tol=0 for the nearest {jnp.dtype(dtype).name}. For more digits, "
                f"pass a mixpert.DoubleWord, or {remedy}."
            )
        return self.tol


@dataclass(frozen=True, kw_only=True)
class WordOptions(Options):
    """The options of a product of wide numbers, whose result has this many words."""

    words: int
    is_internal: bool = False  # the operands are mixpert's own results, and NaN will do for any value that meets Inf

    def __post_init__(self) -> None:
        super().__post_init__()
        self._refuse_limbs("A wide number")

    @classmethod
    def of(cls, options: Options, words: int, dtype: DTypeLike) -> Self:
        least = 4 * unit_roundoff(dtype) ** words
        if options.tol and options.tol < least:
            raise ValueError(
                f"tol={options.tol:g} is more than {words} words of {jnp.dtype(dtype)} can hold. "
                f"Use tol >= {least!r}, or tol=0 for the nearest words."
            )
        fields: dict[str, Any] = vars(options) | {"words": words}
        return cls(**fields)

    def tolerance(self, dtype: DTypeLike) -> float:
        return 16 * unit_roundoff(dtype) ** self.words if self.tol is None else self.tol


def tightest_tol(dtype: DTypeLike) -> float:
    """One roundoff for the final rounding, and one for the product before it."""
    return 2 * unit_roundoff(dtype)


def _checked_tolerance(tol: object) -> float:
    if isinstance(tol, jax.core.Tracer):
        raise TypeError("tol decides what is compiled, so it cannot be traced. Pass a Python float, static under jit.")
    if isinstance(tol, bool) or not isinstance(tol, SupportsFloat):
        raise TypeError(f"tol must be a number between 0 and 1, such as 1e-6, not {tol!r}.")
    if not 0 <= float(tol) < 1:
        raise ValueError(f"tol must lie between 0 and 1, as 1e-6 does, or be 0 for correct rounding, not {tol!r}.")
    return abs(float(tol))
