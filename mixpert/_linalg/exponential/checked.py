"""`expm`'s answer and status: in the matrix's own words where those are enough, and else in more."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._arithmetic.scaling import line_scales
from ..._words.array import WordArray, native, where
from ..matrices import U
from ..method import Method
from ..result import Result, Status, finished, status_of
from ..stages import may_hold, stage
from .more_words import in_more_words
from .own_words import in_own_words
from .series import Approximation

_ANSWER_ROUNDOFFS = 128  # times `1 + norm(a)`, which is about the condition number of a normal matrix


class _Attempt(NamedTuple):
    found: Approximation
    goal: Array  # the largest error that counts as converged
    is_finite: Array  # whether the matrix is
    is_too_large: Array
    needs_more: Array


def exponential(a: WordArray, method: Method) -> Result:
    """The exponential of `a` as a `Result`. Outside `jit`, the stage in more words is compiled only if it is needed."""
    attempt = _first_attempt(a, method)
    if may_hold(attempt.needs_more):
        attempt = attempt._replace(found=in_more_words(a, attempt.found, attempt.needs_more, method))
    found: Result = _judged(attempt, method)
    return found


@stage("method")
def _first_attempt(a: WordArray, method: Method) -> _Attempt:
    are_finite = a.is_finite
    found, is_too_large = in_own_words(where(are_finite, a, 0), method)
    goal = jnp.minimum(_ANSWER_ROUNDOFFS * method.eps * (1 + jnp.linalg.norm(a.first)), method.eps**0.5)
    needs_more = are_finite & ~is_too_large & ~(found.error + 2 * method.eps <= goal)
    return _Attempt(found, goal, are_finite, is_too_large, needs_more)


@stage("method")
def _judged(attempt: _Attempt, method: Method) -> Result:
    found = attempt.found
    error, is_cut_short = found.error + _lost_to_underflow(found, method) + 2 * method.eps, found.squarings_left > 0
    status = status_of(
        (~attempt.is_finite, Status.NON_FINITE),
        (attempt.is_too_large, Status.ILL_CONDITIONED),
        (is_cut_short & _must_overflow(found), Status.OVERFLOW),
        (is_cut_short | ~(found.error < 1 / 2), Status.NON_NORMAL),
        (error <= attempt.goal, Status.CONVERGED),
    )
    return finished(method, method.narrowed(found.value), status, error, found.steps, found.attempts)


def _lost_to_underflow(found: Approximation, method: Method) -> Array:
    """An estimate of the relative error from underflow. What was lost on the way may have grown as the powers did."""
    n, sizes, tiny = len(found.value), jnp.abs(found.value.first), float(np.finfo(np.float64).tiny)
    of_answer = n * (float(np.finfo(method.dtype).tiny) + tiny * found.hump) / sizes.max()
    of_answer = jnp.where(method.allows_underflow & (found.hump <= n), 0, of_answer)
    # An entry as small as 1 / hump can count. It may grow as the square of the time, and is lost while it underflows.
    of_products = n * jnp.sqrt(tiny * (found.hump / jnp.maximum(sizes.diagonal().max(), 1))) * (2 * U) ** 0.5
    lost: Array = n * found.flushed * found.hump + of_products + jnp.minimum(of_answer, 1)
    return lost


def _must_overflow(found: Approximation) -> Array:
    """Whether the answer overflows, as the next square did. Far from normal, later squares may be smaller again."""
    n, scale = len(found.value), line_scales(found.value.first, None)[0, 0]
    power, doubt = found.value.first * scale, 4 * jnp.maximum(found.error, n * U)
    is_square_known = jnp.abs(native(power, power)).max() > doubt * native(jnp.abs(power), jnp.abs(power)).max()
    least_radius = (jnp.abs(power.trace()) - doubt * jnp.abs(power).trace()) / n / scale
    grows = jnp.log2(least_radius) * 2.0**found.squarings_left > np.finfo(np.float64).maxexp
    return grows | ((found.squarings_left == 1) & is_square_known)
