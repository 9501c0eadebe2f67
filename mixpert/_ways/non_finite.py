"""The entries that Inf and NaN reach, for a way that never falls back."""

import functools

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.exact import unpacked
from .._arithmetic.floats import joined, real_parts, terms_by_part
from .._engines.backends.interface import Backend, Scratch
from .._engines.operand import Inputs
from .._engines.panels import in_panels, plan_panels


def with_non_finite(backend: Backend, a: Array, b: Array, result: Array) -> Array:
    """With each finite value replaced by its sign, only the non-finite terms can make an entry non-finite."""
    parts = len(real_parts(result))

    def signs(values: Array) -> list[Array]:
        own = [_sign(x) for x in real_parts(values)]
        return own + [jnp.zeros_like(own[0])] * (parts - len(own))

    def panel(left: Inputs, right: Inputs) -> list[Array]:
        multiply = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
        totals = terms_by_part(multiply, signs(left.first), signs(right.first))
        return [jnp.where(lax.is_finite(x), 0, x).astype(jnp.float16) for x in totals]

    panels = plan_panels(backend, a, b, Scratch(4 * parts, 4 * parts, 4 * parts**2))
    own = zip(in_panels(panel, Inputs((a,), "left"), Inputs((b,), "right"), panels), real_parts(result), strict=True)
    return joined(
        [jnp.where(total == total, jnp.where(total == 0, x, total.astype(x.dtype)), jnp.nan) for total, x in own]
    )


def _sign(values: Array) -> Array:
    x = unpacked(values)
    size = jnp.where(x.is_finite, jnp.float32(x.significand != 0), jnp.where(x.significand == 0, jnp.inf, jnp.nan))
    return jnp.where(x.negative, -size, size)
