"""From what a method found to the caller's `Result`, with the derivatives of the exact answer."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mixpert import MultiWord

from ..._settings import own_settings
from .._result import Result, Status
from .precision import Method, Value, leading, with_leading

Rule: TypeAlias = Callable[[Method, Sequence[Value], Sequence[Array], Any], Any]
"""From the operands, their tangents and the answer, to the answer's tangent. Each tangent is one plain array."""


class Found(NamedTuple):
    value: Any  # an array in the answer's precision, or a tuple of them
    status: Array
    error: Array
    iterations: Array
    attempts: Array
    forward_error: Array | None = None


def computed(method: Method, find: Callable[..., Found], rule: Rule, *given: Any) -> Result:
    """`find` takes the operands in float64 words, and then the method."""
    with own_settings(np.float64):
        found = _settled(find(*map(method.precision.widened, given), method), method)
    value = found.value
    if any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(given)):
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
def _as_exact(rule: Rule, method: Method, operands: Sequence[Value], value: Any) -> Any:
    return value


@_as_exact.defjvp
def _(rule: Rule, method: Method, primals: Any, tangents: Any) -> tuple[Any, Any]:
    with own_settings(method.precision.dtype):
        value = _as_exact(rule, method, *primals)
        changes = rule(method, primals[0], [leading(x) for x in tangents[0]], value)
        return value, jax.tree.map(with_leading, changes, value, is_leaf=lambda x: isinstance(x, MultiWord))
