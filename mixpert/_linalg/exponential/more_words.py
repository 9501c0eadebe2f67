"""The exponential in up to eight words, for a matrix whose squarings cancel.

It is found again and again, each time with one more word. The last two differ by the error of the earlier one, and the
error of the later is a word smaller.
"""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from ..._words.array import WordArray
from ..matrices import U, chosen
from ..method import Method
from ..products import Products
from ..stages import stage
from .series import Approximation, degree_for, relative_norm, scaled_down, squarings_for

_HALF = 4  # the most words in a wide number. A matrix here is a stack of twice as many
_HALVINGS = 12  # which takes nearly the fewest products, for any count of words
_DEGREES = [degree_for(U**words, _HALVINGS) for words in range(2 * _HALF + 1)]
_LINEAR = 2.0**-6  # up to this, an error is in proportion to the roundoff
_GAIN = 2.0**-27  # a word more is credited with half its bits, as the earlier error may be small by chance


class _Run(NamedTuple):
    power: Array
    steps_left: Array  # nonzero at the end only after an overflow
    hump: Array


@stage("method")
def in_more_words(a: WordArray, earlier: Approximation, is_needed: Array, method: Method) -> Approximation:
    """The exponential in more words, or the `earlier` one if that is no worse. Nothing runs unless `is_needed`."""
    count, squarings = a.count, squarings_for(a.first, _HALVINGS)
    small, flushed = scaled_down(a, squarings)
    matrix = jnp.pad(jnp.stack(small.words), ((0, 2 * _HALF - count), (0, 0), (0, 0)))

    def step(state: tuple[_Run, Array, Array]) -> tuple[_Run, Array, Array]:
        last, _, words = state
        run = _in_words(method.products, matrix, squarings, words, is_needed)
        change = relative_norm(functools.reduce(jnp.add, run.power - last.power), run.power[0])
        is_comparable = (run.steps_left == last.steps_left) & (change <= _LINEAR)
        return run, jnp.where(is_comparable, change * _GAIN, jnp.inf), words + 1

    def goes_on(state: tuple[_Run, Array, Array]) -> Array:
        return is_needed & ~(state[1] <= method.eps) & (state[2] <= 2 * _HALF)

    start = _Run(jnp.zeros_like(matrix), jnp.int32(-1), jnp.float64(1)), jnp.float64(jnp.inf), jnp.int32(count)
    last, error, words = lax.while_loop(goes_on, step, start)
    steps, attempts = jnp.asarray(_DEGREES, np.int32)[words - 1] + squarings, earlier.attempts + words - count
    value = WordArray(tuple(last.power[:count]))
    found = Approximation(value, last.steps_left, error + U**count, flushed, last.hump, steps, attempts)
    better: Approximation = chosen(is_needed & ~(earlier.error <= found.error), found, earlier)
    return better._replace(attempts=attempts)


def _in_words(products: Products, small: Array, squarings: Array, words: Array, is_needed: Array) -> _Run:
    """Run Horner's rule and then the squarings, with each step's result rounded to `words` words."""
    identity, coefficients = jnp.eye(small.shape[1], dtype=small.dtype), jnp.asarray(_coefficients())

    def step(state: tuple[_Run, Array]) -> tuple[_Run, Array]:
        last = state[0]
        term = last.steps_left - squarings - 1
        added = (coefficients[jnp.maximum(term, 0)] * (term >= 0))[:, None, None] * identity
        power = _multiply_add(products, jnp.where(term >= 0, small, last.power), last.power, added, words)
        run = _Run(power, last.steps_left - 1, jnp.maximum(last.hump, jnp.abs(power[0]).max()))
        overflows = ~jnp.isfinite(power).all()
        return chosen(overflows, last, run), overflows

    def goes_on(state: tuple[_Run, Array]) -> Array:
        return is_needed & (state[0].steps_left > 0) & ~state[1]

    start = _Run(jnp.zeros_like(small), jnp.asarray(_DEGREES, np.int32)[words] + 1 + squarings, jnp.float64(1))
    return lax.while_loop(goes_on, step, (start, jnp.bool(False)))[0]


def _multiply_add(products: Products, x: Array, y: Array, z: Array, words: Array) -> Array:
    """`x @ y + z` rounded to `words` words. The last four are the nearest to what the first four leave."""
    (x_high, x_low), (y_high, y_low), (z_high, z_low) = (jnp.split(own, 2) for own in (x, y, z))
    identity = jnp.stack(WordArray.of(jnp.eye(x.shape[1], dtype=x.dtype), _HALF).words)
    left = WordArray(tuple(jnp.concatenate([x_high, x_high, x_low, x_low, identity, identity, -identity], axis=2)))

    def half(index: Array, found: Array) -> Array:
        right = WordArray(tuple(jnp.concatenate([y_high, y_low, y_high, y_low, z_high, z_low, found[0]], axis=1)))
        return found.at[index].set(jnp.stack(products.exact(left, right).words))

    halves = lax.fori_loop(0, 1 + (words > _HALF), half, jnp.zeros((2, *x_high.shape), x.dtype))
    return jnp.where(jnp.arange(len(x))[:, None, None] < words, halves.reshape(x.shape), 0)


@functools.cache
def _coefficients() -> NDArray[Any]:
    """The words of `1 / k!`, in row k."""
    rests, words = [Fraction(1, math.factorial(k)) for k in range(_DEGREES[-1] + 1)], []
    for _ in range(2 * _HALF):
        words.append([float(x) for x in rests])
        rests = [x - Fraction(word) for x, word in zip(rests, words[-1], strict=True)]
    return np.array(words).T
