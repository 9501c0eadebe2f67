"""What a solver returns, and what becomes of a failure."""

import enum
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._products import Config, roundoff
from .._settings import own_settings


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


_CAUSES = {
    Status.NON_FINITE: "The input holds Inf or NaN. Remove or replace those entries.",
    Status.SINGULAR: "The matrix is singular or rank-deficient to {precision}. "
    "Drop the dependent rows or columns, or regularise it.{more_digits}",
    Status.INDEFINITE: "The matrix is not positive definite to {precision}. "
    "Add a multiple of the identity, or use solve.{more_digits}",
    Status.ASYMMETRIC: "The matrix is not symmetric (Hermitian), by more than rounding explains. "
    "Fill both triangles, pass (a + a.conj().T) / 2, or use solve.",
    Status.OVERFLOW: "The answer overflows {dtype}. Rescale the problem.",
    Status.UNDERFLOW: "The answer underflows {dtype}. Rescale the problem.",
    Status.ILL_CONDITIONED: "The matrix is so large that its rounding to {precision} decides the answer.{more_digits}",
    Status.NON_NORMAL: "The matrix is so far from normal that its powers overflow, or cancel by more than 8 words "
    "hold. Balance it, or use a library with more digits, such as python-flint.",
}
_MORE_DIGITS = " If its entries are exact or have more digits, pass wide.asarray(a, words={words}){x64}."


@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """Attributes:
    value: The answer: an array, or a tuple of them. It is NaN unless `status` is CONVERGED or STALLED.
    status: A `Status`, as an integer array.
    error: The error reached, as each function defines it.
    forward_error: From `solve` and `lstsq`, an estimate of `max|value - exact| / max|exact|` in the worst column.
    iterations: The corrections made with the last factorisation, the first solve included.
    attempts: How many times a matrix was factored in floats, or its exponential worked out.
    int8_share: The share of the multiply-adds that ran on INT8, counting an emulated one once. It is None, and the
        ladder is empty, where the products are exact ones, whose cost depends on the data.
    ladder: For each rung, cheapest first, the configurations of its updates. Native products have none.
    check: The configuration of the products that measured `error`, or None if they were native or double words.
    words: The count of words in each array of `value`, which is 1 for plain floats.
    """

    value: Any
    status: Array
    error: Array
    forward_error: Array | None = None
    iterations: Array
    attempts: Array
    int8_share: Array | None
    ladder: tuple[tuple[Config, ...], ...] = field(metadata={"static": True})
    check: Config | None = field(metadata={"static": True})
    words: int = field(default=1, metadata={"static": True})

    @property
    @own_settings()
    def converged(self) -> Array:
        return self.status == int(Status.CONVERGED)

    @property
    @own_settings()
    def configs(self) -> tuple[Config, ...]:
        """Those that ran: each factorisation's in turn, then the check's. Read it outside `jit`."""
        factored = (config for rung in self.ladder[: int(self.attempts.max())] for config in rung)
        return (*factored, *([self.check] if self.check else []))

    @own_settings()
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


def narrowing_error(working: np.dtype[Any], dtype: np.dtype[Any]) -> float:
    """What rounding the answer to `dtype` adds to a backward error. A Cholesky factor counts twice."""
    return 0.0 if working == dtype else 3 * roundoff(dtype)


def settled(result: Result, dtype: np.dtype[Any]) -> Result:
    """In `dtype`, with the worst column's errors and an overflow noticed. A failure and its derivatives are NaN."""
    value, narrowing = result.value.astype(dtype), narrowing_error(result.value.dtype, dtype)
    has_value = result.status <= int(Status.STALLED)
    overflows = has_value & ~jnp.isfinite(value).all()
    usable = has_value & ~overflows

    def final(error: Array, added: float) -> Array:
        return jnp.where(usable, error.max(initial=0) + added, jnp.inf).astype(jnp.finfo(dtype).dtype)

    return replace(
        result,
        value=value * jnp.where(usable, 1, jnp.nan).astype(dtype),
        status=jnp.where(overflows, int(Status.OVERFLOW), result.status),
        error=final(result.error, narrowing),
        forward_error=None if result.forward_error is None else final(result.forward_error, narrowing / 3),
    )


def reported(result: Result, remedy: str = "Use a larger tol, a wider type or more words.") -> Result:
    """Outside `jit`, a failure is an exception and a stall is a warning with the `remedy`."""
    if isinstance(result.status, jax.core.Tracer):
        return result
    status = Status(int(result.status))
    if status in _CAUSES:
        dtype = jax.tree.leaves(result.value)[0].dtype
        precision = f"{dtype} precision" if result.words == 1 else f"the precision of {result.words} {dtype} words"
        words = result.words + 1 if jnp.finfo(dtype).bits == 64 else 2
        more_digits = _MORE_DIGITS.format(words=words, x64=" with x64 on" * (not jax.enable_x64.value)) * (words <= 4)
        raise np.linalg.LinAlgError(_CAUSES[status].format(dtype=dtype, precision=precision, more_digits=more_digits))
    if status == Status.STALLED:
        errors = ".error" + " and .forward_error" * (result.forward_error is not None)
        warnings.warn(f"The accuracy was not reached; see {errors}. {remedy}", RuntimeWarning, stacklevel=4)
    return result
