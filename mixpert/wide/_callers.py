"""Finds from the stack whether JAX's reverse mode is the caller, since it has no hook for values of several words."""

from types import FrameType

from .._jaxpr.sources import JAX_FOLDER

_REVERSE_MODES = "value_and_grad.<locals>.value_and_grad_f", "jacrev.<locals>.jacfun"


def reverse_mode_in(caller: FrameType | None) -> FrameType | None:
    """The frame of `jax.grad` or `jax.jacrev`, if only JAX's own code has run since."""
    while caller is not None and caller.f_code.co_filename.startswith(JAX_FOLDER):
        if caller.f_code.co_name.startswith("trace_to_jaxpr"):
            return None  # that trace is kept, and would serve other callers too
        if caller.f_code.co_qualname in _REVERSE_MODES:
            return caller
        caller = caller.f_back
    return None


def refuse_as_result_of_grad(caller: FrameType) -> None:
    """Raise an error with a remedy if `jax.grad` is printing a wide result for its own error, which has none."""
    if caller.f_code.co_name == "_check_scalar" and reverse_mode_in(caller):
        raise TypeError(
            "jax.grad needs a plain scalar, and this function returns a wide number. Differentiate inside widen, as in "
            "mixpert.widen(jax.grad(f))(x), or return y.astype(float) for the result y of a widened function."
        ) from None
