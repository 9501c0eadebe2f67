"""The entries that Inf and NaN reach, for a way that never falls back.

It counts in integers. A float product of the signs would do, but one made of bfloat16 passes turns Inf into NaN.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.exact import unpacked
from .._arithmetic.floats import joined, real_parts, terms_by_part
from .._engines.backends.interface import Backend, Scratch
from .._engines.operand import Inputs
from .._engines.panels import in_panels, plan_panels

_INF, _NAN = np.float16("inf"), np.float16("nan")


def with_non_finite(backend: Backend, a: Array, b: Array, result: Array) -> Array:
    """An entry with non-finite factors is Inf if each of them makes a term of Inf with one sign, and else NaN."""
    parts = len(real_parts(result))

    def all_parts(values: Array) -> tuple[Array, ...]:
        return (*real_parts(values), jnp.zeros(values.shape, jnp.float32))[:parts]

    def panel(left: Inputs, right: Inputs) -> list[Array]:
        xs, ys = all_parts(left.first), all_parts(right.first)
        factors = sum(_count_non_finite(x, 2) + _count_non_finite(y, 1) for x, y in zip(xs, ys, strict=True))
        nets = terms_by_part(_net_infinities, xs, ys)
        totals = (jnp.where(abs(net) == factors, jnp.where(net > 0, _INF, -_INF), _NAN) for net in nets)
        return [jnp.where(factors == 0, 0, x) for x in totals]

    panels = plan_panels(backend, a, b, Scratch(6 * parts, 6 * parts, 8 * parts**2))
    own = zip(in_panels(panel, Inputs((a,), "left"), Inputs((b,), "right"), panels), real_parts(result), strict=True)
    return joined(
        [jnp.where(total == total, jnp.where(total == 0, x, total.astype(x.dtype)), _NAN) for total, x in own]
    )


def _count_non_finite(values: Array, axis: int) -> Array:
    return (~lax.is_finite(values)).sum(axis, jnp.int32, keepdims=True).astype(jnp.int64)


def _net_infinities(a: Array, b: Array) -> Array:
    """In each entry, the infinite factors whose term is +Inf, less those whose term is -Inf."""
    multiply = functools.partial(jnp.matmul, precision=lax.Precision.DEFAULT, preferred_element_type=jnp.int32)
    a_signs, b_signs = _sign(a), _sign(b)
    from_a = multiply(jnp.where(lax.is_finite(a), 0, a_signs), b_signs)
    from_b = multiply(a_signs, jnp.where(lax.is_finite(b), 0, b_signs))
    return from_a.astype(jnp.int64) + from_b


def _sign(values: Array) -> Array:
    """As INT8. It is 0 for NaN, and not for a subnormal number."""
    x = unpacked(values)
    size = (x.is_finite == (x.significand != 0)).astype(jnp.int8)
    return jnp.where(x.negative, -size, size)
