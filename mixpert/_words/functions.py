"""The functions of words, real or complex. Each takes the result's count of words, and then each operand's words."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import real_type
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words
from . import arcs, arithmetic, circular, error_function, exponential, gamma, logarithmic, rounding
from . import complex as of_complex
from .complex import Parts
from .lanes import Lane, Lanes, where, where_each
from .primitive import Elementwise, InStages
from .remainder import remainder as remainder_of
from .scaled import Scaled, padded


def _on_each_part(name: str, formula: Callable[..., Lanes], *, is_short: bool = False) -> Elementwise:
    def each_part(*given: Any) -> list[Lanes]:
        return [formula(*part, given[-1]) for part in zip(*given[:-1], strict=True)]

    return Elementwise(name, formula, each_part, is_short=is_short)


def _scaled(formula: Callable[..., Scaled]) -> Callable[..., Scaled]:
    return lambda *given: formula(*(Scaled.of(x, given[-1]) for x in given[:-1]))


def _of_angle(formula: Callable[[circular.Angle], Scaled]) -> Callable[[Lanes, int], Scaled]:
    return lambda x, count: formula(circular.Angle.of_words(x, count))


def _order_of_complex(x: Parts, y: Parts, count: int) -> Lanes:
    """Order complex values by their real parts, and then by their imaginary parts."""
    real, imaginary = (arithmetic.order(*part, count)[0] for part in zip(x, y, strict=True))
    return [where((real == 0) | imaginary.is_nan, imaginary, real)]


def _comparison(name: str, holds: Callable[[Lane, int], Lane]) -> Elementwise:
    """Build a comparison whose result is one word: 1 where it holds, and else 0."""

    def from_order(formula: Callable[..., Lanes]) -> Callable[..., Lanes]:
        return lambda x, y, _: [where(holds(formula(x, y, 1)[0], 0), 1, 0)]

    return Elementwise(name, from_order(arithmetic.order), from_order(_order_of_complex), is_real=True)


def _selected(condition: Lanes, x: Lanes, y: Lanes, count: int) -> Lanes:
    return padded(where_each(condition[0] != 0, x, y), count)


def _selected_parts(condition: Parts, x: Parts, y: Parts, count: int) -> list[Lanes]:
    return [_selected(condition.real, *part, count) for part in zip(x, y, strict=True)]


rounded = _on_each_part("rounded", arithmetic.rounded)
rounded_to_odd = _on_each_part("rounded_to_odd", arithmetic.rounded_to_odd)
ldexp = Elementwise("ldexp", arithmetic.ldexp, lambda z, k, count: [arithmetic.ldexp(x, k.real, count) for x in z])
order = Elementwise("order", arithmetic.order, _order_of_complex, is_real=True)
less, greater = _comparison("less", operator.lt), _comparison("greater", operator.gt)
less_equal = _comparison("less_equal", lambda own, _: own < 1)
greater_equal = _comparison("greater_equal", lambda own, _: own > -1)
equal, not_equal = _comparison("equal", operator.eq), _comparison("not_equal", operator.ne)
select = Elementwise("select", _selected, _selected_parts, is_short=True)
negative = _on_each_part("negative", lambda x, count: padded(arithmetic.negative(x), count), is_short=True)
add = _on_each_part("add", arithmetic.add, is_short=True)
subtract = _on_each_part("subtract", arithmetic.subtract, is_short=True)
multiply = Elementwise("multiply", arithmetic.multiply, of_complex.multiply, is_short=True)
divide = Elementwise("divide", arithmetic.divide, of_complex.divide, is_short=True)
absolute = Elementwise("abs", arithmetic.absolute, lambda z, count: arithmetic.hypot(z[0], z[1], count), is_real=True)
sign = Elementwise("sign", arithmetic.sign)
maximum = Elementwise("maximum", arithmetic.maximum)
minimum = Elementwise("minimum", arithmetic.minimum)
floor = Elementwise("floor", rounding.floor)
ceil = Elementwise("ceil", rounding.ceil)
trunc = Elementwise("trunc", rounding.trunc)
round = _on_each_part("round", rounding.round)
remainder = InStages("remainder", remainder_of)

sqrt = Elementwise("sqrt", arithmetic.sqrt, of_complex.sqrt, is_short=True)
half_power = Elementwise("half_power", arithmetic.half_power, of_complex.sqrt)
cbrt = Elementwise("cbrt", logarithmic.cbrt)
hypot = Elementwise("hypot", arithmetic.hypot)
power = Elementwise("pow", logarithmic.power, of_complex.power)
exp = Elementwise("exp", _scaled(exponential.exp), of_complex.exp)
exp2 = Elementwise("exp2", _scaled(exponential.exp2))
expm1 = Elementwise("expm1", _scaled(exponential.expm1))
log = Elementwise("log", logarithmic.log_of_words, of_complex.log)
log1p = Elementwise("log1p", logarithmic.log1p_of_words)
log2, log10 = (Elementwise(f"log{base}", functools.partial(logarithmic.log_to_base, base=base)) for base in (2, 10))

sin = Elementwise("sin", _of_angle(circular.sin), of_complex.sin)
cos = Elementwise("cos", _of_angle(circular.cos), of_complex.cos)
tan = Elementwise("tan", _of_angle(circular.tan), of_complex.tan)
asin = Elementwise("asin", arcs.asin)
acos = Elementwise("acos", arcs.acos)
atan = Elementwise("atan", _scaled(arcs.atan))
atan2 = Elementwise("atan2", _scaled(arcs.atan2))
sinh = Elementwise("sinh", _scaled(exponential.sinh), of_complex.sinh)
cosh = Elementwise("cosh", _scaled(exponential.cosh), of_complex.cosh)
tanh = Elementwise("tanh", _scaled(exponential.tanh), of_complex.tanh)
asinh = Elementwise("asinh", _scaled(logarithmic.asinh))
acosh = Elementwise("acosh", logarithmic.acosh)
atanh = Elementwise("atanh", logarithmic.atanh)

erf = Elementwise("erf", _scaled(error_function.erf))
erfc = Elementwise("erfc", _scaled(error_function.erfc))
digamma = Elementwise("digamma", gamma.digamma)
lgamma = Elementwise("lgamma", gamma.lgamma)


@standard_rules()
def times_power_of_two(count: int, x: Words, exponent: Any) -> Words:
    """Return `x * 2**exponent`, which is exact unless it leaves the range."""
    return ldexp(count, x, (jnp.asarray(exponent, real_type(x[0].dtype)),))


@functools.lru_cache(maxsize=256)
def integer_power(exponent: int) -> Elementwise:
    real, complex = (functools.partial(own.integer_power, exponent=exponent) for own in (arithmetic, of_complex))
    return Elementwise(f"power {exponent}", real, complex, is_short=exponent in (0, 1, 2))


@standard_rules()
@jax.jit
def compared(x: Words, y: Words, excess: Any) -> tuple[Array, Array, Array]:
    """Return where `x` is under, equal to and over `y + d`, for an infinitesimal d with the sign of `excess`."""
    [own] = order(1, *lax.stop_gradient((x, y)))
    is_tie = own == 0
    return (
        (own < 0) | (is_tie & (jnp.real(excess) > 0)),
        is_tie & (excess == 0),
        (own > 0) | (is_tie & (jnp.real(excess) < 0)),
    )
