"""The record that a product keeps of itself, on the device."""

from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
from jax import Array

from .._arithmetic.levels import ZERO
from .._arithmetic.rounding import holder
from .._engines.problem import Problem

NO_RUNG = -2
USUAL_RUNG = -1


class Outcome(NamedTuple):
    """The masks are (batch, lines)."""

    is_careful: Array  # whether the usual way could not serve
    rung: Array  # an index into the ladder, USUAL_RUNG or NO_RUNG
    error: Array  # the level of the largest proven error over `|a| |b|`, before the final rounding
    unproven_rows: Array
    unproven_columns: Array
    non_finite_rows: Array
    non_finite_columns: Array

    @property
    def rows(self) -> Array:
        """Those that fall back."""
        return self.unproven_rows | self.non_finite_rows

    @property
    def columns(self) -> Array:
        return self.unproven_columns | self.non_finite_columns


Product: TypeAlias = tuple[Array, Outcome]


def plain_outcome(problem: Problem, rung: int, *, is_careful: bool = False) -> Outcome:
    """No proof ran, and nothing falls back."""
    rows, columns = (jnp.zeros((problem.batch, lines), bool) for lines in (problem.rows, problem.columns))
    return Outcome(jnp.bool_(is_careful), jnp.int32(rung), jnp.int32(ZERO), rows, columns, rows, columns)


def blank_result(problem: Problem) -> Array:
    return jnp.zeros(problem.result_shape, holder(problem.result_type))
