"""`expm`, by scaling, a Taylor series and squaring."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
from jax import Array, lax

from mixpert import MultiWord, wide

from ..._scaling import exponents, shifted, top_exponents
from .._ladder import status_of
from .._result import Status
from .arithmetic import U, each_word, exact_product, first, is_finite, scaled, sizes
from .outcome import Found
from .precision import Method, Value, leading


@functools.partial(jax.jit, static_argnames="method")
def exponential(a: MultiWord, method: Method) -> Found:
    """Near the identity, only the difference from that is held, so that squaring loses no digits."""
    n, are_finite, identity = len(a), is_finite(a), jnp.eye(len(a), dtype=a.dtype)
    halvings, degree = _cheapest_series(method.eps)
    top = top_exponents(sizes(a), None)[0, 0]
    entries = jnp.abs(shifted(first(a), -top))
    norm = jnp.minimum(entries.sum(0).max(), jnp.linalg.norm(entries))
    squarings = jnp.where(are_finite, jnp.maximum(top + exponents(norm) + 1 + halvings, 0), 0)
    small = scaled(each_word(lambda word: jnp.where(are_finite, word, 0), a), -squarings)

    def step(state: tuple[MultiWord, Array, Array, Array]) -> tuple[MultiWord, Array, Array, Array]:
        """A term of Horner's rule, or a squaring. Both are one product, which is compiled once."""
        rest, lacks_identity, doublings, index = state
        is_term = index < degree
        adds = lacks_identity & ~is_term & (jnp.abs(first(rest).diagonal()).max() > 0.5)
        other = rest + identity * jnp.where(is_term | adds, 1, 2 * lacks_identity)
        left = wide.where(is_term, small, wide.where(adds, other, rest))
        product = exact_product(method.products, left, other) / jnp.maximum(degree - index, 1).astype(float)
        return product, lacks_identity & ~adds, doublings + (adds | ~lacks_identity), index + 1

    def goes_on(state: tuple[MultiWord, Array, Array, Array]) -> Array:
        return (state[3] < degree + squarings) & is_finite(state[0])

    start = each_word(jnp.zeros_like, a), jnp.bool(True), jnp.int32(0), jnp.int32(0)
    rest, lacks_identity, doublings, steps = lax.while_loop(goes_on, step, start)
    found = rest + identity * lacks_identity
    # Each squaring of the whole result doubles its relative error.
    error = jnp.ldexp(method.eps / 4 + 4 * U ** len(a.words) * (math.sqrt(n) + squarings), doublings) + 2 * method.eps
    is_resolved = (error < 1) | ~first(found).any()
    status = status_of((~are_finite, Status.NON_FINITE), (is_resolved, Status.CONVERGED))
    return Found(method.precision.narrowed(found), status, error, steps, jnp.int32(1))


def _cheapest_series(eps: float) -> tuple[int, int]:
    """For a norm of `2**-halvings`, the degree whose next term is far under `eps` of the first."""

    def degree(halvings: int) -> int:
        return next(d for d in itertools.count(1) if 2.0 ** (-halvings * d) / math.factorial(d + 1) < eps / 16)

    return min(((halvings, degree(halvings)) for halvings in range(2, 20)), key=sum)


def exponential_tangent(_: Method, operands: Sequence[Value], changes: Sequence[Array], __: Any) -> Array:
    in_floats = functools.partial(jax.scipy.linalg.expm, max_squarings=64)
    with jax.default_matmul_precision("highest"):
        tangent: Array = jax.jvp(in_floats, (leading(operands[0]),), (changes[0],))[1]
    return tangent
