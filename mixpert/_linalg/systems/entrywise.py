"""Refinement of the equations that are too small for a norm to see.

`refine` measures every entry against the largest, so a block of the problem far under the rest can be all error. A
column that has such an equation is refined again here, in twice the words and with an exponent for each entry, until

    |f - K z| <= threshold * (|K| |z| + |f|)        in every row,

with `threshold` a few times `eps**2`. That is a componentwise backward error: z is exact for data that differ by that
share in each entry, so whatever the data determine is right. Each correction is for the rows that still fail. It is
then as small as their residuals, and so is its own error, which it spreads over all of z.

Even that backward error can decide the answer, as where a tiny column magnifies its unknown. Then z is corrected by the
solution for its exact residual, which is refined in the same way, for as long as that gains digits.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ..._arithmetic.floats import precision, unit_roundoff
from ..._arithmetic.scaling import ZERO, exponents, shifted, top_exponents
from ..._words.array import WordArray, each, where
from ..matrices import chosen, only_if, random_column, ratio
from ..unbounded import Unbounded
from .refinement import Goal, Refined, Solution, correction
from .system import System, magnitudes

# In roundoffs of the doubled words, well over what their rounding leaves of a residual.
_THRESHOLD = 32
# A correction may outgrow the one before when a large row slips back over the threshold, which is rare.
_MOST_SETBACKS = 8
# To find how far a residual at the threshold may move z, f is perturbed by this many times as much. That stands clear
# of the rounding, and allows for a random direction that moves z less than most do.
_PROBE = 2.0**8


def doubtful_columns(system: System, f: Unbounded, goal: Goal, last: Refined) -> Array:
    """For each column, whether `refine` may have left it wrong."""
    z, info = last.solution.z.first, jnp.finfo(system.a.dtype)
    sizes = system.sizes(magnitudes(f.over(0).first, f.mantissa.first), magnitudes(z, z))
    # In floats, an equation within `sqrt(u)` of the largest is off by about `u**1.5`. Words that hold each equation
    # to `tol` are as good as this stage makes floats, unless the floor of `magnitudes` hides the equation's size.
    least = unit_roundoff(system.method.dtype) ** 0.5 if system.count == 1 else 2.0 ** (info.minexp // 2 + info.nmant)
    fails = (sizes > 0) & ((sizes < least * system.size(z)) | (jnp.abs(last.residual) > goal.tol * sizes))
    return fails.any(0) | ~goal.is_met(last.solution.error, last.solution.forward_error)


class _Round(NamedTuple):
    z: Unbounded
    sizes: Unbounded  # of the equations
    is_settled: Array
    step: Array  # the exponent of the last correction
    setbacks: Array
    iterations: Array


def _settle(system: System, f: Unbounded, z: Unbounded, threshold: float, floor: Array) -> _Round:
    """Refine one column until each row's residual is within `threshold` of that equation's size, or it stops gaining.

    A residual under `2**floor` counts as settled too, or an exact zero would be chased for ever.
    """

    def step(last: _Round) -> _Round:
        residual, sizes, _ = system.residual_by_rows(f, last.z, system.count)
        holds = jnp.abs(residual.over(sizes.exponent).first) <= threshold * sizes.mantissa.first
        fails = ~holds & (residual.exponent >= floor)
        top = top_exponents(jnp.where(fails, residual.exponent, ZERO), 0)
        rest = where(fails, residual.over(top), 0)
        d, count = correction(system, Goal(16 * system.eps), rest, jnp.zeros_like(rest.first))
        size = (exponents(system.size(d.first)) + top)[0, 0]
        setbacks = last.setbacks + ((size >= last.step) | ~d.is_finite)
        return _Round(last.z.plus(Unbounded.of(d, top)), sizes, ~fails.any(), size, setbacks, last.iterations + count)

    return lax.while_loop(lambda last: ~last.is_settled & (last.setbacks < _MOST_SETBACKS), step, _start(z))


def _start(z: Unbounded) -> _Round:
    no_sizes = Unbounded.of(jnp.zeros_like(z.mantissa.first.real))
    return _Round(z, no_sizes, jnp.bool(False), jnp.int32(-ZERO), jnp.int32(0), jnp.int32(0))


def share(part: Unbounded, whole: Unbounded, shifts: Array | int, is_answer: Array | bool) -> Array:
    """For each column, `max|part| / max|whole|` over the rows of the answer, with both times `2**shifts`."""
    top = top_exponents(jnp.where(is_answer, whole.exponent + shifts, ZERO), 0)
    sizes = (jnp.abs(shifted(x.mantissa.first, x.exponent + shifts - top)) for x in (part, whole))
    return ratio(*(jnp.where(is_answer, x, 0).max(0) for x in sizes))


class _Pass(NamedTuple):
    z: Unbounded
    noise: Unbounded  # an estimate of each entry's error
    change: Unbounded  # the last correction of z
    is_settled: Array
    is_gaining: Array
    passes: Array
    iterations: Array


def _solved(system: System, f: Unbounded, start: WordArray, goal: Goal, threshold: float) -> _Pass:
    """Settle one column, and then settle corrections to it until its noise is under the answer's last digit."""
    shifts, doubled, dtype = jnp.broadcast_to(goal.shifts, start.shape), 2 * system.count, start.dtype
    # Under this a residual changes no entry of the answer, even by the square of the largest condition number.
    visible = jnp.finfo(system.method.dtype).minexp - jnp.where(goal.is_answer, shifts, ZERO).max()
    floor = jnp.minimum(visible, 0) - 3 * system.count * precision(dtype)
    zero, zeros = jnp.int32(0), Unbounded.of(WordArray.of(jnp.zeros_like(start.first), doubled))

    def with_noise(sides: Unbounded, lost: Unbounded, guess: Unbounded) -> tuple[_Round, Unbounded]:
        """Settle from `guess`, and estimate each entry's error by settling again with the right side perturbed."""

        def settle(last: _Round, probe: Array) -> tuple[_Round, _Round]:
            slack = last.sizes._replace(mantissa=last.sizes.mantissa * threshold).plus(lost)
            perturbation = Unbounded.of(slack.mantissa.first * probe * random_column(len(start), dtype), slack.exponent)
            found = _settle(system, sides.plus(perturbation), last.z, threshold, floor)
            return found, found

        both = lax.scan(settle, _start(guess), jnp.array([0, _PROBE], lost.mantissa.dtype))[1]
        found, probed = (each(lambda x, i=i: x[i], both) for i in range(2))
        return found, probed.z.plus(found.z.negated())

    def largest(x: Unbounded) -> Array:
        return jnp.where(goal.is_answer, x.exponent + shifts, ZERO).max()

    def step(last: _Pass) -> _Pass:
        is_first, given = last.passes == 0, (f.in_words(doubled), _start(zeros).sizes)
        # With its noise dropped, an answer that is short, or zero, leaves a residual of exactly zero.
        z, guess = chosen(is_first, (zeros, last.z), (last.z.without(last.noise), zeros))
        sides, lost = lax.cond(is_first, lambda: given, lambda: system.residual_by_rows(f, z, doubled)[::2])
        found, noise = with_noise(sides, lost, guess)
        is_gaining = is_first | (found.is_settled & (largest(noise) < largest(last.noise) - 1))
        own = chosen(is_gaining, (z.plus(found.z), noise, found.z, found.is_settled), last[:4])
        return _Pass(*own, is_gaining, last.passes + 1, last.iterations + found.iterations)

    def goes_on(last: _Pass) -> Array:
        is_right = share(last.noise, last.z, shifts, goal.is_answer)[0] <= goal.tol / 16
        return (last.passes == 0) | (goal.checks_answer & last.is_settled & last.is_gaining & ~is_right)

    guess, no = Unbounded.of(where(jnp.isfinite(start.first), start, 0).in_words(doubled)), jnp.bool(False)
    return lax.while_loop(goes_on, step, _Pass(guess, zeros, zeros, no, no, zero, zero))


def _refine_column(system: System, f: Unbounded, z: WordArray, goal: Goal) -> Solution:
    eps = system.eps
    threshold = min(_THRESHOLD * system.method.products.residual_roundoff(eps), goal.tol / 2)
    found = _solved(system, f, z, goal, threshold)
    change = jnp.maximum(*(share(found.change, found.z, own, goal.is_answer) for own in (0, goal.shifts)))
    # The threshold holds for the doubled words, and for the last change. Rounding those takes a roundoff or two.
    error = jnp.where(found.is_settled, threshold * jnp.maximum(change, 1) + 2 * eps, 1)
    doubt = 2 * eps + share(found.noise, found.z, goal.shifts, goal.is_answer)
    forward_error = jnp.where(found.is_settled, doubt / jnp.maximum(1 - doubt, 0), jnp.inf)
    return Solution(*found.z.in_words(system.count), error, forward_error, found.iterations[None])


def refine_entrywise(system: System, f: Unbounded, goal: Goal, last: Solution, is_doubtful: Array) -> Solution:
    """`last`, the solution from `refine`, with each doubtful column refined again entry by entry."""
    shape = last.z.shape
    order, shifts = lax.top_k(is_doubtful.astype(jnp.int32), shape[1])[1], jnp.broadcast_to(goal.shifts, shape)

    def step(index: Array, columns: Solution) -> Solution:
        place = order[index]
        own_f, own_z, own_shifts = each(lambda x: x[:, place, None], (f, last.z, shifts))
        found = _refine_column(system, own_f, own_z, goal._replace(shifts=own_shifts))
        found = found._replace(iterations=found.iterations + last.iterations[place])
        return each(lambda old, new: old.at[..., place].set(new[..., 0]), columns, found)

    def each_in_turn() -> Solution:
        found: Solution = lax.fori_loop(jnp.int32(0), is_doubtful.sum(dtype=jnp.int32), step, last)
        return found

    # Without the branch, XLA would take the step for a single column out of its loop, and always run it.
    return only_if(is_doubtful.any(), each_in_turn, last) if shape[1] else last
