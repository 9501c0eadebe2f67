"""A CPU takes subnormal floats for zero. So a product of floats that has any is the sum of four *rounds*:

    normal * normal  +  (subnormal / eps) * (normal * eps)  +  (normal * eps) * (subnormal / eps)  +  Inf and NaN

Each term is zero in all rounds but one, and adding a zero rounds nothing, so a sum's error bound stays as it is.
What is left out, or lost in `normal * eps`, belongs to terms that underflow.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from ..._arithmetic.floats import holds_tiny, joined, raised, real_parts
from ..._engines.backends.interface import Backend, Terms
from ..._engines.operand import Side

_Sum = TypeVar("_Sum")

_WHOLE = 0  # the one round that stands for all four where nothing is subnormal


def has_subnormals(backend: Backend, a: Array, b: Array) -> Array:
    found = (backend.reduce(lambda x: Terms({"tiny": holds_tiny([x]).astype(jnp.int32)}), [x], 2) for x in (a, b))
    return functools.reduce(lax.max, (x["tiny"].max() for x in found)) > 0


def over_rounds(add: Callable[[Array, _Sum], _Sum], zero: _Sum, are_needed: Array | bool) -> _Sum:
    first, stop = (jnp.where(are_needed, x, y) for x, y in ((1, _WHOLE), (5, _WHOLE + 1)))
    total: _Sum = lax.fori_loop(first, stop, add, zero)
    return total


def in_round(index: Array, values: Array, side: Side) -> Array:
    def of_part(x: Array) -> Array:
        info, (lifted, factor), is_finite = jnp.finfo(x.dtype), raised(x), lax.is_finite(x)
        normal, subnormal = jnp.where(is_finite & (factor == 1), x, 0), jnp.where(factor == 1, 0, lifted)
        crossed = (subnormal, normal * info.eps) if side == "left" else (normal * info.eps, subnormal)
        signs = jnp.where(is_finite, jnp.sign(lifted) * info.smallest_normal, x)  # two of which multiply to zero
        return lax.select_n(index.astype(jnp.int32), x, normal, *crossed, signs)

    return joined(list(map(of_part, real_parts(values))))
