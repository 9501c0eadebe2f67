"""The primitives that work value by value. Most join a run."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.words import Words, complex_of, padded
from ..._words import functions
from ..._words.primitive import Elementwise
from ..interpreter import Rule, Step, expanding
from ..plain import complex_functions, real_functions
from ..values import Constant, Stored, Value, Waiting, count_of, is_complex, is_waiting, type_of_words, words_of
from .moves import word_by_word

_LONGEST_POWER = 2**53  # whole exponents under this are done by repeated squaring

_NAMESAKES = (
    *("add", "sign", "floor", "ceil", "sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("erf", "erfc", "lgamma", "digamma"),
)
_FUNCTIONS = {name: getattr(functions, name) for name in _NAMESAKES} | {
    "add_any": functions.add,
    "sub": functions.subtract,
    "mul": functions.multiply,
    "div": functions.divide,
    "abs": functions.absolute,
    "max": functions.maximum,
    "min": functions.minimum,
}
_COMPARISONS = {
    "lt": functions.less,
    "le": functions.less_equal,
    "gt": functions.greater,
    "ge": functions.greater_equal,
    "eq": functions.equal,
    "ne": functions.not_equal,
}


def _values(step: Step) -> list[Value]:
    return [step.value(index) for index in range(len(step.operands))]


def _function(function: Elementwise, step: Step) -> Sequence[Any]:
    values = _values(step)
    if function.of_complex is not None or not any(map(is_complex, values)):
        return [step.call(function, *values)]
    if step.name not in complex_functions.FUNCTIONS:
        step.refuse(f"{step.name} on complex values", "Write it with the real and the imaginary parts.")
    return step.expand(complex_functions.FUNCTIONS[step.name])


def _comparison(function: Elementwise, step: Step) -> Sequence[Any]:
    return [step.call(function, *step.operands, count=1, is_mask=True)]


def _whole_power(step: Step, exponent: int) -> Sequence[Any]:
    return [step.call(functions.integer_power(exponent), step.value(0))]


def _power(step: Step) -> Sequence[Any]:
    base, exponent = _values(step)
    if isinstance(exponent, Constant) and count_of(exponent) == 1 and not (own := exponent.read()[0]).imag:
        if abs(own) < _LONGEST_POWER and float(own.real).is_integer():
            return _whole_power(step, int(own.real))
        if own == 0.5:
            return [step.call(functions.half_power, base)]
    return [step.call(functions.power, base, exponent)]


def _each_word(function: Callable[[Array], Array], step: Step) -> Sequence[Any]:
    return [Stored(tuple(map(function, words_of(step.value(0)))))]


def _negative(step: Step) -> Sequence[Any]:
    [x] = step.operands
    return [step.call(functions.negative, x, count=count_of(x))] if is_waiting(x) else _each_word(lax.neg, step)


def _select(step: Step) -> Sequence[Any]:
    """Select inside the run if an operand is waiting, so that the run goes on. Else XLA fuses it with nearby moves."""
    condition, *cases = step.operands
    if step.avals[0].dtype != bool or len(cases) != 2 or not any(map(is_waiting, step.operands)):
        return word_by_word(step)
    mask = condition if isinstance(condition, Waiting) else Stored((jnp.asarray(condition, step.real),))
    return [step.call(functions.select, mask, *cases[::-1], count=max(map(count_of, cases)))]


def _complex(step: Step) -> Sequence[Any]:
    count = max(map(count_of, step.operands))
    return [Stored(complex_of(*(padded(step.words(index), count) for index in (0, 1))))]


def _round(step: Step) -> Sequence[Any]:
    if step.params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN:
        return [step.call(functions.round, *step.operands)]
    return step.expand(real_functions.round_away_from_zero)


def one_word_value(step: Step, value: Value) -> Array:
    return words_of(value)[0] if count_of(value) == 1 else step.call(functions.rounded, value, count=1).words[0]


def of_one_word_value(function: Callable[[Array], Array], step: Step) -> Sequence[Any]:
    return [jnp.broadcast_to(function(one_word_value(step, step.operands[0])), step.results[0].shape)]


def _remainder(step: Step) -> Sequence[Any]:
    """Return the remainder with the sign of the dividend, as in C."""
    sizes = [step.call(functions.absolute, x) for x in step.operands]
    is_negative = jnp.signbit(one_word_value(step, step.operands[0]))
    found = functions.remainder(step.count, *map(words_of, sizes))
    return [Stored(tuple(jnp.where(is_negative, -word, word) for word in found))]


def convert(step: Step) -> Sequence[Any]:
    """Convert to another type. Between floating types nothing is rounded."""
    [x], [source], [result] = step.operands, step.avals, step.results
    if step.widens(result):
        value, dtype = step.value(0), type_of_words(step.real, result.dtype)
        if is_complex(value) == (dtype.kind == "c"):
            return [
                step.call(functions.rounded, value, count=1) if isinstance(value, Waiting) and value.is_mask else value
            ]
        return _each_word(lambda word: word.real.astype(dtype), step)
    if step.count == 1:
        return [lax.convert_element_type(step.words(0)[0], result.dtype)]
    if result.dtype == bool:
        return [step.call(functions.not_equal, x, step.interpreter.constant(np.zeros(()), step), count=1, is_mask=True)]
    real = Stored(tuple(word.real for word in words_of(x))) if jnp.iscomplexobj(source) else x
    return [jnp.broadcast_to(_as_integers(step.call(functions.trunc, real).words, result.dtype), result.shape)]


def _as_integers(words: Words, dtype: np.dtype[Any]) -> Array:
    """Convert whole numbers to an integer type, saturating as XLA does.

    The first word may be just past the type's range where the whole value is not.
    """
    (first, *others), info = words, jnp.iinfo(dtype)
    rest = functools.reduce(operator.add, (x.astype(f"int{max(info.bits, 8)}").astype(dtype) for x in others))
    is_at_top = (first == float(info.max + 1)) & (others[0] < 0)
    is_inside = (first < float(info.max + 1)) & ((first > float(info.min)) | ((first == info.min) & (others[0] > 0)))
    return first.astype(dtype) + jnp.where(is_at_top, rest + 1, jnp.where(is_inside, rest, 0))


def reduce_precision(step: Step) -> Sequence[Any]:
    """Round as the program asks. A rounding to the value's own type is only `remat`'s mark, and is skipped."""
    info = jnp.finfo(step.results[0].dtype)
    is_own = step.params["exponent_bits"] >= info.nexp and step.params["mantissa_bits"] >= info.nmant
    return step.operands if is_own else step.as_declared()


RULES: dict[str, Rule] = {
    **{name: functools.partial(_function, own) for name, own in _FUNCTIONS.items()},
    **{name: functools.partial(_comparison, own) for name, own in _COMPARISONS.items()},
    **{name: functools.partial(_each_word, getattr(jnp, name)) for name in ("real", "imag", "conj")},
    **{name: expanding(own) for name, own in real_functions.FUNCTIONS.items()},
    "integer_pow": lambda step: _whole_power(step, step.params["y"]),
    "square": lambda step: _whole_power(step, 2),
    "pow": _power,
    "neg": _negative,
    "select_n": _select,
    "complex": _complex,
    "round": _round,
    "rem": _remainder,
    "is_finite": functools.partial(of_one_word_value, lax.is_finite),
}
