"""The functions that work value by value. Plain arrays count as two words, and Python's numbers as constants."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special
from jax.typing import DTypeLike

from .._widen.tracing import is_widening
from .._words import functions
from .._words.exact import exact_parts
from .._words.primitive import Elementwise, Function
from ._applying import each_word
from ._making import asarray
from ._number import MultiWord, elementwise
from ._operands import as_plain, as_traced
from ._standard import named, widened


def _wide(x: Any) -> Any:
    if is_widening():
        return as_traced(x)
    return x if isinstance(x, MultiWord) else elementwise(each_word(jnp.positive), x)


def _is_complex(x: Any) -> bool:
    own = x if isinstance(x, MultiWord) else as_plain(x)
    return (
        any(len(exact_parts(value)) == 2 for value in np.ravel(own)) if own.dtype == object else own.dtype.kind == "c"
    )


def _function(plain: Callable[..., Any], own: Function, *, is_sensitive: bool = False) -> Callable[..., Any]:
    """Make the wide version of `plain` from its formula `own`. If that is only real, complex values widen `plain`."""
    is_real = isinstance(own, Elementwise) and own.of_complex is None
    arity = 1 + (plain in _OF_TWO)
    through_jax = widened(plain, arity)

    def function(*operands: Any) -> Any:
        if len(operands) != arity:
            raise TypeError(f"wide.{plain.__name__} takes {arity} operand{'s' * (arity - 1)}, not {len(operands)}.")
        if not is_widening() and not (is_real and any(map(_is_complex, operands))):
            return elementwise(own, *operands, is_sensitive=is_sensitive)
        if is_real and plain not in _ALSO_COMPLEX and any(map(_is_complex, operands)):
            raise TypeError(
                f"wide's {plain.__name__} takes real values only. Apply it to x.real, x.imag or abs(x), or write it "
                "with the functions that take complex ones, such as abs, sqrt, exp and log."
            )
        return through_jax(*operands)

    return named(plain, function)


def _operator(plain: Callable[..., Any], own: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return named(
        plain, lambda x1, x2: own(x1 if isinstance(x2, MultiWord) and not is_widening() else _wide(x1), _second(x2))
    )


def _second(x: Any) -> Any:
    return as_traced(x) if is_widening() and type(x) is not int else x


_OF_TWO = {jnp.atan2, jnp.hypot, jnp.remainder, jnp.maximum, jnp.minimum}
_ALSO_COMPLEX = {jnp.acos, jnp.acosh, jnp.asin, jnp.asinh, jnp.atan, jnp.atanh, jnp.sign}
_ALSO_COMPLEX |= {jnp.exp2, jnp.expm1, jnp.log1p, jnp.log2, jnp.log10}

abs = _function(jnp.abs, functions.absolute)
acos = _function(jnp.acos, functions.acos)
acosh = _function(jnp.acosh, functions.acosh)
asin = _function(jnp.asin, functions.asin)
asinh = _function(jnp.asinh, functions.asinh)
atan = _function(jnp.atan, functions.atan)
atan2 = _function(jnp.atan2, functions.atan2, is_sensitive=True)
atanh = _function(jnp.atanh, functions.atanh)
cbrt = _function(jnp.cbrt, functions.cbrt)
ceil = _function(jnp.ceil, functions.ceil)
cos = _function(jnp.cos, functions.cos)
cosh = _function(jnp.cosh, functions.cosh)
digamma = _function(special.digamma, functions.digamma)
erf = _function(jax.lax.erf, functions.erf)
erfc = _function(special.erfc, functions.erfc)
exp = _function(jnp.exp, functions.exp)
exp2 = _function(jnp.exp2, functions.exp2)
expm1 = _function(jnp.expm1, functions.expm1)
floor = _function(jnp.floor, functions.floor)
hypot = _function(jnp.hypot, functions.hypot)
lgamma = _function(jax.lax.lgamma, functions.lgamma)
log = _function(jnp.log, functions.log)
log1p = _function(jnp.log1p, functions.log1p)
log2 = _function(jnp.log2, functions.log2)
log10 = _function(jnp.log10, functions.log10)
maximum = _function(jnp.maximum, functions.maximum)
minimum = _function(jnp.minimum, functions.minimum)
remainder = _function(jnp.remainder, functions.remainder, is_sensitive=True)
round = _function(jnp.round, functions.round)
sign = _function(jnp.sign, functions.sign)
sin = _function(jnp.sin, functions.sin)
sinh = _function(jnp.sinh, functions.sinh)
sqrt = _function(jnp.sqrt, functions.sqrt)
tan = _function(jnp.tan, functions.tan)
tanh = _function(jnp.tanh, functions.tanh)
trunc = _function(jnp.trunc, functions.trunc)

conj, imag, negative, positive, real = (
    _function(own, each_word(own)) for own in (jnp.conj, jnp.imag, jnp.negative, jnp.positive, jnp.real)
)
isfinite, isinf, isnan, reciprocal, signbit, square = (
    widened(own, 1) for own in (jnp.isfinite, jnp.isinf, jnp.isnan, jnp.reciprocal, jnp.signbit, jnp.square)
)
copysign, logaddexp, nextafter = (widened(own, 2) for own in (jnp.copysign, jnp.logaddexp, jnp.nextafter))

add = _operator(jnp.add, operator.add)
subtract = _operator(jnp.subtract, operator.sub)
multiply = _operator(jnp.multiply, operator.mul)
divide = _operator(jnp.divide, operator.truediv)
floor_divide = _operator(jnp.floor_divide, operator.floordiv)
pow = _operator(jnp.pow, operator.pow)
equal = _operator(jnp.equal, operator.eq)
not_equal = _operator(jnp.not_equal, operator.ne)
less = _operator(jnp.less, operator.lt)
less_equal = _operator(jnp.less_equal, operator.le)
greater = _operator(jnp.greater, operator.gt)
greater_equal = _operator(jnp.greater_equal, operator.ge)


def astype(x: Any, dtype: DTypeLike, /, *, copy: bool = True, device: Any = None) -> Any:
    """Convert x. A floating `dtype` is that of the result's words: for the nearest plain floats, use `x.astype`."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return asarray(x, dtype=dtype, device=device)
    return jnp.asarray(MultiWord._widened(jnp.astype, [x], np.dtype(dtype)), device=device)
