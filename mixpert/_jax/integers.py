"""A product whose result is an integer. It is JAX's own, but for two checks that no digit is lost."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from .host_call import call_host
from .nominal import nominal

_CANNOT_CHECK = (
    "An integer product under tol=0 raises an error if it wraps around, and that cannot stop a compiled program on "
    "several devices. Leave tol= out if it fits, make one operand floating, or call it outside jit and shard_map."
)


def integer_product(lhs: Array, rhs: Array, dot_params: dict[str, Any], in_floats: Callable[[], Array] | None) -> Array:
    """With `in_floats`, which rounds the exact product to float32, a result that has wrapped around is an error."""
    if any(nominal(x) is not x and x.dtype.kind in "iu" for x in (lhs, rhs)):
        raise OverflowError(
            "An operand has integers that do not fit 32 bits, which the result has while x64 is off. Turn it on with "
            'jax.config.update("jax_enable_x64", True), or make one operand floating.'
        )
    result: Array = lax.dot_general_p.bind(lhs, rhs, **dot_params)
    if in_floats is None or result.dtype == bool:
        return result

    def check(has_wrapped: Any) -> None:
        if has_wrapped.any():
            raise OverflowError(
                f"The exact product does not fit {result.dtype}, and tol=0 cannot wrap around. "
                "Use a wider integer type, or make one operand floating for the nearest float."
            )

    # Wrapping moves an entry by a multiple of 2**bits, and rounding one that fits moves it by far less.
    has_wrapped = (jnp.abs(in_floats() - result.astype(jnp.float32)) > 2.0 ** (8 * result.dtype.itemsize - 1)).any()
    return jnp.where(call_host(check, has_wrapped, _CANNOT_CHECK), jnp.zeros_like(result), result)
