"""One batch of matrix products, from floats to floats. It is traced with x64 on, whatever the caller's setting."""

import dataclasses

import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import narrow
from .._arithmetic.rounding import from_holder
from .._engines.panels import deal, undeal
from .careful import careful_way
from .direct import in_floats
from .exact import exact_way
from .outcome import NO_RUNG, Product, blank_result, plain_outcome
from .packing import Packing
from .setup import Setup
from .usual import usual_way


def product(setup: Setup, a: Array, b: Array, packing: Packing | None, allowed: Array) -> Product:
    """Where the setup has no careful way and needs one, the outcome says so and the result is blank."""
    problem = setup.problem
    if problem.is_empty:
        return jnp.zeros(problem.result_shape, problem.stored_type), plain_outcome(problem, NO_RUNG)
    if setup.sums_floats:
        return narrow(in_floats(problem, a, b), problem.result_type), plain_outcome(problem, NO_RUNG)
    if setup.careful and not setup.careful.ladder:
        result = setup.careful.fallback.product(setup.backend, problem, a, b)
        outcome = plain_outcome(problem, NO_RUNG)._replace(unproven_rows=jnp.ones((problem.batch, problem.rows), bool))
    elif problem.pieces > 1:
        result, outcome = _in_pieces(setup, a, b, allowed)
    else:
        result, outcome = _in_one_piece(setup, a, b, packing if setup.uses_packing else None, allowed)
    return from_holder(result, problem.stored_type), outcome


def _in_one_piece(setup: Setup, a: Array, b: Array, packing: Packing | None, allowed: Array) -> Product:
    if setup.bands is not None:
        limit = allowed if setup.needs_proof else None
        return exact_way(setup.backend, setup.problem, setup.bands, setup.usual, a, b, limit)

    def otherwise(*tops: Array) -> Product:
        if not setup.needs_proof:  # the floats have changed since they were packed
            return _in_one_piece(setup, a, b, None, allowed)
        if setup.careful is None:
            return blank_result(setup.problem), plain_outcome(setup.problem, NO_RUNG, is_careful=True)
        return careful_way(setup, setup.careful, a, b, allowed, tops)

    return otherwise() if setup.usual is None else usual_way(setup, setup.usual, a, b, packing, allowed, otherwise)


def _in_pieces(setup: Setup, a: Array, b: Array, allowed: Array) -> Product:
    shape, pieces = setup.problem.result_shape, setup.problem.pieces
    axis = shape.index(max(shape))
    name = ("batch", "rows", "columns")[axis]
    left, right = (deal(x, axis, pieces) if axis != uncut else None for x, uncut in ((a, 2), (b, 1)))

    def piece(index: Array) -> Product:
        own_a, own_b = left(index) if left else a, right(index) if right else b
        size = (own_b if axis == 2 else own_a).shape[axis]
        problem = dataclasses.replace(setup.problem, **{name: size})  # type: ignore[arg-type]
        result, outcome = _in_one_piece(dataclasses.replace(setup, problem=problem), own_a, own_b, None, allowed)
        if axis == 2:  # a lost piece is marked by its rows, which the other pieces share
            is_lost = outcome.unproven_rows.all()
            rows, columns = outcome.unproven_rows & ~is_lost, outcome.unproven_columns | is_lost
            outcome = outcome._replace(unproven_rows=rows, unproven_columns=columns)
        return result, outcome

    def joined(masks: Array, line_axis: int) -> Array:
        # A line of the operand that was not cut counts as lost if any piece lost it.
        return undeal(masks, min(axis, 1), shape[axis]) if axis in (0, line_axis) else jnp.any(masks, 0)

    results, outcomes = lax.map(piece, jnp.arange(pieces, dtype=jnp.int32))
    masks = (joined(x, line_axis) for x, line_axis in zip(outcomes[3:], (1, 2, 1, 2), strict=True))
    return undeal(results, axis, shape[axis]), outcomes._make([*(x.max() for x in outcomes[:3]), *masks])
