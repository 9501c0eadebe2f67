"""Functions that JAX computes by series or tables for floats, under its own names for them."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammasgn

from .real_functions import sinpi

_FAR = -12  # below this x, the continued fraction of `_DEPTH` terms has 64 digits
_DEPTH = 90


def sinc(x: Array) -> Array:
    sine = jnp.sin(jnp.pi * x) if jnp.iscomplexobj(x) else sinpi(x)
    return jnp.where(x == 0, 1, jnp.where(jnp.isinf(x), 0, sine / (jnp.pi * x)))


def _ndtr(x: Array) -> Array:
    return lax.erfc(-x * math.sqrt(0.5)) / 2


def slope_and_shift(x: Array) -> tuple[Array, Array]:
    """Return the derivative r of `log_ndtr`, and `x + r`. The left tail uses Laplace's continued fraction."""
    far = lax.fori_loop(0, _DEPTH, lambda k, rest: (_DEPTH - k) / (rest - x), jnp.zeros_like(x))
    near = jnp.exp(-x * x / 2) / math.sqrt(2 * math.pi) / _ndtr(x)
    return jnp.where(x < _FAR, far - x, near), jnp.where(x < _FAR, far, jnp.where(x == jnp.inf, 0, x + near))


def _log_ndtr(x: Array) -> Array:
    far = -x * x / 2 - jnp.log(slope_and_shift(x)[0] * math.sqrt(2 * math.pi))
    return jnp.where(x > 0, jnp.log1p(-_ndtr(-x)), jnp.where(x < _FAR, far, jnp.log(_ndtr(x))))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log_ndtr": _log_ndtr,
    "_log_ndtr": _log_ndtr,
    "gamma_real": lambda x: gammasgn(x) * jnp.exp(lax.lgamma(x)),
    "_ndtr": _ndtr,
    "exp_neg_sq": lambda x: jnp.exp(-x * x),
    "exp_neg_half_sq": lambda x: jnp.exp(-x * x / 2),
    "erf_inv_jvp_scale": lambda _, z: jnp.exp(z * z) * (math.sqrt(math.pi) / 2),
}
