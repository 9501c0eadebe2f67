"""The functions of words, real or complex, with their derivatives.

Each takes the result's count of words, and then the words of each operand. A derivative is that of the exact function,
to one word's precision, and all of it belongs to the first word.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import integer_type
from .._arithmetic.words import Words, bits_of, by_part, normalized, order_keys, parts_of
from .._jax.settings import standard_rules
from ._math import complex as complex_math
from ._math import expansions, real
from ._primitive import Change, Elementwise, Function, aligned, value

_SHORT_POWER = 16  # up to which the roundings of an integer power need no further word


def _function(name: str, of_real: Function, of_complex: Function | None, *changes: Change) -> Function:
    return Elementwise(name, of_real, of_complex, changes, is_real=name == "abs")


def _each_part(function: Function) -> Function:
    return lambda *given: by_part(lambda *parts: function(*parts, given[-1]), *given[:-1])


def _rounded(x: Words, count: int) -> Words:
    return expansions.padded(normalized(x, is_unique=True)[:count], count)


def _rounded_to_odd(x: Words, count: int) -> Words:
    """One word that any narrower type rounds as it would the whole value."""
    high, low, *_ = normalized(x, is_unique=True)
    bits, step = bits_of(high), jnp.where(jnp.signbit(high) == jnp.signbit(low), 1, -1).astype(integer_type(high.dtype))
    return (lax.bitcast_convert_type(jnp.where((low != 0) & (bits & 1 == 0), bits + step, bits), high.dtype),)


def _ldexp(x: Words, exponent: Words, count: int) -> Words:
    return expansions.times_power_of_two(x, exponent[0].astype(integer_type(x[0].dtype)), count)


def _absolute(x: Words, count: int) -> Words:
    words = _rounded(x, count)
    return tuple(jnp.where(jnp.signbit(words[0]), -word, word) for word in words)


def _value(x: Words) -> Array:
    """To one word, even if the words overlap."""
    return value(x) if len(x) <= 2 else rounded(1, x)[0]


def _same(change: Array, *_: Words) -> Array:
    return change


def _first(function: Function, like: Words, *operands: Words) -> Array:
    """A slope from all the words, since one word of the argument may say nothing of it."""
    return function(len(like), *operands)[0]


def _constant(number: int, like: Words) -> Words:
    return (jnp.asarray(number, like[0].dtype),)


def _of_power_by_base(change: Array, result: Words, x: Words, y: Words) -> Array:
    lower = power(len(result), x, add(len(result), y, _constant(-1, y)))[0]
    return change * jnp.where(_value(y) == 0, 0, _value(y) * lower)


def _of_power_by_exponent(change: Array, result: Words, x: Words, _: Words) -> Array:
    return change * jnp.where(_value(x) == 0, 0, result[0] * _first(log, result, x))


def _over_square(x: Array, y: Words, z: Words) -> Array:
    length = jnp.hypot(_value(y), _value(z))
    return jnp.asarray(x / length / length)


def _times_power(change: Array, _: Words, __: Words, exponent: Words) -> Array:
    half = jnp.floor(exponent[0] / 2)
    scales = (jnp.ldexp(jnp.ones_like(half), part.astype(jnp.int32)) for part in (half, exponent[0] - half))
    return functools.reduce(jnp.multiply, scales, change)


rounded = _function("rounded", _rounded, _each_part(_rounded), _same)
rounded_to_odd = _function("rounded_to_odd", _rounded_to_odd, _each_part(_rounded_to_odd), _same)
ldexp = _function("ldexp", _ldexp, None, _times_power)
add = _function("add", expansions.add, _each_part(expansions.add), _same, _same)
multiply = _function(
    "multiply", real.multiply, complex_math.multiply, lambda d, _, x, y: d * _value(y), lambda d, _, x, y: _value(x) * d
)
divide = _function(
    "divide",
    real.divide,
    complex_math.divide,
    lambda d, _, x, y: d / _value(y),
    lambda d, r, x, y: d * (-r[0] / _value(y)),
)
power = _function("pow", real.power, None, _of_power_by_base, _of_power_by_exponent)
absolute = _function(
    "abs",
    _absolute,
    complex_math.modulus,
    lambda d, r, x: (d * (_value(x).conj() / jnp.where(r[0] == 0, 1, r[0]))).real,
)
sqrt = _function("sqrt", real.sqrt, complex_math.sqrt, lambda d, r, x: d * (0.5 / r[0]))
exp = _function("exp", real.exp, complex_math.exp, lambda d, r, x: d * r[0])
expm1 = _function("expm1", real.expm1, None, lambda d, r, x: d * _first(exp, r, x))
log = _function("log", real.log, complex_math.log, lambda d, r, x: d / _value(x))
log1p = _function("log1p", real.log1p, None, lambda d, r, x: d / _first(add, r, x, _constant(1, x)))
sin: Function = _function("sin", real.sin, None, lambda d, r, x: d * _first(cos, r, x))
cos: Function = _function("cos", real.cos, None, lambda d, r, x: d * -_first(sin, r, x))
tan = _function("tan", real.tan, None, lambda d, r, x: d * (1 + r[0] * r[0]))
sinh: Function = _function("sinh", real.sinh, None, lambda d, r, x: d * _first(cosh, r, x))
cosh: Function = _function("cosh", real.cosh, None, lambda d, r, x: d * _first(sinh, r, x))
tanh = _function("tanh", real.tanh, None, lambda d, r, x: d * _first(cosh, r, x) ** -2)
atan2 = _function(
    "atan2",
    real.atan2,
    None,
    lambda d, _, y, x: d * _over_square(_value(x), y, x),
    lambda d, _, y, x: d * _over_square(-_value(y), y, x),
)


def negative(count: int, x: Words) -> Words:
    return expansions.padded([-word for word in x], count)


def subtract(count: int, x: Words, y: Words) -> Words:
    return add(count, x, negative(len(y), y))


def half_power(count: int, x: Words) -> Words:
    """The root, but that of -0 is +0 and that of -Inf is Inf."""
    first, *others = x
    if not jnp.iscomplexobj(first):
        first = jnp.where(
            (first == -np.inf) | (bits_of(first) == np.iinfo(integer_type(first.dtype)).min), -first, first
        )
    return sqrt(count, (first, *others))


@standard_rules()
def times_power_of_two(count: int, x: Words, exponent: Any) -> Words:
    """It is exact, unless the result leaves the range."""
    return by_part(lambda part: ldexp(count, part, (jnp.asarray(exponent, part[0].dtype),)), x)


@standard_rules()
@functools.partial(jax.jit, static_argnums=(0, 2))
def integer_power(count: int, x: Words, exponent: int) -> Words:
    """By squaring, in a loop so that one product is compiled. Every rounding is magnified up to `exponent` times."""
    if exponent in (0, 2):
        return multiply(count, x, x) if exponent else expansions.padded([jnp.ones_like(x[0])], count)
    held = count + -(-(abs(exponent).bit_length() + 2) // jnp.finfo(x[0].dtype).nmant) * (abs(exponent) > _SHORT_POWER)
    base = expansions.padded(x, held) if exponent > 0 else divide(held, _constant(1, x), x)
    is_square = np.array([step == "s" for bit in f"{abs(exponent):b}"[1:] for step in "sm"[: 1 + int(bit)]], bool)

    def step(total: Words, is_square: Array) -> tuple[Words, None]:
        return multiply(held, total, tuple(map(functools.partial(jnp.where, is_square), total, base))), None

    return lax.scan(step, base, jnp.asarray(is_square))[0][:count] if is_square.size else base


@standard_rules()
@jax.jit
def compared(x: Words, y: Words, excess: Any) -> tuple[Array, Array, Array]:
    """Where `x` is under, equal to and over `y`, plus a trace with the sign of `excess`."""
    x, y = aligned(lax.stop_gradient([expansions.padded(words, max(len(x), len(y))) for words in (x, y)]))
    is_under, is_equal = jnp.real(excess) > 0, excess == 0
    is_number = jnp.ones_like(x[0], bool)
    for left, right in zip(parts_of(x), parts_of(y), strict=True):
        keys = list(zip(order_keys(left), order_keys(right), strict=True))
        is_number &= jnp.maximum(*keys[0]) != jnp.iinfo(keys[0][0].dtype).max
        for one, other in reversed(keys):
            is_under, is_equal = (one < other) | ((one == other) & is_under), is_equal & (one == other)
    return is_number & is_under, is_number & is_equal, is_number & ~is_under & ~is_equal
