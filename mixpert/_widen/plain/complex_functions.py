"""Complex functions from real ones. The inverse ones are Kahan's (1987), whose cuts follow the sign of a zero."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax


def _swapped(z: Array) -> Array:
    return lax.complex(z.imag, z.real)


def _root_of_sum(number: float, z: Array) -> Array:
    """Return `sqrt(number + z)`, keeping the sign of a zero imaginary part."""
    return jnp.sqrt(lax.complex(number + z.real, z.imag))


def _asin(z: Array) -> Array:
    below, above = _root_of_sum(1, -z), _root_of_sum(1, z)
    return lax.complex(jnp.atan2(z.real, (below * above).real), jnp.asinh((below.conj() * above).imag))


def _acos(z: Array) -> Array:
    below, above = _root_of_sum(1, -z), _root_of_sum(1, z)
    return lax.complex(2 * jnp.atan2(below.real, above.real), jnp.asinh((above.conj() * below).imag))


def _acosh(z: Array) -> Array:
    below, above = _root_of_sum(-1, z), _root_of_sum(1, z)
    return lax.complex(jnp.asinh((below.conj() * above).real), 2 * jnp.atan2(below.imag, above.real))


def _atanh(z: Array) -> Array:
    x, y = abs(z.real), z.imag
    distance = abs(lax.complex(1 - x, y))
    growth = jnp.where(
        distance < 0.5, jnp.log(abs(lax.complex(1 + x, y)) / distance) / 2, jnp.log1p(x / distance / distance * 4) / 4
    )
    return lax.complex(jnp.copysign(growth, z.real), (jnp.atan2(y, 1 + x) + jnp.atan2(y, 1 - x)) / 2)


def _log1p(z: Array) -> Array:
    x, y = z.real, z.imag
    size = jnp.where(abs(z) < 0.5, jnp.log1p(x * (2 + x) + y * y) / 2, jnp.log(abs(lax.complex(1 + x, y))))
    return lax.complex(size, jnp.atan2(y, 1 + x))


def _expm1(z: Array) -> Array:
    whole = jnp.exp(z)
    near = jnp.expm1(z.real) * jnp.cos(z.imag) - 2 * jnp.sin(z.imag / 2) ** 2
    return lax.complex(jnp.where(abs(z.real) < 1, near, whole.real - 1), whole.imag)


def _times(factor: float, z: Array) -> Array:
    return lax.complex(z.real * factor, z.imag * factor)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "asin": _asin,
    "acos": _acos,
    "atan": lambda z: _swapped(_atanh(_swapped(z))),
    "asinh": lambda z: _swapped(_asin(_swapped(z))),
    "acosh": _acosh,
    "atanh": _atanh,
    "log1p": _log1p,
    "expm1": _expm1,
    "exp2": lambda z: jnp.exp(_times(math.log(2), z)),
    "log2": lambda z: _times(1 / math.log(2), jnp.log(z)),
    "log10": lambda z: _times(1 / math.log(10), jnp.log(z)),
    "sign": lambda z: jnp.where(z == 0, 0, z / abs(z)),
    "max": lambda z, w: jnp.where((z > w) | (z != z), z, w),
    "min": lambda z, w: jnp.where((z < w) | (z != z), z, w),
}
