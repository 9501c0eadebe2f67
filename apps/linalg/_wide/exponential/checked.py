"""`expm`'s answer and status: in the matrix's own words where those are enough, and else in more."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mixpert import MultiWord

from ...._products import native
from ...._scaling import line_scales
from ..._ladder import status_of
from ..._result import Status
from ..arithmetic import U, each_word, first, is_finite
from ..outcome import Found
from ..precision import Method
from .more_words import in_more_words
from .own_words import in_own_words
from .series import Approximation

_ANSWER_ROUNDOFFS = 128  # times `1 + norm(a)`, which is about the condition number of a normal matrix


class _Attempt(NamedTuple):
    found: Approximation
    goal: Array  # for its error
    fault: Array  # the input's status, which is STALLED if it has none
    needs_more: Array


def exponential(a: MultiWord, method: Method) -> Found:
    """Outside `jit`, a matrix that needs no more words does not wait for that stage to compile."""
    attempt = _first_attempt(a, method)
    if isinstance(attempt.needs_more, jax.core.Tracer) or jax.device_get(attempt.needs_more):
        attempt = attempt._replace(found=in_more_words(a, attempt.found, attempt.needs_more, method))
    found: Found = _judged(attempt, method)
    return found


@functools.partial(jax.jit, static_argnames="method")
def _first_attempt(a: MultiWord, method: Method) -> _Attempt:
    are_finite = is_finite(a)
    found, is_too_large = in_own_words(each_word(lambda word: jnp.where(are_finite, word, 0), a), method)
    goal = jnp.minimum(_ANSWER_ROUNDOFFS * method.eps * (1 + jnp.linalg.norm(first(a))), method.eps**0.5)
    fault = status_of((~are_finite, Status.NON_FINITE), (is_too_large, Status.ILL_CONDITIONED))
    return _Attempt(found, goal, fault, (fault == int(Status.STALLED)) & ~(found.error + 2 * method.eps <= goal))


@functools.partial(jax.jit, static_argnames="method")
def _judged(attempt: _Attempt, method: Method) -> Found:
    found = attempt.found
    error, is_cut_short = found.error + _lost_to_underflow(found, method) + 2 * method.eps, found.squarings_left > 0
    status = status_of(
        (is_cut_short & _must_overflow(found), Status.OVERFLOW),
        (is_cut_short | ~(found.error < 1 / 2), Status.NON_NORMAL),
        (error <= attempt.goal, Status.CONVERGED),
    )
    status = jnp.where(attempt.fault == int(Status.STALLED), status, attempt.fault)
    return Found(method.precision.narrowed(found.value), status, error, found.steps, found.attempts)


def _lost_to_underflow(found: Approximation, method: Method) -> Array:
    """Relative to the answer. What was lost on the way may have grown as much as the powers did."""
    n, sizes, tiny = len(found.value), jnp.abs(first(found.value)), float(np.finfo(np.float64).tiny)
    of_answer = n * (float(np.finfo(method.precision.dtype).tiny) + tiny * found.hump) / sizes.max()
    # An entry as small as 1 / hump can count. It may grow as the square of the time, and is lost while it underflows.
    of_products = n * jnp.sqrt(tiny * (found.hump / jnp.maximum(sizes.diagonal().max(), 1))) * (2 * U) ** 0.5
    lost: Array = n * found.flushed * found.hump + of_products + jnp.minimum(of_answer, 1)
    return lost


def _must_overflow(found: Approximation) -> Array:
    """Whether the answer overflows, as the next square did. Far from normal, later squares may be smaller again."""
    n, scale = len(found.value), line_scales(first(found.value), None)[0, 0]
    power, doubt = first(found.value) * scale, 4 * jnp.maximum(found.error, n * U)
    is_square_known = jnp.abs(native(power, power)).max() > doubt * native(jnp.abs(power), jnp.abs(power)).max()
    least_radius = (jnp.abs(power.trace()) - doubt * jnp.abs(power).trace()) / n / scale
    grows = jnp.log2(least_radius) * 2.0**found.squarings_left > np.finfo(np.float64).maxexp
    return grows | ((found.squarings_left == 1) & is_square_known)
