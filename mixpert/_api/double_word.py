"""Numbers held as the sum of two floats, and the arithmetic that a residual needs."""

import functools
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from .._arithmetic import words
from .._arithmetic.words import Words, as_rounded
from .._jax.ieee import needing_ieee

_WORD_TYPES = np.dtype(np.float32), np.dtype(np.float64)


@jax.tree_util.register_pytree_with_keys_class
class DoubleWord:
    """An array whose value is `high + low`: 106 bits with float64 words, or 48 with float32 ones.

    `matmul` takes one on either side. With u the words' unit roundoff, `+` and `-` are within `3 u**2` of the exact
    value and `*` within `8 u**2`, away from overflow and underflow. A derivative has one word's precision.
    A gradient with respect to one holds the derivative in each word, since each adds to the value: read its `high`.
    """

    __slots__ = ("high", "low")
    __array_ufunc__ = None  # makes NumPy defer to the reflected operators

    high: Array
    low: Array

    def __init__(self, high: ArrayLike, low: ArrayLike | None = None) -> None:
        self.high = _word(high)
        self.low = jnp.zeros_like(self.high) if low is None else _word(low, self.high.dtype)
        if (self.high.shape, self.high.dtype) != (self.low.shape, self.low.dtype):
            raise (TypeError if self.high.shape == self.low.shape else ValueError)(
                f"The words of a DoubleWord must be alike, not {jax.typeof(self.high)} and {jax.typeof(self.low)}. "
                "Broadcast or convert one of them."
            )

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], None]:
        return [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in self.__slots__], None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: Any) -> Self:
        made = object.__new__(cls)  # unchecked, since JAX also puts axes and shardings in place of the words
        made.high, made.low = leaves
        return made

    @classmethod
    def from_fractions(cls, values: Any, dtype: DTypeLike | None = None) -> Self:
        """The nearest to some `Fraction`s, integers, `Decimal`s or decimal strings: exact where two words hold them.

        `dtype` is that of a word, by default the widest that JAX has enabled.
        """
        word = _word_type(dtype)
        fractions = np.vectorize(_fraction, otypes=[object])(np.asarray(values, object))
        high = np.vectorize(functools.partial(_nearest, word), otypes=[word])(fractions)
        rest = fractions - _as_fractions(high)
        return cls(high, np.vectorize(functools.partial(_nearest, word), otypes=[word])(rest))

    @classmethod
    def from_longdouble(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> Self:
        """The nearest double words to NumPy's floats of any width."""
        word, wide = _word_type(dtype), np.asarray(values).astype(np.longdouble, casting="safe")
        with np.errstate(over="ignore", invalid="ignore"):
            high = wide.astype(word)
            if (np.isinf(high) & np.isfinite(wide)).any():
                raise _too_large(word)
            return cls(high, np.where(np.isfinite(high), wide - high, 0).astype(word))

    def to_fractions(self) -> NDArray[np.object_]:
        """The exact values, which must be finite."""
        high, low = np.asarray(self.high), np.asarray(self.low)
        if not (np.isfinite(high).all() and np.isfinite(low).all()):
            raise ValueError("No Fraction stands for Inf or NaN. Use to_longdouble(), or pick out the finite entries.")
        return np.asarray(_as_fractions(high) + _as_fractions(low), object)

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

    def __add__(self, other: "DoubleWord | ArrayLike") -> "DoubleWord":
        return DoubleWord(*_add(*_both_words(self, other)))

    def __sub__(self, other: "DoubleWord | ArrayLike") -> "DoubleWord":
        x, y = _both_words(self, other)
        return DoubleWord(*_add(x, (-y[0], -y[1])))

    def __rsub__(self, other: Any) -> "DoubleWord":
        return (-self).__add__(other)

    def __mul__(self, other: "DoubleWord | ArrayLike") -> "DoubleWord":
        return DoubleWord(*_multiply(*_both_words(self, other)))

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        x, y = (words.normalized(*_needing_ieee(lax.stop_gradient(own))) for own in _both_words(self, other))
        return jnp.asarray((x[0] == y[0]) & (x[1] == y[1]))

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        return ~(self == other)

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
        return type(self)(move(self.high), move(self.low))


def refusal() -> TypeError:
    return TypeError(
        "A DoubleWord is taken only by mixpert.matmul and by its own operators. "
        "Pass x.high + x.low to round it to one word, or read it with x.to_longdouble() or x.to_fractions()."
    )


def own_words(*operands: Any) -> list[tuple[Array, ...]]:
    """The words of each operand, in one type. A JAX array is converted as by JAX's own operators, and has one.

    A value from NumPy or Python gets a second if it needs one, since JAX would round it silently.
    """
    plain = [x.high if isinstance(x, DoubleWord) else x if _is_on_host(x) else jnp.asarray(x) for x in operands]
    typed = (x for x in plain if isinstance(x, Array) or getattr(x, "dtype", object) in _WORD_TYPES)
    if any(map(np.iscomplexobj, plain)):
        raise TypeError("A DoubleWord is real, so it cannot meet complex values. Take the two parts one at a time.")
    dtype = jnp.result_type(*typed)

    def converted(x: Any) -> tuple[Any, ...]:
        if isinstance(x, DoubleWord):
            return x.high, x.low
        if not _is_on_host(x) or getattr(x, "dtype", object) in (dtype, np.float32, jnp.bfloat16):
            return (x,)
        is_numpys = isinstance(x, float | np.ndarray | np.generic) and np.asarray(x).dtype != object
        with jax.ensure_compile_time_eval():
            both = (DoubleWord.from_longdouble if is_numpys else DoubleWord.from_fractions)(x, dtype)
            return (both.high, both.low) if both.low.any() else (both.high,)

    def in_type(word: Any) -> Array:
        word = word if _is_on_host(word) else jnp.asarray(word)
        return jnp.asarray(as_rounded(word) if isinstance(word, Array) and word.dtype != dtype else word, dtype)

    return [tuple(map(in_type, converted(x))) for x in operands]


def _is_on_host(x: Any) -> bool:
    return not any(isinstance(leaf, Array) for leaf in jax.tree.leaves(x))


def _both_words(*operands: Any) -> list[Words]:
    return [(x[0], x[1] if len(x) == 2 else jnp.zeros((), x[0].dtype)) for x in own_words(*operands)]


def _needing_ieee(x: Words) -> Words:
    return needing_ieee(x[0]), x[1]


def _with_derivative(
    exact: Callable[[Words, Words], Words], tangent: Callable[[Array, Array, Array, Array], Array]
) -> Callable[[Words, Words], Words]:
    """`tangent(x, y, dx, dy)` works on single words. It all goes to the high word."""
    function = jax.custom_jvp(lambda x, y: exact(_needing_ieee(x), y))

    @function.defjvp
    def _(primals: tuple[Words, Words], tangents: tuple[Words, Words]) -> tuple[Words, Words]:
        high, low = function(*primals)
        change = tangent(*(high + low for high, low in (*primals, *tangents)))
        return (high, low), (jnp.broadcast_to(change, high.shape), jnp.zeros_like(low))

    return function


_add = jax.jit(_with_derivative(words.add, lambda x, y, dx, dy: dx + dy))
_multiply = jax.jit(_with_derivative(words.multiply, lambda x, y, dx, dy: dx * y + x * dy))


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


def _fraction(x: Any) -> Fraction:
    """A fraction of Python's own integers. `Fraction` would keep NumPy's, which overflow."""
    ratio = x.as_integer_ratio() if isinstance(x, np.floating) else Fraction(x).as_integer_ratio()
    return Fraction(*map(int, ratio))


def _as_fractions(values: NDArray[Any]) -> Any:
    return np.vectorize(Fraction, otypes=[object])(values.astype(np.float64))


def _nearest(word: np.dtype[Any], x: Fraction) -> float:
    info, exponent = np.finfo(word), abs(x.numerator).bit_length() - x.denominator.bit_length()
    exponent -= abs(x) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    if abs(rounded := round(x / step) * step) > float(info.max):
        raise _too_large(word)
    return float(rounded)


def _too_large(word: np.dtype[Any]) -> OverflowError:
    return OverflowError(f"A value is beyond the range of {word} words. Rescale it.")
