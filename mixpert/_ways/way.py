"""What a way is: a frozen plan for one batch of matrix products, which can run and can say what it did."""

import abc
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.floats import holder
from .._arithmetic.levels import ZERO
from .._engines.backends.interface import Backend
from .._engines.cpu.backend import CpuBackend
from .._engines.problem import Problem
from .._options import Options
from .explanation import Explanation, Line
from .packing import Packing


class Outcome(NamedTuple):
    """The record that a product keeps of itself, on the device. The masks are (batch, lines)."""

    is_usual: Array  # whether the way's first attempt served, such as the usual way's configuration
    is_compiled: Array  # whether the compiled CPU engine multiplied
    chosen_products: Array  # the real INT8 products of a configuration that the data chose, or else 0
    error: Array  # the level of the largest proven error over `|a| |b|`, before the final rounding
    unproven_rows: Array
    unproven_columns: Array
    non_finite_rows: Array
    non_finite_columns: Array

    @property
    def lost_rows(self) -> Array:
        """The rows that fall back."""
        return self.unproven_rows | self.non_finite_rows

    @property
    def lost_columns(self) -> Array:
        return self.unproven_columns | self.non_finite_columns


Values: TypeAlias = Any
"""An array, or in a problem of several words a tuple of them, the heaviest first."""

Product: TypeAlias = tuple[Values, Outcome]


@dataclass(frozen=True)
class Way(abc.ABC):
    """It holds all that is settled when a product is compiled. The tolerance is not: it is an argument of `run`."""

    problem: Problem
    backend: Backend

    can_fall_back: ClassVar[bool] = False
    has_fixed_order: ClassVar[bool] = False  # whether reordering the terms could change a bit

    @abc.abstractmethod
    def run(self, a: Values, b: Values, packing: Packing | None, allowed: Array) -> Product:
        """Trace the product, in the holder of the result's type, and return it with the record of what ran.

        `allowed` is the level of the error, before the final rounding, that keeps `tol`. x64 is on.
        """

    @abc.abstractmethod
    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        """Put in words an outcome that has been copied to the host."""

    def halves(self) -> "tuple[Way, Way] | None":
        """Two ways that can be compiled apart. The second has to run only where the first's outcome is not usual."""
        return None

    def _blank(self) -> Array:
        return jnp.zeros(self.problem.result_shape, holder(self.problem.result_type))

    def _outcome(self, **fields: Array) -> Outcome:
        """A record in which, but for these fields, nothing ran and nothing falls back."""
        rows, columns = (jnp.zeros((self.problem.batch, n), bool) for n in (self.problem.rows, self.problem.columns))
        no, masks = jnp.bool_(False), (rows, columns) * 2
        return Outcome(no, no, jnp.int32(0), jnp.int32(ZERO), *masks)._replace(**fields)

    def _explanation(self, outcome: Outcome, options: Options, **fields: Any) -> Explanation:
        """An explanation with these fields, and with the others as they are where nothing falls back."""
        defaults: dict[str, Any] = {
            "config": None,
            "products": 0,
            "int8_share": 1.0,
            "bound": "entrywise" if options.needs_proof else "normwise",
            "tol": None if options.config and options.tol is None else options.tolerance(self.problem.result_type),
            "backend": self.backend.name,
            "kernel": self.backend.kernel if isinstance(self.backend, CpuBackend) and outcome.is_compiled else None,
            "fallback": None,
            "unproven_rows": _marked(outcome.unproven_rows & ~outcome.non_finite_rows),
            "unproven_columns": _marked(outcome.unproven_columns & ~outcome.non_finite_columns),
            "non_finite_rows": _marked(outcome.non_finite_rows),
            "non_finite_columns": _marked(outcome.non_finite_columns),
        }
        return Explanation(**(defaults | fields))


@dataclass(frozen=True)
class EmptyWay(Way):
    def run(self, a: Values, b: Values, packing: Packing | None, allowed: Array) -> Product:
        words = self.problem.words
        return self._blank() if words == 1 else (self._blank(),) * words, self._outcome()

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        return self._explanation(outcome, options, error_bound=0.0, reason="The product has no terms.")


def _marked(mask: Array) -> tuple[Line, ...]:
    return tuple((batch, line) for batch, line in np.argwhere(mask).tolist())
