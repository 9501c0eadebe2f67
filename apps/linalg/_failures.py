"""Turns a solver's failure into an exception or a warning, outside `jit`."""

import jax
import jax.numpy as jnp
import numpy as np

from mixpert._errors import warn_caller
from mixpert._linalg.result import Result, Status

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


def reported(result: Result, remedy: str = "Use a larger tol, a wider type or more words.") -> Result:
    """Return `result`. Outside `jit`, a failure raises an exception, and a stall warns with the `remedy`."""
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
        warn_caller(f"The accuracy was not reached; see {errors}. {remedy}")
    return result
