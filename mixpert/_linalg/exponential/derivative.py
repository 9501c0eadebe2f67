"""The derivative of `expm`, from the same method in floats."""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._words.array import native
from ..method import Method
from .series import cheapest_series, is_far_from_identity

_MOST_SQUARINGS = 96  # a reverse derivative stores this many matrices


def exponential_tangent(method: Method, a: Array, direction: Array, value: Array) -> Array:
    """The derivative of `expm` at `a` along `direction`, where `value` is the exponential.

    It is NaN where floats get the exponential itself wrong, since they then get the derivative as wrong.
    """
    u = method.eps
    rough, tangent = jax.jvp(functools.partial(_in_floats, u), (a,), (direction,))
    a, rough, right = lax.stop_gradient((a, rough, value))
    allowed = jnp.clip(16 * u * jnp.linalg.norm(a), 2.0 ** (math.frexp(u)[1] // 2), 2.0**-6) * jnp.abs(right).max()
    is_near = jnp.abs(rough - right).max() <= allowed + len(a) * jnp.finfo(a.dtype).tiny
    checked: Array = tangent * jnp.where(is_near, 1, jnp.nan).astype(a.dtype)
    return checked


def _in_floats(u: float, a: Array) -> Array:
    """The exponential by a loop of fixed length, which JAX can differentiate. Past that length it gives NaN."""
    halvings, degree = cheapest_series(u)
    identity, sizes = jnp.eye(len(a), dtype=a.dtype), jnp.abs(lax.stop_gradient(a))
    squarings = jnp.maximum(jnp.frexp(sizes.sum(0).max())[1] + halvings, 0)
    small, rest = a * jnp.ldexp(jnp.ones((), sizes.dtype), -squarings), jnp.zeros_like(a)
    for index in range(degree, 0, -1):
        rest = native(small, rest + identity) / index

    def squared(rest: Array, lacks_identity: Array) -> tuple[Array, Array]:
        adds = lacks_identity & is_far_from_identity(rest)
        rest, lacks_identity = rest + identity * adds, lacks_identity & ~adds
        return native(rest, rest + 2 * identity * lacks_identity), lacks_identity

    def step(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        return lax.cond(index < squarings, squared, lambda *state: state, *state), None

    (rest, lacks_identity), _ = lax.scan(step, (rest, jnp.bool(True)), jnp.arange(_MOST_SQUARINGS))
    found: Array = rest + identity * lacks_identity
    return found * jnp.where(squarings > _MOST_SQUARINGS, jnp.nan, 1).astype(a.dtype)
