"""Which equations are products, what they cost, and why some stay native."""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._jax.convolution import convolve
from ..._jax.primitive import bind, product_p
from ..._jax.summed import summed_p
from ..._jax.word_primitive import words_p
from ..._jaxpr.jaxprs import Equation, inner_jaxprs, lowered_jaxpr, opened
from ..._options import Options
from . import factorizations

# Primitives that multiply matrices out of sight, in a library call or a kernel.
_HIDDEN = frozenset(
    {
        *("eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "ormqr", "qr"),
        *("schur", "svd", "tridiagonal", "linear_solve", "ragged_dot_general"),
        *("bcoo_dot_general", "bcoo_dot_general_sampled", "bcoo_spdot_general", "bcsr_dot_general"),
        *("scaled_matmul_wrapper", "dot_product_attention_fwd_wrapper", "dot_product_attention_bwd_wrapper"),
    }
)
# Their jaxprs are a kernel's, or are tied to rules that would not follow a rewrite.
_SEALED = frozenset({"pallas_call", "custom_partitioning", "call_hi_primitive"})


class ProductKind(NamedTuple):
    kind: str  # "dot", "conv", or the name of a factorization or of what hides its products
    native_because: str | None = None
    is_unreached: bool = False

    @property
    def is_visible(self) -> bool:
        return self.kind in ("dot", "conv")


def product_in(eqn: Equation, is_exact: bool = False) -> ProductKind | None:
    """`is_exact` stands for `tol=0`, which narrow types do not keep natively either."""
    name = eqn.primitive.name
    if is_mixperts(eqn):
        return ProductKind("dot")
    if name in factorizations.FORMS:
        return ProductKind(name, factorizations.obstacle(eqn))
    if name in _HIDDEN or (name in _SEALED and _holds_products(eqn)):
        kind = type(eqn.params["_prim"]).__name__ if "_prim" in eqn.params else name
        return ProductKind(kind, f"{kind} hides its products", is_unreached=True)
    if eqn.primitive not in (lax.dot_general_p, lax.conv_general_dilated_p):
        return None
    kind = "dot" if eqn.primitive is lax.dot_general_p else "conv"
    lhs, rhs, result = (x.dtype for x in avals(eqn))
    floats = [x for x in (lhs, rhs) if jnp.issubdtype(x, jnp.inexact)]
    if not jnp.issubdtype(result, jnp.inexact) or not (floats or is_exact):
        return ProductKind(kind, "integers stay as they are")
    if not is_exact and min(result.itemsize, max(x.itemsize for x in floats)) < 4:
        return ProductKind(kind, "floats of 16 bits or fewer stay as they are, unless tol=0")
    if eqn.params.get("reduction_order") is not None:
        return ProductKind(kind, "it fixes its own reduction_order", is_unreached=True)
    return ProductKind(kind)


def is_mixperts(eqn: Equation) -> bool:
    return eqn.primitive in (product_p, summed_p, words_p)


def is_sealed(eqn: Equation) -> bool:
    return eqn.primitive.name in _SEALED


def _holds_products(eqn: Equation) -> bool:
    expanded = lowered_jaxpr(eqn)
    jaxprs = inner_jaxprs(eqn.params).values() if expanded is None else [expanded]
    return any(product_in(x) or _holds_products(x) for jaxpr in jaxprs for x in opened(jaxpr).eqns)


def avals(eqn: Equation) -> tuple[Any, Any, Any]:
    """Of a product's two operands and its result."""
    return eqn.invars[0].aval, eqn.invars[1].aval, eqn.outvars[0].aval


def sizes(eqn: Equation) -> tuple[int, int, int, int]:
    """The batch, rows, inner size and columns of the matrix products that a dot or a convolution comes to."""
    lhs, rhs, result = avals(eqn)
    if eqn.primitive is summed_p:
        return *lhs.shape[:3], rhs.shape[1]
    numbers = eqn.params["dimension_numbers"]
    if eqn.primitive is lax.conv_general_dilated_p:
        groups = eqn.params["feature_group_count"] * eqn.params["batch_group_count"]
        rows, inner = _size(result, without=numbers.out_spec[1:2]), _size(rhs, without=numbers.rhs_spec[:1])
        return groups, rows, inner, rhs.shape[numbers.rhs_spec[0]] // groups
    (lhs_inner, rhs_inner), (lhs_batch, rhs_batch) = numbers
    batch, inner = (math.prod(lhs.shape[axis] for axis in axes) for axes in (lhs_batch, lhs_inner))
    return batch, _size(lhs, without=(*lhs_inner, *lhs_batch)), inner, _size(rhs, without=(*rhs_inner, *rhs_batch))


def _size(aval: Any, without: tuple[int, ...]) -> int:
    return int(math.prod(size for axis, size in enumerate(aval.shape) if axis not in without))


def dot_params_of(params: dict[str, Any]) -> dict[str, Any]:
    """`dot_general`'s, from its own or mixpert's. `precision` is ignored, and would only tell equal sites apart."""
    own = "options", "packing", "left_words"
    return {name: value for name, value in params.items() if name not in own} | {"precision": None}


def on_int8(eqn: Equation, lhs: Array, rhs: Array, options: Options, dot: Any = bind) -> Array:
    """Compute a native product's equation with `dot`, which has the signature of the primitive's `bind`."""

    def multiply(lhs: Array, rhs: Array, params: dict[str, Any]) -> Array:
        result: Array = dot(lhs, rhs, options, None, dot_params_of(params))
        return result

    if eqn.primitive is lax.conv_general_dilated_p:
        return convolve(lhs, rhs, eqn.params, eqn.outvars[0].aval, multiply)
    return multiply(lhs, rhs, eqn.params)
