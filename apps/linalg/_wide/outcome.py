"""From what a method found to the caller's `Result`, with the derivatives of the exact answer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mixpert import MultiWord
from mixpert.wide._solvers import called_on_wide, refuse_derivative, words_in_widen

from ..._settings import own_settings
from .._result import Result, Status
from .precision import Method

Rule: TypeAlias = Callable[[Method, Sequence[Array], Sequence[Array], Any], Any]
"""From the operands, their tangents and the answer, to the answer's tangent. All are plain arrays."""


class Found(NamedTuple):
    value: Any  # an array in the answer's precision, or a tuple of them
    status: Array
    error: Array
    iterations: Array
    attempts: Array
    forward_error: Array | None = None


def found_by(method: Method, find: Callable[..., Found], *given: Any) -> Found:
    """`find` takes the operands in float64 words, and then the method. Its result has no derivative."""

    def run(*operands: Any) -> Found:
        with own_settings(np.float64):
            return cast(Found, _settled(find(*map(method.precision.widened, operands), method), method))

    return cast(Found, called_on_wide(run, *given)) if words_in_widen() else run(*given)


def computed(method: Method, find: Callable[..., Found], rule: Rule, *given: Any) -> Result:
    found = found_by(method, find, *given)
    value = found.value
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given)):
        if method.precision.words > 1 and not words_in_widen():
            value = _as_exact(refuse_derivative, method, [x for x in given if isinstance(x, MultiWord | Array)], value)
        else:
            value = _as_exact(rule, method, [method.precision.differentiable(x) for x in given], value)
    return Result(
        **found._replace(value=value)._asdict(), int8_share=None, ladder=(), check=None, words=method.precision.words
    )


@functools.partial(jax.jit, static_argnames="method")
def _settled(found: Found, method: Method) -> Found:
    """A failure's value is NaN."""
    has_value = found.status <= int(Status.STALLED)
    overflows = has_value & ~jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(found.value)]).all()
    is_usable, real = has_value & ~overflows, np.finfo(method.precision.dtype).dtype

    def final(error: Array) -> Array:
        """Rounded up, since it may be a bound."""
        return jnp.where(is_usable, error * (1 + 2.0**-20), jnp.inf).astype(real)

    return found._replace(
        value=jax.tree.map(lambda x: jnp.where(is_usable, x, jnp.nan), found.value),
        status=jnp.where(overflows, jnp.int32(int(Status.OVERFLOW)), found.status),
        error=final(found.error),
        forward_error=None if found.forward_error is None else final(found.forward_error),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _as_exact(rule: Rule, method: Method, operands: Sequence[Any], value: Any) -> Any:
    return value


@_as_exact.defjvp
def _(rule: Rule, method: Method, primals: Any, tangents: Any) -> tuple[Any, Any]:
    with own_settings(jax.tree.leaves(primals)[0].dtype):
        value = _as_exact(rule, method, *primals)
        changes = rule(method, primals[0], tangents[0], value)
        return value, jax.tree.map(lambda change, x: change.astype(x.dtype), changes, value)
