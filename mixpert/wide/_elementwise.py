"""The functions that work value by value. Plain arrays count as two words, and Python's numbers as constants."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from . import _functions as functions
from ._applying import each_word
from ._number import MultiWord, applied


def _wide(x: Any) -> MultiWord:
    return x if isinstance(x, MultiWord) else applied(each_word(jnp.positive), x)


def sqrt(x: Any, /) -> MultiWord:
    return applied(functions.sqrt, x)


def pow(x1: Any, x2: Any, /) -> MultiWord:
    return (x1 if isinstance(x2, MultiWord) else _wide(x1)) ** x2  # type: ignore[no-any-return]


def exp(x: Any, /) -> MultiWord:
    return applied(functions.exp, x)


def expm1(x: Any, /) -> MultiWord:
    return applied(functions.expm1, x)


def log(x: Any, /) -> MultiWord:
    return applied(functions.log, x)


def log1p(x: Any, /) -> MultiWord:
    return applied(functions.log1p, x)


def sin(x: Any, /) -> MultiWord:
    return applied(functions.sin, x)


def cos(x: Any, /) -> MultiWord:
    return applied(functions.cos, x)


def tan(x: Any, /) -> MultiWord:
    return applied(functions.tan, x)


def sinh(x: Any, /) -> MultiWord:
    return applied(functions.sinh, x)


def cosh(x: Any, /) -> MultiWord:
    return applied(functions.cosh, x)


def tanh(x: Any, /) -> MultiWord:
    return applied(functions.tanh, x)


def atan2(x1: Any, x2: Any, /) -> MultiWord:
    """The angle of the point `(x2, x1)`, from -pi to pi."""
    return applied(functions.atan2, x1, x2, is_sensitive=True)


def cbrt(x: Any, /) -> MultiWord:
    return applied(functions.cbrt, x)


def exp2(x: Any, /) -> MultiWord:
    return applied(functions.exp2, x)


def log2(x: Any, /) -> MultiWord:
    return applied(functions.log2, x)


def log10(x: Any, /) -> MultiWord:
    return applied(functions.log10, x)


def asin(x: Any, /) -> MultiWord:
    return applied(functions.asin, x)


def acos(x: Any, /) -> MultiWord:
    return applied(functions.acos, x)


def atan(x: Any, /) -> MultiWord:
    return applied(functions.atan, x)


def asinh(x: Any, /) -> MultiWord:
    return applied(functions.asinh, x)


def acosh(x: Any, /) -> MultiWord:
    return applied(functions.acosh, x)


def atanh(x: Any, /) -> MultiWord:
    return applied(functions.atanh, x)


def erf(x: Any, /) -> MultiWord:
    return applied(functions.erf, x)


def erfc(x: Any, /) -> MultiWord:
    """`1 - erf(x)`, with all its digits where it is small."""
    return applied(functions.erfc, x)


def lgamma(x: Any, /) -> MultiWord:
    """The logarithm of `abs(gamma(x))`."""
    return applied(functions.lgamma, x)


def digamma(x: Any, /) -> MultiWord:
    """The derivative of `lgamma`."""
    return applied(functions.digamma, x)


def floor(x: Any, /) -> MultiWord:
    return applied(functions.floor, x)


def ceil(x: Any, /) -> MultiWord:
    return applied(functions.ceil, x)


def round(x: Any, /) -> MultiWord:
    """To the nearest whole number, with ties to even."""
    return applied(functions.round, x)


def trunc(x: Any, /) -> MultiWord:
    return applied(functions.trunc, x)


def sign(x: Any, /) -> MultiWord:
    return applied(functions.sign, x)


def hypot(x1: Any, x2: Any, /) -> MultiWord:
    return applied(functions.hypot, x1, x2)


def remainder(x1: Any, x2: Any, /) -> MultiWord:
    """`x1 % x2`, which has the sign of `x2`."""
    return applied(functions.remainder, x1, x2, is_sensitive=True)


def maximum(x1: Any, x2: Any, /) -> MultiWord:
    return applied(functions.maximum, x1, x2)


def minimum(x1: Any, x2: Any, /) -> MultiWord:
    return applied(functions.minimum, x1, x2)


def abs(x: Any, /) -> MultiWord:
    return applied(functions.absolute, x)


def negative(x: Any, /) -> MultiWord:
    return applied(each_word(jnp.negative), x)


def real(x: Any, /) -> MultiWord:
    return applied(each_word(jnp.real), x)


def imag(x: Any, /) -> MultiWord:
    return applied(each_word(jnp.imag), x)


def conj(x: Any, /) -> MultiWord:
    return applied(each_word(jnp.conj), x)


def isnan(x: Any, /) -> Array:
    return _wide(x) != _wide(x)


def isfinite(x: Any, /) -> Array:
    return jnp.isfinite(astype(x, _wide(x).dtype))


def astype(x: Any, dtype: DTypeLike, /, *, copy: bool = True, device: Any = None) -> Array:
    """The nearest plain floats."""
    return jnp.asarray(_wide(x).astype(dtype), device=device)
