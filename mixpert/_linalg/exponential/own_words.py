"""The exponential in the matrix's own words, with an estimate of its error.

A squaring turns an error E into `X E + E X`. If X is far from normal, the relative error can then grow greatly. So
*probes*, random errors of the rounding's size, go through the same squarings in floats. Their own rounding adds to
their growth, so that the estimate errs on the large side.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._words.array import WordArray, each, native, where
from ..matrices import U, chosen, positions, pseudorandom
from ..method import Method
from .series import Approximation, cheapest_series, is_far_from_identity, relative_norm, scaled_down, squarings_for

# The chance that this many probes all fall short of a typical one by a factor f is about `f**-4`.
_PROBES = 4
_SAFETY = 16


class _Power(NamedTuple):
    rest: WordArray
    lacks_identity: Array  # whether the power is `I + rest`
    doublings: Array  # the squarings since the identity was added, each of which doubles the error
    probes: Array  # in units of the words' roundoff
    hump: Array
    steps: Array


def in_own_words(a: WordArray, method: Method) -> tuple[Approximation, Array]:
    """The exponential of a finite matrix, and whether its norm is so large that the work was given up."""
    n, identity, roundoff = len(a), jnp.eye(len(a), dtype=a.dtype), U**a.count
    halvings, least_degree = cheapest_series(method.eps)
    squarings = squarings_for(a.first, halvings)
    # Each doubling doubles the series' own error, and each further term takes `halvings` doublings back.
    more_terms = jnp.clip(squarings // halvings - 1, 0, least_degree * (roundoff < method.eps))
    degree, (small, flushed) = least_degree + more_terms, scaled_down(a, squarings)
    first_probed = degree + halvings - 1  # nothing can cancel until the norm is near 1

    def probed(last: _Power, held: WordArray, lacks_identity: Array) -> Array:
        roundings = jnp.where(last.steps == first_probed, 2 * halvings, 1)
        probes = last.probes + jnp.sqrt(roundings) * _rounding_errors(held, last.steps)
        power = held.first + identity * lacks_identity
        return native(power, probes) + native(probes, power)

    def step(state: tuple[_Power, Array]) -> tuple[_Power, Array]:
        """Take a term of Horner's rule, or a squaring. Either is one product, which is thus compiled only once."""
        last = state[0]
        rest, is_term = last.rest, last.steps < degree
        adds = last.lacks_identity & ~is_term & is_far_from_identity(rest.first)
        other = rest + identity * jnp.where(is_term | adds, 1, 2 * last.lacks_identity)
        left, lacks_identity = where(is_term, small, where(adds, other, rest)), last.lacks_identity & ~adds
        product = method.products.exact(left, other) / jnp.maximum(degree - last.steps, 1).astype(float)
        probes = lax.cond(last.steps >= first_probed, probed, lambda *_: last.probes, last, left, lacks_identity)
        hump, overflows = jnp.maximum(last.hump, jnp.abs(product.first).max()), ~product.is_finite
        power = _Power(product, lacks_identity, last.doublings + ~lacks_identity, probes, hump, last.steps + 1)
        return chosen(overflows, last, power), overflows

    def is_too_large(last: _Power) -> Array:
        """Whether the doublings have magnified a rounding to the answer's precision until no digit is left."""
        return last.doublings >= 2 - math.log2(method.eps)

    def goes_on(state: tuple[_Power, Array]) -> Array:
        last, overflows = state
        is_alive = ~overflows & (last.lacks_identity | last.rest.first.any())
        return (last.steps < degree + squarings) & is_alive & ~is_too_large(last)

    zero, probes = jnp.int32(0), jnp.zeros((_PROBES, n, n), a.dtype)
    start = _Power(each(jnp.zeros_like, a), jnp.bool(True), zero, probes, jnp.float64(1), zero)
    last, overflows = lax.while_loop(goes_on, step, (start, jnp.bool(False)))
    value, squarings_left = last.rest + identity * last.lacks_identity, (degree + squarings - last.steps) * overflows
    growth = relative_norm(last.probes, value.first) / _PROBES**0.5
    # Whatever the probes say, a normal matrix's errors double.
    rounding = _SAFETY * roundoff * (growth + 1) + 4 * roundoff * 2.0**last.doublings
    error = rounding + method.eps / 4 * 2.0 ** (last.doublings - halvings * more_terms)
    return Approximation(value, squarings_left, error, flushed, last.hump, last.steps, jnp.int32(1)), is_too_large(last)


def _rounding_errors(x: WordArray, step: Array) -> Array:
    """For each probe, random errors of the size of each entry.

    Equal entries round alike, so one half of each error depends on the entry's value, and the other on its place.
    """
    sizes, seeds = jnp.abs(x.first), positions(_PROBES, 1, 1) + np.uint32(_PROBES) * step.astype(np.uint32)
    fractions = (lax.bitcast_convert_type(sizes, np.uint64) >> 20).astype(np.uint32)
    by_value, by_place = (
        pseudorandom(keys + seeds * np.uint32(0x27D4EB2F)) for keys in (fractions, positions(*x.shape))
    )
    return x.first * by_value + sizes * by_place
