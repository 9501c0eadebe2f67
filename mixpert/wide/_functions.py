"""The functions of words, real or complex, with their derivatives.

Each takes the result's count of words, and then the words of each operand. A derivative is that of the exact function,
to one word's precision, and all of it belongs to the first word.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.words import Words, by_part
from .._jax.settings import standard_rules
from .._words import arcs, arithmetic, circular, error_function, exponential, gamma, logarithmic, rounding
from .._words import complex as of_complex
from .._words.complex import Parts
from .._words.lanes import Lanes
from .._words.remainder import remainder as remainder_of
from .._words.scaled import Scaled
from ._primitive import Elementwise, Function, InStages, Slope, value


def _function(name: str, real: Callable[..., Any], complex: Callable[..., Any] | None, *slopes: Slope) -> Function:
    return Elementwise(name, real, complex, slopes, is_real=name in ("abs", "order"))


def _on_each_part(name: str, formula: Callable[..., Lanes], *slopes: Slope) -> Function:
    def each_part(*given: Any) -> list[Lanes]:
        return [formula(*part, given[-1]) for part in zip(*given[:-1], strict=True)]

    return _function(name, formula, each_part, *slopes)


def _scaled(formula: Callable[..., Scaled]) -> Callable[..., Scaled]:
    return lambda *given: formula(*(Scaled.of(x, given[-1]) for x in given[:-1]))


def _of_angle(formula: Callable[[circular.Angle], Scaled]) -> Callable[[Lanes, int], Scaled]:
    return lambda x, count: formula(circular.Angle.of_words(x, count))


def _value(x: Words) -> Array:
    """To one word, even if the words overlap."""
    return value(x) if len(x) <= 2 else rounded(1, x)[0]


def _first(function: Function, like: Words, *operands: Words) -> Array:
    """A slope from all the words, since one word of the argument may say nothing of it."""
    return function(len(like), *operands)[0]


def _constant(number: float, like: Words) -> Words:
    return (jnp.asarray(number, like[0].dtype),)


def _plus(x: Words, number: float) -> Array:
    return add(1, x, _constant(number, x))[0]


def _same(tangent: Array, *_: Words) -> Array:
    return tangent


def _opposite(tangent: Array, *_: Words) -> Array:
    return -tangent


def _of_power_by_base(tangent: Array, result: Words, x: Words, y: Words) -> Array:
    lower = power(len(result), x, add(len(result), y, _constant(-1, y)))[0]
    return tangent * jnp.where(_value(y) == 0, 0, _value(y) * lower)


def _of_power_by_exponent(tangent: Array, result: Words, x: Words, _: Words) -> Array:
    base = tuple(word.astype(result[0].dtype) for word in x)
    return tangent * jnp.where(_value(x) == 0, 0, result[0] * _first(log, result, base))


def _over_square(x: Array, y: Words, z: Words) -> Array:
    length = jnp.hypot(_value(y), _value(z))
    return jnp.asarray(x / length / length)


def _times_power(tangent: Array, _: Words, __: Words, exponent: Words) -> Array:
    half = jnp.floor(exponent[0] / 2)
    scales = (jnp.ldexp(jnp.ones_like(half), part.astype(jnp.int32)) for part in (half, exponent[0] - half))
    return functools.reduce(jnp.multiply, scales, tangent)


def _of_length(tangent: Array, result: Words, x: Words) -> Array:
    return (tangent * (_value(x).conj() / jnp.where(result[0] == 0, 1, result[0]))).real


def _of_asin(tangent: Array, _: Words, x: Words) -> Array:
    return tangent / jnp.sqrt(-_plus(x, -1) * _plus(x, 1))


def _of_erf(tangent: Array, result: Words, x: Words) -> Array:
    square = multiply(len(result), x, tuple(-word for word in x))
    return tangent * (2 / math.sqrt(math.pi) * _first(exp, result, square))


def _of_digamma(tangent: Array, result: Words, x: Words) -> Array:
    own = _value(x)
    distance = subtract(1, x, round(len(result), x))[0]
    mirrored = jax.scipy.special.polygamma(1, jnp.where(own < 0, 1 - own, own))
    return tangent * jnp.where(
        own < 0, (np.pi / jnp.sin(np.pi * jnp.where(own < 0, distance, 0.5))) ** 2 - mirrored, mirrored
    )


def _share(sign: int) -> Slope:
    """Of the operand that is taken where `order` has this sign. Equal operands have half each, as in JAX."""
    return lambda tangent, _, x, y: tangent * ((1 + sign * order(1, x, y)[0]) / 2)


def _order_of_complex(x: Parts, y: Parts, count: int) -> Lanes:
    """Zero only where they are equal."""
    real, imaginary = (arithmetic.order(*part, count)[0] for part in zip(x, y, strict=True))
    return [real + (imaginary + imaginary)]


rounded = _on_each_part("rounded", arithmetic.rounded, _same)
rounded_to_odd = _on_each_part("rounded_to_odd", arithmetic.rounded_to_odd, _same)
ldexp = _function("ldexp", arithmetic.ldexp, None, _times_power)
order = _function("order", arithmetic.order, _order_of_complex)
add = _on_each_part("add", arithmetic.add, _same, _same)
subtract = _on_each_part("subtract", arithmetic.subtract, _same, _opposite)
multiply = _function(
    "multiply",
    arithmetic.multiply,
    of_complex.multiply,
    lambda t, _, x, y: t * _value(y),
    lambda t, _, x, y: _value(x) * t,
)
divide = _function(
    "divide",
    arithmetic.divide,
    of_complex.divide,
    lambda t, _, x, y: t / _value(y),
    lambda t, r, x, y: t * (-r[0] / _value(y)),
)
absolute = _function(
    "abs", arithmetic.absolute, lambda z, count: arithmetic.hypot(z.real, z.imaginary, count), _of_length
)
sign = _function("sign", arithmetic.sign, None)
maximum = _function("maximum", arithmetic.maximum, None, _share(1), _share(-1))
minimum = _function("minimum", arithmetic.minimum, None, _share(-1), _share(1))
floor = _function("floor", rounding.floor, None)
ceil = _function("ceil", rounding.ceil, None)
trunc = _function("trunc", rounding.trunc, None)
round = _on_each_part("round", rounding.round)
remainder = InStages(
    "remainder", remainder_of, None, (_same, lambda t, r, x, y: t * divide(1, subtract(len(r), r, x), y)[0])
)

sqrt = _function("sqrt", arithmetic.sqrt, of_complex.sqrt, lambda t, r, x: t * (0.5 / r[0]))
cbrt = _function("cbrt", logarithmic.cbrt, None, lambda t, r, x: t / (3 * r[0] * r[0]))
hypot = _function(
    "hypot", arithmetic.hypot, None, lambda t, r, x, y: _of_length(t, r, x), lambda t, r, x, y: _of_length(t, r, y)
)
power = _function("pow", logarithmic.power, of_complex.power, _of_power_by_base, _of_power_by_exponent)
exp = _function("exp", _scaled(exponential.exp), of_complex.exp, lambda t, r, x: t * r[0])
exp2 = _function("exp2", _scaled(exponential.exp2), None, lambda t, r, x: t * (r[0] * math.log(2)))
expm1 = _function("expm1", _scaled(exponential.expm1), None, lambda t, r, x: t * _first(exp, r, x))
log = _function("log", logarithmic.log_of_words, of_complex.log, lambda t, r, x: t / _value(x))
log1p = _function("log1p", logarithmic.log1p_of_words, None, lambda t, r, x: t / _plus(x, 1))
log2, log10 = (
    _function(
        f"log{base}",
        functools.partial(logarithmic.log_to_base, base=base),
        None,
        lambda t, r, x, base=base: t / _value(x) / math.log(base),
    )
    for base in (2, 10)
)

sin: Function = _function("sin", _of_angle(circular.sin), of_complex.sin, lambda t, r, x: t * _first(cos, r, x))
cos: Function = _function("cos", _of_angle(circular.cos), of_complex.cos, lambda t, r, x: t * -_first(sin, r, x))
tan = _function("tan", _of_angle(circular.tan), of_complex.tan, lambda t, r, x: t * (1 / _first(cos, r, x)) ** 2)
asin = _function("asin", arcs.asin, None, _of_asin)
acos = _function("acos", arcs.acos, None, lambda t, r, x: -_of_asin(t, r, x))
atan = _function("atan", _scaled(arcs.atan), None, lambda t, r, x: t / (1 + _value(x) ** 2))
atan2 = _function(
    "atan2",
    _scaled(arcs.atan2),
    None,
    lambda t, _, y, x: t * _over_square(_value(x), y, x),
    lambda t, _, y, x: t * _over_square(-_value(y), y, x),
)
sinh: Function = _function("sinh", _scaled(exponential.sinh), of_complex.sinh, lambda t, r, x: t * _first(cosh, r, x))
cosh: Function = _function("cosh", _scaled(exponential.cosh), of_complex.cosh, lambda t, r, x: t * _first(sinh, r, x))
tanh = _function("tanh", _scaled(exponential.tanh), of_complex.tanh, lambda t, r, x: t * (1 / _first(cosh, r, x)) ** 2)
asinh = _function("asinh", _scaled(logarithmic.asinh), None, lambda t, r, x: t / jnp.hypot(_value(x), 1))
acosh = _function("acosh", logarithmic.acosh, None, lambda t, r, x: t / jnp.sqrt(_plus(x, -1)) / jnp.sqrt(_plus(x, 1)))
atanh = _function("atanh", logarithmic.atanh, None, lambda t, r, x: t / (-_plus(x, -1) * _plus(x, 1)))

erf = _function("erf", _scaled(error_function.erf), None, _of_erf)
erfc = _function("erfc", _scaled(error_function.erfc), None, lambda t, r, x: -_of_erf(t, r, x))
digamma = _function("digamma", gamma.digamma, None, _of_digamma)
lgamma = _function("lgamma", gamma.lgamma, None, lambda t, r, x: t * _first(digamma, r, x))

half_power = _function("half_power", arithmetic.half_power, of_complex.sqrt, lambda t, r, x: t * (0.5 / r[0]))


@standard_rules()
def times_power_of_two(count: int, x: Words, exponent: Any) -> Words:
    """It is exact, unless the result leaves the range."""
    return by_part(lambda part: ldexp(count, part, (jnp.asarray(exponent, part[0].dtype),)), x)


@functools.lru_cache(maxsize=256)
def integer_power(exponent: int) -> Function:
    def slope(tangent: Array, result: Words, x: Words) -> Array:
        return tangent * (float(exponent) * _first(integer_power(exponent - 1), result, x))

    formulas = (functools.partial(own.integer_power, exponent=exponent) for own in (arithmetic, of_complex))
    return _function(f"power {exponent}", *formulas, *[slope] * (exponent != 0))


@standard_rules()
@jax.jit
def compared(x: Words, y: Words, excess: Any) -> tuple[Array, Array, Array]:
    """Where `x` is under, equal to and over `y`, plus a trace with the sign of `excess`."""
    [own] = order(1, *lax.stop_gradient((x, y)))
    is_level = own == 0
    return (
        (own < 0) | (is_level & (jnp.real(excess) > 0)),
        is_level & (excess == 0),
        (own > 0) | (is_level & (jnp.real(excess) < 0)),
    )
