"""`MultiWord`, and its case of two words."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NoReturn, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike
from numpy.typing import NDArray

from .._arithmetic.floats import precision, real_type
from .._arithmetic.words import Words
from .._jax.operands import check_shapes
from .._jax.settings import standard_rules
from .._jax.word_primitive import emulated_on_words
from .._options import Options, WordOptions
from . import _functions as functions
from . import _reductions as reductions
from ._comparison import compared, equal
from ._conversion import checked_count, factors_in_range, in_type, on_host, word_type
from ._math.expansions import padded
from ._operands import WEAK, Wide, are_weak, as_plain, exact_sum, exponent_words, is_constant, own_words
from ._primitive import Function, value
from ._reductions import Axes
from ._text import formatted

_RealNumber: TypeAlias = int | float | Fraction | np.integer | np.floating
_LONGEST_POWER = 2**53  # by squaring
_MOST_DECIMALS = 1100  # past the last of any float's


@jax.tree_util.register_pytree_with_keys_class
class MultiWord(Wide):
    """An array whose value is the sum of its *words*: 2 to 4 arrays of float64 or complex128, or 2 of 32-bit floats.

    Two, three and four 64-bit words hold 32, 48 and 64 digits. With two it is a `DoubleWord`. `mixpert.wide` makes
    them, and has their functions. A derivative has one word's precision, and all of it belongs to the first word.
    """

    __slots__ = ("_words",)
    __array_ufunc__ = None  # makes NumPy defer to the reflected operators
    __hash__ = None  # type: ignore[assignment]

    _words: Words

    def __new__(cls, *words: Any, **_: Any) -> Self:
        return object.__new__(DoubleWord if cls is MultiWord and len(words) == 2 else cls)  # type: ignore[return-value]

    @standard_rules()
    def __init__(self, *words: ArrayLike) -> None:
        first = _word(words[0] if words else 0.0)
        checked_count(len(words), first.dtype)
        own = first, *(_word(x, first.dtype) for x in words[1:])
        for x in own:
            if (x.shape, x.dtype) != (first.shape, first.dtype):
                raise (TypeError if x.shape == first.shape else ValueError)(
                    f"The words of a wide number must be alike, not {jax.typeof(first)} and {jax.typeof(x)}. "
                    "Broadcast or convert one of them."
                )
        self._words = _with_derivative_in_first(own) if any(map(_is_traced, words[1:])) else own
        self._is_weak = False

    @property
    def words(self) -> Words:
        """Only the first has a derivative, so that a gradient's words add up to the derivative and no more."""
        return self._words[0], *(lax.stop_gradient(x) if _is_traced(x) else x for x in self._words[1:])

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], Any]:
        return [(jax.tree_util.SequenceKey(index), x) for index, x in enumerate(self._words)], None

    @classmethod
    def tree_unflatten(cls, held: Any, leaves: Any) -> "MultiWord":
        return of_words(leaves)

    def __getstate__(self) -> tuple[Words, bool, Any]:
        return self._words, self._is_weak, getattr(self._words[0], "dtype", None)

    def __setstate__(self, state: tuple[Words, bool, Any]) -> None:
        self._words, self._is_weak, dtype = state
        if dtype is not None and dtype != self.dtype:  # JAX has narrowed them
            word_type(dtype)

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

    @property
    def real(self) -> "MultiWord":
        return applied(each_word(jnp.real), self)

    @property
    def imag(self) -> "MultiWord":
        return applied(each_word(jnp.imag), self)

    @property
    def T(self) -> "MultiWord":
        return moved(jnp.transpose, self)

    @property
    def mT(self) -> "MultiWord":
        return moved(jnp.matrix_transpose, self)

    @property
    def at(self) -> "_At":
        """`x.at[index].set(values)` is a copy with those values, as for JAX's arrays."""
        return _At(self, ...)

    def conj(self) -> "MultiWord":
        return applied(each_word(jnp.conj), self)

    def transpose(self, *axes: Any) -> "MultiWord":
        return moved(lambda x: x.transpose(*axes), self)

    def reshape(self, *shape: Any) -> "MultiWord":
        return moved(lambda x: x.reshape(*shape), self)

    def __getitem__(self, index: Any) -> "MultiWord":
        return moved(lambda x: x[index], self)

    def __len__(self) -> int:
        return len(self._words[0])

    def __iter__(self) -> Iterator["MultiWord"]:
        return (self[index] for index in range(len(self)))

    def __pos__(self) -> Self:
        return self

    def __neg__(self) -> "MultiWord":
        return applied(each_word(jnp.negative), self)

    def __abs__(self) -> "MultiWord":
        return applied(functions.absolute, self)

    def __add__(self, other: Any) -> "MultiWord":
        return applied(functions.add, self, other)

    def __sub__(self, other: Any) -> "MultiWord":
        return applied(functions.subtract, self, other)

    def __rsub__(self, other: Any) -> "MultiWord":
        return applied(functions.subtract, other, self)

    def __mul__(self, other: Any) -> "MultiWord":
        return self._scaled(functions.multiply, other, 1)

    def __truediv__(self, other: Any) -> "MultiWord":
        return self._scaled(functions.divide, other, -1)

    def __rtruediv__(self, other: Any) -> "MultiWord":
        return applied(functions.divide, other, self, is_sensitive=True)

    def _scaled(self, function: Function, other: Any, power: int) -> "MultiWord":
        """A Python number that is a power of two changes no digit."""
        if isinstance(other, Wide | str):
            return applied(function, self, other, is_sensitive=True)
        if type(other) in (int, float) and 2.0**-100 < abs(other) < 2**100 and self.dtype.kind == "f":
            exponent = math.frexp(other)[1] - 1
            if abs(other) == 2.0**exponent:
                scale = functools.partial(functions.times_power_of_two, exponent=power * exponent)
                return applied(scale, self if other > 0 else -self)
        factors = factors_in_range(other, real_type(self.dtype))
        return functools.reduce(functools.partial(applied, function, is_sensitive=True), factors, self)

    def __pow__(self, other: Any) -> "MultiWord":
        if isinstance(other, _RealNumber) and -_LONGEST_POWER < other < _LONGEST_POWER and other == math.floor(other):
            whole = functools.partial(functions.integer_power, exponent=math.floor(other))
            return applied(whole, self)
        if isinstance(other, _RealNumber) and other == 0.5:
            return applied(functions.half_power, self)
        if isinstance(other, Wide):
            return applied(functions.power, self, other)
        return applied(
            lambda n, x, _: functions.power(n, x, exponent_words(as_plain(other), real_type(x[0].dtype), n)),
            self,
            other,
        )

    def __rpow__(self, other: Any) -> "MultiWord":
        return applied(functions.power, other, self, is_sensitive=True)

    def __matmul__(self, other: Any) -> "MultiWord":
        return product(jnp.matmul, Options(), self, other)

    def __rmatmul__(self, other: Any) -> "MultiWord":
        return product(jnp.matmul, Options(), other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        return equal(self, other)  # type: ignore[no-any-return]

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        are_equal = self.__eq__(other)
        return are_equal if are_equal is NotImplemented else ~are_equal

    def __lt__(self, other: Any) -> Array:
        return compared(self, other).is_under

    def __gt__(self, other: Any) -> Array:
        return compared(self, other).is_over

    def __le__(self, other: Any) -> Array:
        order = compared(self, other)
        return order.is_under | order.is_equal

    def __ge__(self, other: Any) -> Array:
        order = compared(self, other)
        return order.is_over | order.is_equal

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> "MultiWord":
        """The words nearest to the exact sum, however much cancels."""
        return applied(functools.partial(reductions.exact_sum, axis=axis, keepdims=keepdims), self)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> "MultiWord":
        return self.sum(axis, keepdims=keepdims) / reductions.terms_along(self.words, axis)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> "MultiWord":
        return applied(lambda count, x: reductions.product(padded(x, count), axis, keepdims), self)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> "MultiWord":
        return applied(lambda count, x: reductions.largest(padded(x, count), axis, keepdims), self)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> "MultiWord":
        return -(-self).max(axis, keepdims=keepdims)

    @standard_rules()
    def astype(self, dtype: DTypeLike) -> Array:
        """The nearest plain floats. To change the count or the type of the words, use `wide.asarray`."""
        plain = np.dtype(jnp.result_type(dtype) if dtype is float or dtype is complex else dtype)
        if (
            plain.char in "gG"
            or not jnp.issubdtype(plain, jnp.inexact)
            or (self.dtype.kind == "c" and plain.kind != "c")
        ):
            raise TypeError(
                f"astype cannot round {self.dtype} words to {plain}. Name a floating type of JAX's, take x.real first "
                "for a real one, or read the values with int(x), x.to_fractions() or x.to_longdouble()."
            )
        if precision(plain) > precision(self.dtype):
            word_type(plain)
        with jax.enable_x64(jax.enable_x64.value or precision(self.dtype) > 24):
            held = np.result_type(self.dtype, real_type(plain) if plain.itemsize >= 4 else self.dtype)
            to_one_word = functions.rounded if precision(plain) == precision(held) else functions.rounded_to_odd
            return in_type(to_one_word(1, tuple(in_type(jnp.asarray(x), held) for x in self.words))[0], plain)

    def to_fractions(self) -> NDArray[np.object_]:
        """The exact values, which must be real and finite."""
        words = self._on_host()
        if self.dtype.kind == "c":
            raise TypeError(
                "No Fraction stands for a complex value. Use x.real.to_fractions() and x.imag.to_fractions()."
            )
        if not np.isfinite(np.array(words)).all():
            raise ValueError("No Fraction stands for Inf or NaN. Use to_longdouble(), or pick out the finite entries.")
        return np.asarray(sum(np.vectorize(Fraction, otypes=[object])(x.astype(np.float64)) for x in words), object)

    def to_longdouble(self) -> NDArray[Any]:
        """NumPy's widest floats, which have 64 bits on x86."""
        with jax.enable_x64(True):
            words = self._words if len(self._words) == 2 else functions.rounded(2, tuple(map(jnp.asarray, self._words)))
        high, low = (np.asarray(x, np.result_type(x.dtype, np.longdouble)) for x in words)
        return np.where(low == 0, high, high + low)

    def _on_host(self) -> list[NDArray[Any]]:
        return list(map(np.asarray, self._words))

    def _scalar(self) -> "MultiWord":
        if self.ndim:
            raise TypeError(
                f"Only a scalar becomes a Python number, and this has the shape {self.shape}. Index it first."
            )
        return self

    def __float__(self) -> float:
        if self._scalar().dtype.kind == "c":
            raise TypeError("A complex wide number is no float. Use complex(x), or float(x.real).")
        return complex(self).real

    def __complex__(self) -> complex:
        words = [complex(x) for x in self._scalar()._on_host()]
        return complex(_nearest_float([x.real for x in words]), _nearest_float([x.imag for x in words]))

    def _exact(self) -> Fraction | float:
        """A float stands for a zero, Inf or NaN."""
        if self._scalar().dtype.kind == "c":
            raise TypeError("A complex wide number has no real value. Take x.real or x.imag first.")
        return exact_sum([float(x) for x in self._on_host()])

    def __int__(self) -> int:
        return int(self._exact())

    __trunc__ = __int__

    def __floor__(self) -> int:
        return math.floor(self._exact())

    def __ceil__(self) -> int:
        return math.ceil(self._exact())

    def __round__(self, ndigits: int | None = None) -> "int | MultiWord":
        """Ties go to even. With `ndigits`, it is the wide number nearest to the decimal."""
        if ndigits is None:
            return round(self._exact())
        exact = round(given := self._exact(), min(max(operator.index(ndigits), -_MOST_DECIMALS), _MOST_DECIMALS))
        words = on_host(np.asarray(exact or math.copysign(0, given), object), self.dtype, len(self._words))[:-1]
        return of_words(words if is_constant(self) else map(jnp.asarray, words), is_weak=self._is_weak)

    @property
    def _mpmath_(self) -> Callable[..., Any]:
        """It serves `mpmath.mpf(x)` alone. Else `mpmath.pi * x` would be mpmath's, and rounded to its 15 digits."""
        if sys._getframe(1).f_code.co_name != "mpf_convert_arg":
            raise AttributeError("_mpmath_")
        self._exact()  # which refuses what is no real scalar
        add = functools.partial(sys.modules["mpmath"].fadd, exact=True)
        return lambda *_: functools.reduce(add, map(float, self._on_host()))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "This takes plain arrays, and would drop a wide number's other words. Use the functions of mixpert.wide, "
            "such as stack for a list, round it with x.astype(x.dtype), or read it with x.to_fractions()."
        )

    def __format__(self, spec: str) -> str:
        return formatted(self._on_host(), spec) if spec or self._is_concrete() else repr(self)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        name = "DoubleWord(" if len(self._words) == 2 else "MultiWord("
        if not self._is_concrete():
            return f"{name}{', '.join(map(repr, self._words))})"
        count = f", words={len(self._words)}" * (len(self._words) > 2)
        return f"{name}{formatted(self._on_host(), prefix=name)}{count}, dtype={self.dtype})"

    def _is_concrete(self) -> bool:
        """JAX also puts tracers, axes and shardings in place of the words."""
        is_array = (isinstance(x, Array | np.ndarray | np.generic) and not _is_traced(x) for x in self._words)
        return all(is_array) and jnp.issubdtype(self.dtype, jnp.inexact)


@jax.tree_util.register_pytree_with_keys_class
class DoubleWord(MultiWord):
    """A `MultiWord` of two words, `high + low`: 106 bits with 64-bit words, or 48 with 32-bit ones."""

    __slots__ = ()

    @standard_rules()
    def __init__(self, high: ArrayLike, low: ArrayLike | None = None) -> None:
        first = _word(high)
        super().__init__(first, jnp.zeros_like(first) if low is None else low)

    @property
    def high(self) -> Array:
        return self.words[0]

    @property
    def low(self) -> Array:
        return self.words[1]

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], Any]:
        return list(zip(map(jax.tree_util.GetAttrKey, ("high", "low")), self._words, strict=True)), None

    @classmethod
    def from_fractions(cls, values: Any, dtype: DTypeLike | None = None) -> Self:
        """The nearest to some `Fraction`s, integers, `Decimal`s or decimal strings: exact where two words hold them.

        `dtype` is that of a word, by default the widest that JAX has enabled.
        """
        return cls(*on_host(np.asarray(values, object), word_type(dtype or jnp.result_type(float)), 2)[:2])

    @classmethod
    def from_longdouble(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> Self:
        """The nearest double words to NumPy's floats of any width."""
        return cls(*on_host(np.asarray(values), word_type(dtype or jnp.result_type(float)), 2)[:2])


@dataclass(frozen=True, eq=False)
class _At:
    array: MultiWord
    where: Any

    def __getitem__(self, where: Any) -> "_At":
        return _At(self.array, where)

    def set(self, values: Any, **options: Any) -> MultiWord:
        return moved(lambda x, y: x.at[self.where].set(y, **options), self.array, values)


def of_words(words: Any, *, is_weak: bool = False) -> MultiWord:
    """Unchecked, since JAX also puts axes and shardings in place of the words."""
    own = tuple(words)
    made: MultiWord = object.__new__(DoubleWord if len(own) == 2 else MultiWord)
    made._words, made._is_weak = own, is_weak
    return made


@standard_rules()
def applied(function: Function, *operands: Any, is_sensitive: bool = False) -> MultiWord:
    """Call a function of words in the operands' precision."""
    if not all(map(is_constant, operands)):
        words, count = own_words(*operands, is_sensitive=is_sensitive)
        return of_words(function(count, *words), is_weak=are_weak(operands))
    with jax.enable_x64(True), jax.ensure_compile_time_eval():
        found = function(WEAK.words, *(WEAK.converted(x).words for x in operands))
    return of_words(map(np.asarray, found), is_weak=True)


def each_word(move: Callable[..., Any]) -> Function:
    """From a function of arrays that only moves or negates their values."""

    def function(count: int, *given: Words) -> Words:
        dtype = np.result_type(*(words[0].dtype for words in given))
        return tuple(map(move, *([in_type(x, dtype) for x in padded(words, count)] for words in given)))

    return function


@standard_rules()
def moved(move: Callable[..., Any], *operands: Any) -> MultiWord:
    words, count = own_words(*operands)
    return of_words(each_word(move)(count, *words), is_weak=are_weak(operands))


def product_operands(options: Options, *operands: Any) -> tuple[list[Words], WordOptions]:
    words, count = own_words(*operands, is_sensitive=True)
    return words, WordOptions.of(options, count, words[0][0].dtype)


@standard_rules()
def product(native: Callable[[Array, Array], Array], options: Options, a: Any, b: Any) -> MultiWord:
    """Call `jnp.matmul` or a `dot_general` on wide numbers."""
    (lhs, rhs), own = product_operands(options, a, b)
    if native is jnp.matmul:
        check_shapes(lhs[0], rhs[0])
    return of_words(emulated_on_words(native, own, lhs, rhs))


def _nearest_float(words: Sequence[float]) -> float:
    try:
        return float(exact_sum(words))
    except OverflowError:
        return functools.reduce(operator.add, words)


def _is_traced(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer)


@jax.custom_jvp
def _with_derivative_in_first(words: Words) -> Words:
    return words


@_with_derivative_in_first.defjvp
@standard_rules()
def _(primals: tuple[Words], tangents: tuple[Words]) -> tuple[Words, Words]:
    return _with_derivative_in_first(*primals), padded([value(tangents[0])], len(primals[0]))


def _word(x: Any, otherwise: DTypeLike | None = None) -> Array:
    """Python's numbers take the type `otherwise`, or JAX's default. No digit may be lost."""
    if isinstance(x, MultiWord):
        raise TypeError("A word of a wide number is a plain array. To add two wide numbers, use +.")
    given = x if isinstance(x, Array) else np.asarray(x)
    is_python = not isinstance(x, Array | np.ndarray | np.generic) and given.dtype.kind in "iufc"
    if is_python or (isinstance(x, Array) and x.weak_type):
        dtype = word_type(np.result_type(otherwise or jnp.result_type(float), 1j if jnp.iscomplexobj(given) else 1.0))
        with np.errstate(over="ignore"):
            converted = given.astype(dtype)
        if is_python and not np.all((np.asarray(x, object) == converted.astype(object)) | (converted != converted)):
            raise ValueError(f"One {dtype} word cannot hold these numbers. Use mixpert.wide.asarray.")
        return jnp.asarray(converted)
    return jnp.asarray(given, word_type(given.dtype))
