"""`matmul` and `dot_general`. JAX's own functions supply the shapes and types; only the products differ."""

import functools
from typing import Any, TypeAlias, overload

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from .._engines.schemes import Config
from .._jax.contraction import DimensionNumbers
from .._jax.operands import check_shapes
from .._jax.primitive import emulated, emulated_matmul
from .._options import BackendName, BoundName, FallbackName, Options, SchemeName
from .._widen.tracing import is_widening
from ..wide._number import MultiWord, product
from ..wide._operands import has_words
from .prepare import Prepared, unwrap, values_of

OperandLike: TypeAlias = ArrayLike | Prepared | list[Any]


@overload
def matmul(a: MultiWord, b: MultiWord | OperandLike, **options: Any) -> MultiWord: ...
@overload
def matmul(a: OperandLike, b: MultiWord, **options: Any) -> MultiWord: ...
@overload
def matmul(a: OperandLike, b: OperandLike, **options: Any) -> Array: ...
def matmul(  # type: ignore[misc]
    a: MultiWord | OperandLike,
    b: MultiWord | OperandLike,
    *,
    tol: float | None = None,
    bound: BoundName = "entrywise",
    scheme: SchemeName | None = None,
    config: Config | None = None,
    backend: BackendName | None = None,
    fallback: FallbackName = "allow",
) -> MultiWord | Array:
    """`jnp.matmul` on INT8 matrix units, with `|c - a @ b| <= tol * (|a| @ |b|)` proven on every entry.

    Args:
        a, b: As for `jnp.matmul`, or from `prepare`. Two integer arrays go to `jnp.matmul`.
            If either is a `MultiWord`, so is the result.
        tol: At least twice the result's unit roundoff, and under 1. By default 16 roundoffs, or 2 for 16-bit floats.
            0 gives the nearest float to each exact entry. For a `MultiWord` it is 0, or at least `4 u**words`,
            and by default `16 u**words`.
        bound: "normwise" promises `tol * norm2(row) * norm2(column)` instead, and needs no proof.
        scheme: "limbs", "residues", or None for the cheaper. "fastest" may also pick the fallback, by device.
        config: A `Limbs` or `Residues` to run. Alone, it has only its normwise bound. With `tol`, it runs where proven.
        backend: "xla", "cpu", "pallas", "mosaic", "triton", or None for the best known on the device.
        fallback: Whether to "allow", "warn" or "raise" when floats recompute entries that INT8 cannot prove.
    """
    options = Options(tol=tol, bound=bound, scheme=scheme, config=config, backend=backend, fallback=fallback)
    if has_words(a, b) or is_widening():
        return product(jnp.matmul, options, values_of(a), values_of(b))
    lhs, rhs, packing = unwrap(a, b, options)
    check_shapes(lhs, rhs)
    return emulated_matmul(lhs, rhs, options, packing)


@overload
def dot_general(lhs: MultiWord, rhs: MultiWord | OperandLike, *args: Any, **options: Any) -> MultiWord: ...
@overload
def dot_general(lhs: OperandLike, rhs: MultiWord, *args: Any, **options: Any) -> MultiWord: ...
@overload
def dot_general(lhs: OperandLike, rhs: OperandLike, *args: Any, **options: Any) -> Array: ...
def dot_general(
    lhs: MultiWord | OperandLike,
    rhs: MultiWord | OperandLike,
    dimension_numbers: DimensionNumbers,
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    *,
    out_sharding: Any = None,
    tol: float | None = None,
    bound: BoundName = "entrywise",
    scheme: SchemeName | None = None,
    config: Config | None = None,
    backend: BackendName | None = None,
    fallback: FallbackName = "allow",
) -> MultiWord | Array:
    """`lax.dot_general` with `matmul`'s options. `precision` is accepted and ignored, since `tol` takes its place."""
    options = Options(tol=tol, bound=bound, scheme=scheme, config=config, backend=backend, fallback=fallback)
    native = functools.partial(
        lax.dot_general,
        dimension_numbers=dimension_numbers,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )
    if has_words(lhs, rhs) or is_widening():
        return product(native, options, values_of(lhs), values_of(rhs))
    left, right, packing = unwrap(lhs, rhs, options)
    result: Array = emulated(native, options, left, right, packing=packing)
    return result
