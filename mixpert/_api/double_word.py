"""Numbers held as the sum of two floats, and the arithmetic that a residual needs."""

from collections.abc import Callable, Iterator, Sequence
from numbers import Number
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from .._arithmetic import words
from .._arithmetic.words import Words
from .._jax.ieee import needing_ieee
from .._jax.nominal import result_type
from .._jax.settings import standard_rules
from .operands import as_given
from .word_conversion import (
    Converted,
    as_fractions,
    converted,
    factors_in_range,
    fraction,
    in_type,
    of_floats,
    of_fractions,
)

_WORD_TYPES = np.dtype(np.float32), np.dtype(np.float64)


@jax.tree_util.register_pytree_with_keys_class
class DoubleWord:
    """An array whose value is `high + low`: 106 bits with float64 words, or 48 with float32 ones.

    `matmul` takes one on either side. With u the words' unit roundoff, `+` and `-` are within `3 u**2` of the exact
    value and `*` within `8 u**2`, away from overflow and underflow. A derivative has one word's precision, and
    all of it belongs to `high`.
    """

    __slots__ = ("_low", "high")
    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    high: Array

    @standard_rules()
    def __init__(self, high: ArrayLike, low: ArrayLike | None = None) -> None:
        high = _word(high)
        second = jnp.zeros_like(high) if low is None else _word(low, high.dtype)
        if (high.shape, high.dtype) != (second.shape, second.dtype):
            raise (TypeError if high.shape == second.shape else ValueError)(
                f"The words of a DoubleWord must be alike, not {jax.typeof(high)} and {jax.typeof(second)}. "
                "Broadcast or convert one of them."
            )
        self.high, self.low = (
            _with_derivative_in_high(high, second) if isinstance(low, jax.core.Tracer) else (high, second)
        )

    @property
    def low(self) -> Array:
        """It has no derivative, so that a gradient's two words add up to the derivative and not to twice that."""
        return lax.stop_gradient(self._low) if isinstance(self._low, jax.core.Tracer) else self._low

    @low.setter
    def low(self, word: Array) -> None:
        self._low = word

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], None]:
        return [(jax.tree_util.GetAttrKey("high"), self.high), (jax.tree_util.GetAttrKey("low"), self._low)], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        made = object.__new__(cls)  # unchecked, since JAX also puts axes and shardings in place of the words
        made.high, made._low = leaves
        return made

    @classmethod
    def from_fractions(cls, values: Any, dtype: DTypeLike | None = None) -> Self:
        """The nearest to some `Fraction`s, integers, `Decimal`s or decimal strings: exact where two words hold them.

        `dtype` is that of a word, by default the widest that JAX has enabled.
        """
        word = _word_type(dtype)
        return cls(*of_fractions(np.vectorize(fraction, otypes=[object])(np.asarray(values, object)), word))

    @classmethod
    def from_longdouble(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> Self:
        """The nearest double words to NumPy's floats of any width."""
        return cls(*of_floats(np.asarray(values), _word_type(dtype)))

    def to_fractions(self) -> NDArray[np.object_]:
        """The exact values, which must be finite."""
        high, low = np.asarray(self.high), np.asarray(self.low)
        if not (np.isfinite(high).all() and np.isfinite(low).all()):
            raise ValueError("No Fraction stands for Inf or NaN. Use to_longdouble(), or pick out the finite entries.")
        return np.asarray(as_fractions(high) + as_fractions(low), object)

    def to_longdouble(self) -> NDArray[np.longdouble]:
        """The nearest, which has 64 bits on x86."""
        return np.asarray(np.asarray(self.high, np.longdouble) + np.asarray(self.low, np.longdouble))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def ndim(self) -> int:
        return self.high.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of a word."""
        return self.high.dtype

    @property
    def T(self) -> Self:
        return self._moved(jnp.transpose)

    @property
    def mT(self) -> Self:
        return self._moved(jnp.matrix_transpose)

    def transpose(self, *axes: Any) -> Self:
        return self._moved(lambda x: x.transpose(*axes))

    def reshape(self, *shape: Any) -> Self:
        return self._moved(lambda x: x.reshape(*shape))

    def __getitem__(self, index: Any) -> Self:
        return self._moved(lambda x: x[index])

    def __len__(self) -> int:
        return len(self.high)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __neg__(self) -> Self:
        return self._moved(jnp.negative)

    @standard_rules()
    def __add__(self, other: "DoubleWord | ArrayLike") -> "DoubleWord":
        return self.tree_unflatten(None, _add(*_both_words(self, other)))

    @standard_rules()
    def __sub__(self, other: "DoubleWord | ArrayLike") -> "DoubleWord":
        x, y = _both_words(self, other)
        return self.tree_unflatten(None, _add(x, (-y[0], -y[1])))

    def __rsub__(self, other: Any) -> "DoubleWord":
        return (-self).__add__(other)

    @standard_rules()
    def __mul__(self, other: "DoubleWord | ArrayLike") -> "DoubleWord":
        product = self
        for factor in [other] if isinstance(other, DoubleWord) else factors_in_range(other, self.dtype):
            product = self.tree_unflatten(None, _multiply(*_both_words(product, factor)))
        return product

    @standard_rules()
    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        if not isinstance(other, DoubleWord | Number | list | tuple) and not hasattr(other, "shape"):
            return NotImplemented
        (x, _), (y, is_exact) = _in_one_type((self, other), refuses=False)
        return jnp.asarray(_equal(*lax.stop_gradient((_as_two(x), _as_two(y)))) & is_exact)

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        are_equal = self.__eq__(other)
        return are_equal if are_equal is NotImplemented else ~are_equal

    def __matmul__(self, other: Any) -> NoReturn:
        raise TypeError("@ has no tol. Use mixpert.matmul(a, b), which takes a DoubleWord on either side.")

    __rmatmul__ = __matmul__
    __radd__ = __add__
    __rmul__ = __mul__

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise refusal()

    def __bool__(self) -> NoReturn:
        raise refusal()

    def __repr__(self) -> str:
        return f"DoubleWord(high={self.high!r}, low={self.low!r})"

    def _moved(self, move: Callable[[Array], Array]) -> Self:
        return self.tree_unflatten(None, (move(self.high), move(self.low)))


def refusal() -> TypeError:
    return TypeError(
        "A DoubleWord is taken only by mixpert.matmul and by its own operators. "
        "Pass x.high + x.low to round it to one word, or read it with x.to_longdouble() or x.to_fractions()."
    )


def own_words(*operands: Any) -> list[tuple[Array, ...]]:
    """The words of each operand, in one type. A plain operand gets a second word if one cannot hold its values."""
    return [x.words for x in _in_one_type(operands, refuses=True)]


def _in_one_type(operands: Sequence[Any], *, refuses: bool) -> list[Converted]:
    """Python's numbers and lists take the type of the others."""
    plain = [x.high if isinstance(x, DoubleWord) else as_given(x) for x in operands]
    if any(map(np.iscomplexobj, plain)):
        raise TypeError("A DoubleWord is real, so it cannot meet complex values. Take the two parts one at a time.")
    pairs = list(zip(operands, plain, strict=True))
    dtype = result_type(
        *(y for x, y in pairs if isinstance(y, Array) or (hasattr(x, "dtype") and y.dtype in _WORD_TYPES))
    )
    return [
        Converted((in_type(x.high, dtype), in_type(x.low, dtype)))
        if isinstance(x, DoubleWord)
        else converted(y, dtype, refuses=refuses)
        for x, y in pairs
    ]


def _both_words(*operands: Any) -> list[Words]:
    return list(map(_as_two, own_words(*operands)))


def _as_two(x: tuple[Array, ...]) -> Words:
    return x[0], x[1] if len(x) == 2 else jnp.zeros((), x[0].dtype)


def _needing_ieee(x: Words) -> Words:
    return needing_ieee(x[0]), x[1]


def _with_derivative(
    exact: Callable[[Words, Words], Words], tangent: Callable[[Array, Array, Array, Array], Array]
) -> Callable[[Words, Words], Words]:
    """`tangent(x, y, dx, dy)` works on single words. It all goes to the high word."""
    function = jax.custom_jvp(lambda x, y: exact(_needing_ieee(x), y))

    @function.defjvp
    @standard_rules()
    def _(primals: tuple[Words, Words], tangents: tuple[Words, Words]) -> tuple[Words, Words]:
        high, low = function(*primals)
        change = tangent(*(high + low for high, low in (*primals, *tangents)))
        return (high, low), (jnp.broadcast_to(change, high.shape), jnp.zeros_like(low))

    return function


_add = jax.jit(_with_derivative(words.add, lambda x, y, dx, dy: dx + dy))
_multiply = jax.jit(_with_derivative(words.multiply, lambda x, y, dx, dy: dx * y + x * dy))
_equal = jax.jit(lambda x, y: words.equal(_needing_ieee(x), y))


@jax.custom_jvp
def _with_derivative_in_high(high: Array, low: Array) -> Words:
    return high, low


@_with_derivative_in_high.defjvp
@standard_rules()
def _(words: Words, changes: Words) -> tuple[Words, Words]:
    return _with_derivative_in_high(*words), (changes[0] + changes[1], jnp.zeros_like(words[1]))


def _word(x: Any, otherwise: DTypeLike | None = None) -> Array:
    """Python's numbers take the type `otherwise`, or JAX's default. No digit may be lost."""
    if isinstance(x, DoubleWord):
        raise TypeError("A word of a DoubleWord is a plain array. To add two DoubleWords, use +.")
    given = x if isinstance(x, Array) else np.asarray(x)
    is_python = not isinstance(x, Array | np.ndarray | np.generic) and given.dtype.kind in "iuf"
    if is_python or (isinstance(x, Array) and x.weak_type and not jnp.iscomplexobj(x)):
        dtype = _word_type(otherwise)
        with np.errstate(over="ignore"):
            converted = given.astype(dtype)
        if is_python and not np.all((np.asarray(x, object) == converted.astype(float)) | np.isnan(converted)):
            raise ValueError(f"One {dtype} word cannot hold these numbers. Use DoubleWord.from_fractions.")
        return jnp.asarray(converted)
    if given.dtype not in _WORD_TYPES:
        raise TypeError(
            f"The words of a DoubleWord are float32 or float64, not {given.dtype}. Convert them, or use "
            "DoubleWord.from_fractions or DoubleWord.from_longdouble."
        )
    return jnp.asarray(given, _word_type(given.dtype))


def _word_type(dtype: DTypeLike | None) -> np.dtype[Any]:
    word = np.dtype(jnp.result_type(float) if dtype is None else dtype)
    if word not in _WORD_TYPES:
        raise TypeError(f"The words of a DoubleWord are float32 or float64, not {word}.")
    if word == np.float64 and not jax.enable_x64.value:
        raise TypeError(
            'Float64 words need jax.config.update("jax_enable_x64", True). '
            "Without it, DoubleWord.from_longdouble(x) keeps 48 bits of x in float32 words."
        )
    return word
