"""The derivative of `expm`, from the same method in floats."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from ...._products import native, roundoff
from ...._scaling import times_power
from ..precision import Method, Value, leading
from .series import cheapest_series, is_far_from_identity, squarings_for

_MOST_SQUARINGS = 96  # which a reverse derivative stores


def exponential_tangent(_: Method, operands: Sequence[Value], changes: Sequence[Array], value: Value) -> Array:
    """It is NaN where floats get the exponential itself wrong, since they then get this as wrong."""
    a, u = leading(operands[0]), roundoff(changes[0].dtype)
    rough, tangent = jax.jvp(_in_floats, (a,), (changes[0],))
    a, rough, right = lax.stop_gradient((a, rough, leading(value)))
    allowed = jnp.clip(16 * u * jnp.linalg.norm(a), u**0.5, 2.0**-6) * jnp.abs(right).max()
    is_near = jnp.abs(rough - right).max() <= allowed + len(a) * jnp.finfo(a.dtype).tiny
    checked: Array = tangent * jnp.where(is_near, 1, jnp.nan).astype(a.dtype)
    return checked


def _in_floats(a: Array) -> Array:
    """The exponential by a loop of fixed length, which JAX can differentiate. Past that length it gives NaN."""
    halvings, degree = cheapest_series(roundoff(a.dtype))
    identity, squarings = jnp.eye(len(a), dtype=a.dtype), squarings_for(lax.stop_gradient(a), halvings)
    small, rest = times_power(a, -squarings), jnp.zeros_like(a)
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
