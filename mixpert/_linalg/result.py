"""What a solver returns."""

import enum
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from .._arithmetic.floats import real_type
from .._arithmetic.settings import unchecked
from .._words.array import WordArray, each
from .method import Method
from .products import Config


class Status(enum.IntEnum):
    CONVERGED = 0
    STALLED = 1
    NON_FINITE = 2
    SINGULAR = 3
    INDEFINITE = 4
    ASYMMETRIC = 5
    OVERFLOW = 6
    UNDERFLOW = 7
    ILL_CONDITIONED = 8
    NON_NORMAL = 9


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """A solver's answer, with its status, its error and the work that it took.

    Attributes:
        value: The answer: an array, or a tuple of them. It is NaN unless `status` is CONVERGED or STALLED.
        status: A `Status`, as an integer array.
        error: The error reached, as each function defines it.
        forward_error: From `solve` and `lstsq`, an estimate of `max|value - exact| / max|exact|` in the worst column.
        iterations: The corrections made with the last factorisation, the first solve included.
        attempts: How many times a matrix was factored in floats, or its exponential worked out.
        int8_share: The share of the multiply-adds that ran on INT8, counting an emulated one once. It is None, and the
            ladder is empty, where the products are exact ones, whose cost depends on the data.
        ladder: For each way to factor, cheapest first, the configurations of its updates. Native products have none.
        check: The configuration of the products that measured `error`, or None if they were native or double words.
        words: The count of words in each array of `value`, which is 1 for plain floats.
    """

    value: Any
    status: Array
    error: Array
    forward_error: Array | None = None
    iterations: Array
    attempts: Array
    int8_share: Array | None = None
    ladder: tuple[tuple[Config, ...], ...] = field(default=(), metadata={"static": True})
    check: Config | None = field(default=None, metadata={"static": True})
    words: int = field(default=1, metadata={"static": True})

    @property
    @unchecked()
    def converged(self) -> Array:
        return self.status == int(Status.CONVERGED)

    @property
    @unchecked()
    def configs(self) -> tuple[Config, ...]:
        """The configurations that ran: each factorisation's in turn, then the check's. Read it outside `jit`."""
        factored = (config for rung in self.ladder[: int(self.attempts.max())] for config in rung)
        return (*factored, *([self.check] if self.check else []))

    @unchecked()
    def __repr__(self) -> str:
        if isinstance(self.status, jax.core.Tracer) or self.status.ndim:
            return f"Result(value={self.value!r}, converged={self.converged!r})"
        forward = "" if self.forward_error is None else f"forward_error={self.forward_error:.2g}, "
        parts = self.value if isinstance(self.value, tuple) else (self.value,)
        types = ", ".join(str(jax.typeof(jax.tree.leaves(x)[0])) for x in parts)
        int8 = "" if self.int8_share is None else f", configs={self.configs}, int8_share={self.int8_share:.2f}"
        return (
            f"Result(value={types if len(parts) == 1 else f'({types})'}, {f'words={self.words}, ' * (self.words > 1)}"
            f"converged={self.converged}, error={self.error:.2g}, {forward}iterations={self.iterations}{int8})"
        )


def status_of(*cases: tuple[Array | bool, Status]) -> Array:
    """The status of the first case whose condition holds, or else STALLED."""
    status: Array = jnp.int32(int(Status.STALLED))
    for holds, case in reversed(cases):
        status = jnp.where(holds, jnp.int32(int(case)), status)
    return status


def has_value(status: Array) -> Array:
    return status <= int(Status.STALLED)


def finished(
    method: Method,
    value: Any,
    status: Array,
    error: Array,
    iterations: Array | int = 0,
    attempts: Array | int = 1,
    *,
    forward_error: Array | None = None,
    answer: WordArray | None = None,
    **others: Any,
) -> Result:
    """Build a solver's `Result`, whose value is NaN for a failure.

    Inf or NaN in `answer`, which is by default all of `value`, turns CONVERGED or STALLED into OVERFLOW.
    """
    are_finite = jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(value if answer is None else answer)]).all()
    status = jnp.where(has_value(status) & ~are_finite, jnp.int32(int(Status.OVERFLOW)), status)

    def final(error: Array) -> Array:
        """The largest error of any column, rounded up since it may be a bound. A failure or NaN gives Inf."""
        worst = error.max(initial=0) * (1 + 2.0**-20)
        return jnp.where(has_value(status) & (worst == worst), worst, jnp.inf).astype(real_type(method.dtype))

    return Result(
        value=each(lambda x: jnp.where(has_value(status), x, jnp.nan), value),
        status=status,
        error=final(error),
        forward_error=None if forward_error is None else final(forward_error),
        iterations=jnp.int32(iterations),
        attempts=jnp.int32(attempts),
        words=method.words,
        **others,
    )
