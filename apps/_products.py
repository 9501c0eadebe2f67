"""The products that the solvers and searches run: a configuration chosen for a normwise bound, or native floats."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

import mixpert
from mixpert.blocked.tiles import THIN

Scheme: TypeAlias = Literal["limbs", "residues", "native"]
Backend: TypeAlias = Literal["xla", "cpu", "pallas", "mosaic", "triton"]
Config: TypeAlias = mixpert.Limbs | mixpert.Residues

# Rounding errors partly cancel, so with this worst case in roundoffs a product is typically as good as a native one.
_AS_GOOD_AS_NATIVE = 8


def roundoff(dtype: DTypeLike) -> float:
    return float(jnp.finfo(dtype).eps) / 2


def full_precision(dtype: DTypeLike) -> float:
    """The normwise bound that stands in for a native product of this type."""
    return _AS_GOOD_AS_NATIVE * roundoff(dtype)


def native(a: Array, b: Array) -> Array:
    # The precision is explicit, or a GPU would use TF32.
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


@dataclass(frozen=True)
class Product:
    config: Config | None
    bound: float  # over norm2(row) * norm2(column), before the result's own rounding; 0 for native, which has no proof
    backend: Backend | None
    tol: float | None = None  # an entrywise bound to keep as well, by the fallback if need be

    def __call__(self, a: Array, b: Array) -> Array:
        if self.config is None:
            return native(a, b)
        return mixpert.matmul(a, b, tol=self.tol, config=self.config, backend=self.backend)


@dataclass(frozen=True)
class Products:
    """The caller's `scheme=` and `backend=`."""

    scheme: Scheme | None = None
    backend: Backend | None = None

    def __post_init__(self) -> None:
        for name, value, kind in (("scheme", self.scheme, Scheme), ("backend", self.backend, Backend)):
            choices: tuple[Any, ...] = (*get_args(kind), None)
            if value not in choices:
                raise ValueError(f"{name}={value!r} is not known here. Use one of {', '.join(map(repr, choices))}.")

    def within(self, bound: float, inner: int, dtype: DTypeLike) -> Product:
        """The cheapest product of this inner size that keeps a normwise bound."""
        if self.scheme == "native":
            return Product(None, 0.0, None)
        inner *= 2 if jnp.issubdtype(dtype, jnp.complexfloating) else 1
        config = mixpert.normwise_config(bound, inner, self.scheme)
        return Product(config, mixpert.normwise_bound(config, inner), self.backend)

    def working(self, a: Array, b: Array) -> Array:
        """`a @ b` to the precision of its type, on INT8 unless it is thin."""
        if self.scheme == "native" or min(*a.shape, *b.shape) < THIN:
            return lax.dot(a, b, precision=lax.Precision.HIGHEST)
        return self.within(full_precision(a.dtype), a.shape[1], a.dtype)(a, b)
