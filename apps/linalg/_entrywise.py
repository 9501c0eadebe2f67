"""Refinement of the equations that are too small for a norm to see.

`refine` measures every entry against the largest, so a block of the problem far under the rest can be all error. A
column that has such an equation is refined again here, in two words and with an exponent for each entry, until

    |f - K z| <= level * (|K| |z| + |f|)        in every row,

with `level` a few times `u**2`. Then z is exact for data that differ by that share in each entry, so whatever the data
determine is right. Each correction is for the rows that still fail. It is then as small as their residuals, and so
is its own error, which it spreads over all of z.

Even that difference can decide the answer, as where a tiny column magnifies its unknown. Then z is corrected by the
solution for its exact residual, which is refined in the same way, for as long as that gains digits.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._input import Words
from .._products import roundoff
from .._scaling import ZERO, exponents, shifted, surviving, top_exponents
from ._ladder import Attempt, chosen, status_of
from ._refine import Goal, System, correction, ratio
from ._regular import random_column
from ._result import Status
from ._unbounded import ExactRows, Rows, Unbounded

# Twice what a residual's product may be off by, in its roundoffs.
_LEVEL = 32
# A correction may outgrow the one before when a large row slips back over the level, which is rare.
_MOST_SETBACKS = 8
# To find how far the level may move z, f is moved by this many times the level. That stands clear of the rounding, and
# allows for a random direction that moves z less than most do.
_PROBE = 2.0**8


class Equations(NamedTuple):
    """The equilibrated K by its rows, with nothing flushed."""

    sizes: Callable[[Array, Array], Array]  # from |f| and |z|, `|f| + |K| |z|`. A row that needs no check gets 0
    residual: Callable[[Unbounded, Unbounded], Rows]  # from one column of f and of z
    exact_residual: Callable[[Unbounded, Unbounded], ExactRows]
    roundoff: float  # of `residual`
    has_low_words: Array | bool  # which `refine` leaves out


def has_low_words(a: Words) -> Array | bool:
    return a.low is not None and (a.low != 0).any()


def magnitudes(scaled: Array, given: Array) -> Array:
    """`|scaled|`, with a floor where `given` is not zero, so that no product of two underflows."""
    floor = 2.0 ** (jnp.finfo(scaled.dtype).minexp // 2)
    return jnp.where(exponents(given) == ZERO, 0, jnp.maximum(jnp.abs(scaled), floor))


def doubtful_columns(system: System, equations: Equations, f: Unbounded, goal: Goal, last: Attempt) -> Array:
    """Those that `refine` may have left wrong. An equation within `sqrt(u)` of the largest is off by about `u**1.5`."""
    z, residual = last.value, cast(Array, last.residual)
    sizes = equations.sizes(magnitudes(f.rounded(), f.high), magnitudes(z, z))
    is_small = sizes < roundoff(goal.dtype or z.dtype) ** 0.5 * system.size(z)
    fails = (sizes > 0) & (is_small | (jnp.abs(residual) > goal.tol * sizes))
    is_doubtful: Array = fails.any(0) | ~(last.error <= goal.tol) | equations.has_low_words | (f.low != 0).any(0)
    if goal.checks_answer:
        is_doubtful |= ~(cast(Array, last.forward_error) <= goal.tol)
    return is_doubtful & (last.status <= int(Status.STALLED))


class _Round(NamedTuple):
    z: Unbounded
    sizes: Unbounded  # of the equations
    is_settled: Array
    step: Array  # the exponent of the last correction
    setbacks: Array
    iterations: Array


def _settle(system: System, equations: Equations, f: Unbounded, z: Unbounded, level: float, floor: Array) -> _Round:
    """Refine one column. A residual under `2**floor` is settled too, or an exact zero would be chased for ever."""
    goal = Goal(16 * roundoff(z.high.dtype))

    def step(last: _Round) -> _Round:
        rows = equations.residual(f, last.z)
        own = exponents(rows.residual) + rows.exponent
        fails = ~(jnp.abs(rows.residual) <= level * rows.size) & (own >= floor)
        top = top_exponents(jnp.where(fails, own, ZERO), 0)
        rest = shifted(jnp.where(fails, rows.residual, 0), rows.exponent - top)
        d, count = correction(system, goal, rest, jnp.zeros_like(rest))
        size = (exponents(system.size(d)) + top)[0, 0]
        return _Round(
            last.z.plus(Unbounded.of(Words(d), top)),
            Unbounded.of(Words(rows.size.astype(d.dtype)), rows.exponent),
            ~fails.any(),
            size,
            last.setbacks + ((size >= last.step) | ~jnp.isfinite(d).all()),
            last.iterations + count,
        )

    start = _Round(z, f, jnp.bool(False), jnp.int32(-ZERO), jnp.int32(0), jnp.int32(0))
    return lax.while_loop(lambda last: ~last.is_settled & (last.setbacks < _MOST_SETBACKS), step, start)


def _share(part: Unbounded, whole: Unbounded, shifts: Array | int, is_answer: Array | bool) -> Array:
    """The largest entry of one over that of the other, both times `2**shifts`."""
    top = top_exponents(jnp.where(is_answer, whole.exponent + shifts, ZERO), 0)
    sizes = (jnp.where(is_answer, jnp.abs(shifted(x.high, x.exponent + shifts - top)), 0) for x in (part, whole))
    return ratio(*(x.max() for x in sizes))


class _Solution(NamedTuple):
    z: Unbounded
    noise: Unbounded  # an estimate of each entry's error
    change: Unbounded  # the last that was made to z
    is_settled: Array
    is_gaining: Array
    passes: Array
    iterations: Array


def _solved(system: System, equations: Equations, f: Unbounded, start: Array, goal: Goal, level: float) -> _Solution:
    """Settle one column, and then settle corrections to it until its noise is under the answer's last digit."""
    info, shifts = jnp.finfo(start.dtype), jnp.broadcast_to(goal.shifts, start.shape)
    # Under this a residual changes no entry of the answer, even by the square of the largest condition number.
    visible = jnp.finfo(goal.dtype or start.dtype).minexp - jnp.where(goal.is_answer, shifts, ZERO).max()
    floor = jnp.minimum(visible, 0) - 3 * info.nmant
    zero, zeros = jnp.int32(0), Unbounded.of(Words(jnp.zeros_like(start)))

    def with_noise(rows: ExactRows, guess: Unbounded) -> tuple[_Round, Unbounded]:
        def settle(last: _Round, probe: Array) -> tuple[_Round, _Round]:
            slack = last.sizes._replace(high=last.sizes.high * level).plus(rows.lost)
            moved = Unbounded.of(Words(slack.high * probe * random_column(len(start), start.dtype)), slack.exponent)
            found = _settle(system, equations, rows.residual.plus(moved), last.z, level, floor)
            return found, found

        first = _Round(guess, zeros, jnp.bool(False), zero, zero, zero)
        both = lax.scan(settle, first, jnp.array([0, _PROBE], info.dtype))[1]
        found, probed = (jax.tree.map(lambda x, i=i: x[i], both) for i in range(2))
        return found, probed.z.plus(found.z.negated())

    def largest(x: Unbounded) -> Array:
        return jnp.where(goal.is_answer, x.exponent + shifts, ZERO).max()

    def step(last: _Solution) -> _Solution:
        is_first, rows = last.passes == 0, ExactRows(f, zeros)
        # With its noise dropped, an answer that is short, or zero, leaves a residual of exactly zero.
        z, guess = chosen(is_first, (zeros, last.z), (last.z.without(last.noise), zeros))
        if goal.checks_answer:
            rows = lax.cond(is_first, lambda: ExactRows(f, zeros), lambda: equations.exact_residual(f, z))
        found, noise = with_noise(rows, guess)
        is_gaining = is_first | (found.is_settled & (largest(noise) < largest(last.noise) - 1))
        own = chosen(is_gaining, (z.plus(found.z), noise, found.z, found.is_settled), last[:4])
        return _Solution(*own, is_gaining, last.passes + 1, last.iterations + found.iterations)

    def goes_on(last: _Solution) -> Array:
        is_right = _share(last.noise, last.z, shifts, goal.is_answer) <= goal.tol / 16
        return (last.passes == 0) | (goal.checks_answer & last.is_settled & last.is_gaining & ~is_right)

    guess, no = Unbounded.of(Words(jnp.where(jnp.isfinite(start), start, 0))), jnp.bool(False)
    return lax.while_loop(goes_on, step, _Solution(guess, zeros, zeros, no, no, zero, zero))


class _Column(NamedTuple):
    z: Array
    exponent: Array
    status: Array
    error: Array
    forward_error: Array
    iterations: Array


def _refine_column(system: System, equations: Equations, f: Unbounded, z: Array, goal: Goal) -> _Column:
    u, level, shifts = roundoff(z.dtype), min(_LEVEL * equations.roundoff, goal.tol / 2), goal.shifts
    found = _solved(system, equations, f, z, goal, level)
    exact = found.z

    def share(part: Unbounded) -> Array:
        """Of the answer, in the equilibrated units or the caller's."""
        return jnp.maximum(*(_share(part, exact, own, goal.is_answer) for own in (0, shifts)))

    kept = surviving(exact.high, jnp.where(goal.is_answer, exact.exponent + shifts, 0), goal.dtype or z.dtype)
    loss = share(exact._replace(high=exact.high - kept))
    # The level holds for both words, and for the last change. The second roundoff covers the residual's own error.
    error = jnp.where(found.is_settled, level * jnp.maximum(share(found.change), 1) + 2 * u + 2 * loss, 1)
    noise = _share(found.noise, exact, shifts, goal.is_answer)
    doubt = 2 * u + loss + noise
    forward_error = jnp.where(found.is_settled, doubt / jnp.maximum(1 - doubt, 0), jnp.inf)
    status = status_of(
        ((error <= goal.tol) & ((forward_error <= goal.tol) | (not goal.checks_answer)), Status.CONVERGED),
        (found.is_settled & (loss > noise * goal.checks_answer), Status.UNDERFLOW),
    )
    return _Column(kept, exact.exponent, status, error, forward_error, found.iterations)


def refine_entrywise(
    system: System, equations: Equations, f: Unbounded, goal: Goal, last: Attempt, is_doubtful: Array
) -> tuple[Attempt, Array]:
    """Go on from what `refine` found. The new value is z over `2**exponent`, which comes with it."""
    shape, count = last.value.shape, is_doubtful.sum(dtype=jnp.int32)
    order, shifts = lax.top_k(is_doubtful.astype(jnp.int32), shape[1])[1], jnp.broadcast_to(goal.shifts, shape)

    def step(index: Array, columns: _Column) -> _Column:
        place = order[index]
        own_f, own_z, own_shifts = jax.tree.map(lambda x: x[:, place, None], (f, last.value, shifts))
        found = _refine_column(system, equations, own_f, own_z, goal._replace(shifts=own_shifts))
        return _Column(
            *(old.at[..., place].set(new.reshape(old.shape[:-1])) for old, new in zip(columns, found, strict=True))
        )

    none = jnp.zeros(shape[1], jnp.int32)
    columns = _Column(last.value, jnp.zeros(shape, jnp.int32), none, last.error, cast(Array, last.forward_error), none)
    if shape[1]:
        columns = lax.fori_loop(jnp.int32(0), count, step, columns)
    status = jnp.where(is_doubtful.any(), columns.status.max(initial=0), last.status)
    iterations = last.iterations + columns.iterations.max(initial=0)
    return Attempt(columns.z, status, columns.error, iterations, columns.forward_error), columns.exponent
