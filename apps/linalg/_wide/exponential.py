"""`expm`, by scaling, a Taylor series and squaring."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from mixpert import MultiWord, wide

from ..._products import native, roundoff
from ..._scaling import exponents, shifted, times_power, top_exponents
from .._ladder import status_of
from .._result import Status
from .arithmetic import U, difference, each_word, exact_product, first, is_finite, scaled
from .outcome import Found
from .precision import Method, Value, leading

_SQUARINGS_IN_FLOATS = 96  # which a reverse derivative stores


@functools.partial(jax.jit, static_argnames="method")
def exponential(a: MultiWord, method: Method) -> Found:
    """Near the identity, only the difference from that is held, so that squaring loses no digits."""
    n, are_finite, identity = len(a), is_finite(a), jnp.eye(len(a), dtype=a.dtype)
    halvings, degree = _cheapest_series(method.eps)
    squarings = jnp.where(are_finite, _squarings(first(a), halvings), 0)
    small = scaled(each_word(lambda word: jnp.where(are_finite, word, 0), a), -squarings)

    def step(state: tuple[MultiWord, Array, Array, Array]) -> tuple[MultiWord, Array, Array, Array]:
        """A term of Horner's rule, or a squaring. Both are one product, which is compiled once."""
        rest, lacks_identity, doublings, index = state
        is_term = index < degree
        adds = lacks_identity & ~is_term & _is_far_from_identity(first(rest))
        other = rest + identity * jnp.where(is_term | adds, 1, 2 * lacks_identity)
        left = wide.where(is_term, small, wide.where(adds, other, rest))
        product = exact_product(method.products, left, other) / jnp.maximum(degree - index, 1).astype(float)
        return product, lacks_identity & ~adds, doublings + (adds | ~lacks_identity), index + 1

    def error_after(doublings: Array) -> Array:
        """Each squaring of the whole result doubles its relative error."""
        return jnp.ldexp(method.eps / 4 + 4 * U ** len(a.words) * (math.sqrt(n) + squarings), doublings)

    def goes_on(state: tuple[MultiWord, Array, Array, Array]) -> Array:
        rest, lacks_identity, doublings, index = state
        is_alive = is_finite(rest) & (lacks_identity | first(rest).any())
        return (index < degree + squarings) & is_alive & (error_after(doublings) < 1)

    start = each_word(jnp.zeros_like, a), jnp.bool(True), jnp.int32(0), jnp.int32(0)
    rest, lacks_identity, doublings, steps = lax.while_loop(goes_on, step, start)
    found = rest + identity * lacks_identity
    largest, rounding = jnp.abs(first(found)).max(), error_after(doublings) + 2 * method.eps
    # What the scaling flushed may have grown as much as the result, which may itself have underflowed.
    lost = difference(a, scaled(small, squarings)).max() * n * jnp.maximum(largest, 1)
    lost += jnp.minimum(n * float(jnp.finfo(method.precision.dtype).smallest_normal) / largest, 1)
    status = status_of(
        (~are_finite, Status.NON_FINITE), (rounding >= 1, Status.ILL_CONDITIONED), (lost <= rounding, Status.CONVERGED)
    )
    return Found(method.precision.narrowed(found), status, rounding + lost, steps, jnp.int32(1))


def _squarings(a: Array, halvings: int) -> Array:
    top = top_exponents(exponents(a), None)[0, 0]
    entries = jnp.abs(shifted(a, -top))
    return jnp.maximum(top + exponents(jnp.minimum(entries.sum(0).max(), jnp.linalg.norm(entries))) + 1 + halvings, 0)


def _is_far_from_identity(rest: Array) -> Array:
    return jnp.abs(rest.diagonal()).max() > 0.5


def _cheapest_series(eps: float) -> tuple[int, int]:
    """For a norm of `2**-halvings`, the degree whose next term is far under `eps` of the first."""

    def degree(halvings: int) -> int:
        return next(d for d in itertools.count(1) if 2.0 ** (-halvings * d) / math.factorial(d + 1) < eps / 16)

    return min(((halvings, degree(halvings)) for halvings in range(2, 20)), key=sum)


def exponential_tangent(_: Method, operands: Sequence[Value], changes: Sequence[Array], __: Any) -> Array:
    tangent: Array = jax.jvp(_in_floats, (leading(operands[0]),), (changes[0],))[1]
    return tangent


def _in_floats(a: Array) -> Array:
    """The same method in a loop of fixed length, which JAX can differentiate. Past that length it gives NaN."""
    halvings, degree = _cheapest_series(roundoff(a.dtype))
    identity, squarings = jnp.eye(len(a), dtype=a.dtype), _squarings(lax.stop_gradient(a), halvings)
    small, rest = times_power(a, -squarings), jnp.zeros_like(a)
    for index in range(degree, 0, -1):
        rest = native(small, rest + identity) / index

    def squared(rest: Array, lacks_identity: Array) -> tuple[Array, Array]:
        adds = lacks_identity & _is_far_from_identity(rest)
        rest, lacks_identity = rest + identity * adds, lacks_identity & ~adds
        return native(rest, rest + 2 * identity * lacks_identity), lacks_identity

    def step(state: tuple[Array, Array], index: Array) -> tuple[tuple[Array, Array], None]:
        return lax.cond(index < squarings, squared, lambda *state: state, *state), None

    (rest, lacks_identity), _ = lax.scan(step, (rest, jnp.bool(True)), jnp.arange(_SQUARINGS_IN_FLOATS))
    found: Array = rest + identity * lacks_identity
    return found * jnp.where(squarings > _SQUARINGS_IN_FLOATS, jnp.nan, 1).astype(a.dtype)
