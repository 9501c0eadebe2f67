"""`matmul` and `dot_general`. JAX's own functions supply the shapes and types; only the products differ."""

import functools
from typing import Any, TypeAlias, overload

from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from .._engines.schemes import Config
from .._jax.contraction import DimensionNumbers
from .._jax.primitive import emulated, emulated_matmul
from .._options import BackendName, BoundName, FallbackName, Options, SchemeName
from .double_word import DoubleWord
from .prepare import Prepared, unwrap
from .word_product import has_words, word_matmul, word_operands, word_options

OperandLike: TypeAlias = ArrayLike | Prepared | list[Any]


@overload
def matmul(a: DoubleWord, b: DoubleWord | OperandLike, **options: Any) -> DoubleWord: ...
@overload
def matmul(a: OperandLike, b: DoubleWord, **options: Any) -> DoubleWord: ...
@overload
def matmul(a: OperandLike, b: OperandLike, **options: Any) -> Array: ...
def matmul(  # type: ignore[misc]
    a: DoubleWord | OperandLike,
    b: DoubleWord | OperandLike,
    *,
    tol: float | None = None,
    bound: BoundName = "entrywise",
    scheme: SchemeName | None = None,
    config: Config | None = None,
    backend: BackendName | None = None,
    fallback: FallbackName = "allow",
) -> DoubleWord | Array:
    """`jnp.matmul` on INT8 matrix units, with `|c - a @ b| <= tol * (|a| @ |b|)` proven on every entry.

    Args:
        a, b: As for `jnp.matmul`, or from `prepare`. Two integer arrays go to `jnp.matmul`.
            If either is a `DoubleWord`, so is the result.
        tol: At least twice the result's unit roundoff, and under 1. By default 16 roundoffs, or 2 for 16-bit floats.
            0 gives the nearest float to each exact entry. For a `DoubleWord` it is at least `4 u**2`, by default 16.
        bound: "normwise" promises `tol * norm2(row) * norm2(column)` instead, and needs no proof.
        scheme: "limbs", "residues", or None for the cheaper. "fastest" may also pick the fallback, by device.
        config: A `Limbs` or `Residues` to run. Alone, it has only its normwise bound. With `tol`, it runs where proven.
        backend: "xla", "cpu", "pallas", "mosaic", "triton", or None for the best known on the device.
        fallback: Whether to "allow", "warn" or "raise" when floats recompute entries that INT8 cannot prove.
    """
    options = Options(tol=tol, bound=bound, scheme=scheme, config=config, backend=backend, fallback=fallback)
    if has_words(a, b):
        x, y = word_operands(a, b)
        check_shapes(x[0], y[0])
        return word_matmul(x, y, word_options(options))
    lhs, rhs, packing = unwrap(a, b, options)
    check_shapes(lhs, rhs)
    return emulated_matmul(lhs, rhs, options, packing)


def check_shapes(lhs: Array, rhs: Array) -> None:
    if lhs.ndim == 0 or rhs.ndim == 0:
        raise ValueError(
            f"matmul needs at least one axis on each side, not {lhs.shape} and {rhs.shape}. Use * instead."
        )
    inner = rhs.shape[-min(rhs.ndim, 2)]
    if lhs.shape[-1] != inner:
        raise _ShapeError(
            f"Shapes {lhs.shape} and {rhs.shape} do not match: a has {lhs.shape[-1]} columns and b has {inner} rows. "
            "Transpose or swap an operand so that they agree."
        )


class _ShapeError(TypeError, ValueError):
    """JAX raises the first of these for mismatched shapes, and NumPy the second."""


def dot_general(
    lhs: OperandLike,
    rhs: OperandLike,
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
) -> Array:
    """`lax.dot_general` with `matmul`'s options. `precision` is accepted and ignored, since `tol` takes its place."""
    options = Options(tol=tol, bound=bound, scheme=scheme, config=config, backend=backend, fallback=fallback)
    left, right, packing = unwrap(lhs, rhs, options)
    native = functools.partial(
        lax.dot_general,
        dimension_numbers=dimension_numbers,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )
    result: Array = emulated(native, options, left, right, packing=packing)
    return result
