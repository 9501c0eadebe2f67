"""The functions that work value by value. Plain arrays count as two words, and Python's numbers as constants."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from . import _functions as functions
from ._number import MultiWord, applied, each_word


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
