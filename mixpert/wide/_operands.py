"""The one precision in which an operation takes all its operands: the widest among those that are not weak."""

import math
from collections.abc import Sequence
from fractions import Fraction
from numbers import Number
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import real_type
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words
from .._jax.nominal import result_type
from .._jax.operands import as_given
from .._widen.tracing import join, traced_words
from .._words.conversion import MOST_WORDS, WORD_TYPES, Converted, converted, in_type, refuse_underflow, word_type
from .._words.exact import Complex, exact_parts, nearest_words


class Wide:
    """The words of a `MultiWord`, and whether it is weak.

    A *weak* one has four words, and is rounded to the precision of what it meets, as a Python number is in JAX.
    A *constant* is a weak scalar on the host, which needs no x64.
    """

    __slots__ = ("_is_unused", "_is_weak", "_words")

    _words: Words
    _is_weak: bool
    _is_unused: bool  # true of an argument that `jax.grad` has made, until its first use

    @classmethod
    def _of_words(cls, words: Any, *, is_weak: bool = False) -> Self:
        """Make a wide number with no check, since JAX also puts axes and shardings in place of the words."""
        raise NotImplementedError

    @property
    def words(self) -> Words:
        """The plain arrays whose sum is the value. Only the first carries a derivative."""
        return self._words[0], *(lax.stop_gradient(x) if is_traced(x) else x for x in self._words[1:])

    def _use_once(self) -> bool:
        """Record a use, and return whether it is the first use of an argument that `jax.grad` has made."""
        is_first, self._is_unused = getattr(self, "_is_unused", False), False
        return is_first

    @property
    def shape(self) -> tuple[int, ...]:
        return self._words[0].shape

    @property
    def ndim(self) -> int:
        return self._words[0].ndim

    @property
    def size(self) -> int:
        return self._words[0].size

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a word."""
        return self._words[0].dtype


def is_traced(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer)


def has_words(*operands: Any) -> bool:
    return any(isinstance(x, Wide) for x in operands)


def has_precision(x: Any) -> bool:
    """Whether x is a wide number that is not weak, and so has a say in the precision of a result."""
    return isinstance(x, Wide) and not x._is_weak


def is_constant(x: Any) -> bool:
    """Whether x is a weak wide scalar on the host, a Python number or a string."""
    if isinstance(x, Wide):
        return x._is_weak and isinstance(x.words[0], np.ndarray)
    return isinstance(x, Number | str)


def are_weak(operands: Sequence[Any]) -> bool:
    """Whether a function of these operands is weak. `jit` turns a Python number into a scalar of a weak type."""
    are_scalars = all(is_constant(x) or (isinstance(x, Array) and x.weak_type and not x.ndim) for x in operands)
    return are_scalars or (has_words(*operands) and not any(map(has_precision, operands)))


def exact_value(words: Sequence[float]) -> Fraction | float:
    is_special = not all(map(math.isfinite, words)) or not any(words)
    return sum(filter(None, words[1:]), words[0]) if is_special else sum(map(Fraction, words), Fraction(0))


def as_plain(x: Any) -> Any:
    """Return a constant or a plain operand as an array."""
    if isinstance(x, Wide):
        words = [complex(word) for word in x.words]
        parts = exact_value([word.real for word in words]), exact_value([word.imag for word in words])
        return np.asarray(Complex(*parts) if np.iscomplexobj(x.words[0]) else parts[0], object)
    return np.asarray(x, object) if isinstance(x, str) else as_given(x)


def as_traced(x: Any) -> Array:
    """Inside `widen`, the plain floats that stand for an operand. Python's floats are constants, as anywhere there."""
    if isinstance(x, Wide):
        return joined_words(
            x._words[: traced_words.value] if x._is_weak else x._words, 0 if x._is_weak else len(x._words)
        )
    if isinstance(x, float | complex):
        return jnp.asarray(x)
    if isinstance(x, list | tuple) and any(isinstance(y, Wide | Array) for y in jax.tree.leaves(x, has_words)):
        return jnp.stack(list(map(as_traced, x)))
    if isinstance(given := as_plain(x), Array):
        return given if jnp.issubdtype(given.dtype, jnp.inexact) else given.astype(float)
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        words = converted(given, WEAK.real, traced_words.value).words
    return joined_words(words, 0)


def joined_words(words: Sequence[Any], count: int) -> Array:
    with jax.enable_x64(True):
        found = join(words, count)
    return found.astype(jnp.result_type(complex if jnp.iscomplexobj(found) else float))


def _is_on_device(x: Any) -> bool:
    return isinstance(x, Wide) and not is_constant(x)


def _checked_type(words: Words) -> np.dtype[Any]:
    if len(words) > MOST_WORDS[real_type(words[0].dtype)]:
        raise TypeError(
            "JAX has rounded this wide number's words to 32 bits, as jit does with x64 off. Call "
            'jax.config.update("jax_enable_x64", True), or convert it first with wide.asarray(x, dtype="float32").'
        )
    return word_type(words[0].dtype)


class Precision(NamedTuple):
    real: np.dtype[Any]  # the type of a word's real part
    words: int

    @classmethod
    @standard_rules()
    def of(cls, operands: Sequence[Any]) -> "Precision":
        """Find the operands' common precision.

        Constants, lists and integers have no say. Plain arrays alone take two words of float64.
        """
        firsts = [jax.ShapeDtypeStruct((), _checked_type(x._words)) for x in operands if _is_on_device(x)]
        if not (counts := [len(x.words) for x in operands if has_precision(x)]):
            return cls(word_type(np.float64), WEAK.words if are_weak(operands) else 2)
        plain = [(x, as_plain(x)) for x in operands if not isinstance(x, Wide)]
        typed = [y for x, y in plain if isinstance(y, Array) or (hasattr(x, "dtype") and y.dtype in WORD_TYPES)]
        return cls(real_type(result_type(*firsts, *typed)), max(counts))

    @standard_rules()
    def converted(self, x: Any, *, refuses: bool = True) -> Converted:
        """Convert an operand to this precision. A plain one gets only as many words as its values need."""
        if not _is_on_device(x):
            return converted(as_plain(x), *self, refuses=refuses)
        dtype = np.result_type(self.real, np.complex64) if jnp.iscomplexobj(x.words[0]) else self.real
        return Converted(tuple(in_type(word, dtype) for word in x._words[: self.words]))


WEAK = Precision(np.dtype(np.float64), 4)


def own_words(*operands: Any, is_sensitive: bool = False) -> tuple[list[Words], int]:
    """Return each operand's words in the common precision, and the result's count of words.

    A function `is_sensitive` if all the digits of a tiny operand matter. It refuses a plain one that would lose some.
    """
    precision = Precision.of(operands)
    for x in operands:
        if is_sensitive and not _is_on_device(x):
            refuse_underflow(as_plain(x), precision.real)
    return [precision.converted(x).words for x in operands], precision.words


def exponent_words(y: Any, real: np.dtype[Any], count: int) -> Words:
    """Convert a plain exponent to `count + 1` words, since a power magnifies its rounding up to 700 times.

    If even those cannot hold an exact number, a last word keeps its parity, on which a power's sign depends.
    """
    words = converted(y, real, count + 1).words
    if y.dtype != object or jnp.iscomplexobj(words[0]):
        return words

    def parity(value: Any) -> float:
        [exact] = exact_parts(value)
        if not isinstance(exact, Fraction):
            return 0.0
        rest = exact - sum(Fraction(word) for word in nearest_words(exact, count + 1, real)[:-1])
        return float(rest - 2 * round(rest / 2)) if abs(rest) > 2**-20 else 0.0

    last = np.vectorize(parity, otypes=[real])(y)
    return (*words, jnp.asarray(last)) if last.any() else words
