"""Exact all-pairs dot products of small-integer vectors, the core of comparative genomics codes such as Sparkler."""

import functools
import operator
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import mixpert
from mixpert._arithmetic.scaling import ZERO, exponents
from mixpert._arithmetic.settings import unchecked
from mixpert._linalg.products import Backend, BoundedProduct, Config, Products, Scheme

from .._input import dense, in_holding_type
from ._arguments import vectors

_LONGEST_BYTE_SUM = (2**31 - 1) // 128**2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Similarity:
    """Attributes:
    value: The integer matrix of dot products.
    exact: False only under `jit`, if the input was not whole numbers within `bounds`.
    config: What ran on INT8, or None for native floats.
    """

    value: Array
    exact: Array
    config: Config | None = field(metadata={"static": True})

    @property
    def products(self) -> int:
        return self.config.products if self.config else 0


@unchecked()
def similarity(
    a: ArrayLike,
    b: ArrayLike | None = None,
    *,
    bounds: tuple[int, int] | None = None,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
) -> Similarity:
    """`a @ b.T` exactly, for integer rows, in the fewest INT8 products that their range allows. `b` defaults to `a`.

    `bounds` holds the least and the greatest value. By default they are read from the data, or under `jit` from its
    integer type. The result is int32, or int64 if the bounds need that.
    """
    products = Products(scheme, backend)
    a = jnp.asarray(vectors("a", _unchanged(a)))
    b = a if b is None else jnp.asarray(vectors("b", _unchanged(b), a.shape[1]))
    ranges = [_range(x, bounds) for x in (a, b)]
    inner = a.shape[1]
    largest = inner * operator.mul(*(max(-low, high) for low, high in ranges))
    if largest > (2**53 if jax.enable_x64.value else 2**31 - 1):
        remedy = "Split the features" if jax.enable_x64.value else "Enable jax_enable_x64"
        raise ValueError(f"A dot product could reach {largest:.3g}, which is too large. {remedy}, or narrow bounds=.")

    plan = min((_plan(products, ranges, inner, centred) for centred in (False, True)), key=_Plan.cost)
    value, exact = _multiply(a, b, plan, tuple(ranges), np.int32 if largest < 2**31 else np.int64)
    if not isinstance(exact, jax.core.Tracer) and not exact:
        raise ValueError(f"The input must be whole numbers{f' within bounds={bounds}' if bounds else ''}.")
    return Similarity(value, exact, plan.product.config)


def _unchanged(x: ArrayLike) -> Array:
    """With x64 off, JAX narrows 64-bit values silently."""
    given = dense(x)
    if isinstance(given, np.ndarray):
        with np.errstate(over="ignore"):
            kept = given.astype(jax.dtypes.canonicalize_dtype(float if given.dtype == object else given.dtype))
        if ((kept != given) & (given == given)).any():
            remedy = "Pass an integer array" if jax.enable_x64.value else "Enable jax_enable_x64"
            raise ValueError(f"The input must be whole numbers that {kept.dtype} holds. {remedy}.")
        return jnp.asarray(kept)
    return given


def _range(x: Array, bounds: tuple[int, int] | None) -> tuple[int, int]:
    if bounds is not None:
        low, high = map(operator.index, bounds)
        if low > high:
            raise ValueError(f"bounds is (least, greatest), not {bounds}.")
        return low, high
    if not isinstance(x, jax.core.Tracer):
        with jax.ensure_compile_time_eval():
            return int(x.min()), int(x.max())
    if x.dtype == bool:
        return 0, 1
    if jnp.issubdtype(x.dtype, jnp.integer) and jnp.iinfo(x.dtype).bits <= 16:
        return int(jnp.iinfo(x.dtype).min), int(jnp.iinfo(x.dtype).max)
    raise TypeError(f"Under jit the range of {x.dtype} values is not known. Pass bounds=(least, greatest).")


@dataclass(frozen=True)
class _Plan:
    offsets: tuple[int, ...]  # subtracted from each operand
    product: BoundedProduct
    dtype: Any  # of the product's operands

    def cost(self) -> tuple[int, int]:
        return self.product.config.products if self.product.config else 0, np.dtype(self.dtype).itemsize


def _plan(products: Products, ranges: list[tuple[int, int]], inner: int, centred: bool) -> _Plan:
    offsets = tuple((low + high + 1) // 2 * centred for low, high in ranges)
    shifted = [(low - offset, high - offset) for (low, high), offset in zip(ranges, offsets, strict=True)]
    left, right = (max(-low, high) for low, high in shifted)
    floats = np.float32 if max(inner * left * right, left, right) <= 2**24 else np.float64
    if products.scheme == "native":
        return _Plan(offsets, BoundedProduct(None, 0.0, None), floats)
    config = mixpert.exact_config(left, right, inner, products.scheme)
    # A limb stops at 126 to leave room for rounding. Bytes need none, and are their own limb on XLA's integer product.
    are_bytes = all(low >= -128 and high <= 127 for low, high in shifted) and inner <= _LONGEST_BYTE_SUM
    if config.products > 1 and are_bytes and products.scheme != "residues" and products.backend in (None, "xla", "cpu"):
        return _Plan(offsets, BoundedProduct(mixpert.Limbs(1), 0.0, None), np.int8)
    return _Plan(offsets, BoundedProduct(config, 0.0, products.backend), floats)


@functools.partial(jax.jit, static_argnames=("plan", "ranges", "dtype"))
def _multiply(a: Array, b: Array, plan: _Plan, ranges: tuple[tuple[int, int], ...], dtype: Any) -> tuple[Array, Array]:
    """`(a + p) . (b + q) = a . b + q sum(a) + p sum(b) + K p q`."""
    with jax.enable_x64(True):
        exact = jnp.bool(True)
        for x, (low, high) in zip((a, b), ranges, strict=True):
            wide = in_holding_type(x, jnp.float64)
            exact &= ((wide >= low) & (wide <= high) & (wide == jnp.round(wide))).all()
            if jnp.issubdtype(x.dtype, jnp.floating):  # a subnormal number would pass for zero
                sizes = exponents(in_holding_type(x, jnp.float32) if x.dtype.itemsize < 4 else x)
                exact &= ((sizes == ZERO) | (sizes >= 0)).all()
        p, q = plan.offsets
        a, b = a.astype(jnp.int64) - p, b.astype(jnp.int64) - q
        left, right = a.astype(plan.dtype), b.astype(plan.dtype).T
        if plan.dtype == np.int8:
            value = mixpert.dot_general(left, right, (((1,), (0,)), ((), ())), preferred_element_type=jnp.int32)
        else:
            value = plan.product(left, right)
        value = value.astype(jnp.int64) + (q * a.sum(1) + a.shape[1] * p * q)[:, None] + p * b.sum(1)
        return value.astype(dtype), exact
