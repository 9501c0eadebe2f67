"""The operators of a wide array, and the methods that it shares with JAX's arrays."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Generic, NamedTuple, Self, TypeAlias, TypeVar, cast

import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.floats import real_type
from .._options import Options
from .._widen.tracing import is_widening
from .._words import functions
from .._words.conversion import factors_in_range
from .._words.primitive import Function
from .._words.reductions import Axes
from ._applying import Applying, each_word
from ._comparison import compared, equal
from ._operands import Wide, as_plain, as_traced, exponent_words, is_traced

_RealNumber: TypeAlias = int | float | Fraction | np.integer | np.floating
_Array = TypeVar("_Array", bound="Operators")
_Method = TypeVar("_Method", bound=Callable[..., Any])
_LONGEST_POWER = 2**53  # whole exponents under this are done by repeated squaring


def _plain_in_widen(method: _Method) -> _Method:
    """Make a method call its namesake inside `widen`, on the plain array that stands for the number."""

    @functools.wraps(method)
    def either(self: Any, *others: Any) -> Any:
        if not is_widening():
            return method(self, *others)
        found = getattr(as_traced(self), method.__name__)
        return found(*(x if type(x) is int else as_traced(x) for x in others)) if callable(found) else found

    return cast(_Method, either)


class Operators(Applying):
    __slots__ = ()
    __array_ufunc__ = None  # makes NumPy defer to the reflected operators
    __hash__ = None  # type: ignore[assignment]

    @property
    @_plain_in_widen
    def real(self) -> Self:
        return self._elementwise(each_word(jnp.real), self)

    @property
    @_plain_in_widen
    def imag(self) -> Self:
        return self._elementwise(each_word(jnp.imag), self)

    @property
    def T(self) -> Self:
        return self._rearranged(jnp.transpose, self)

    @property
    def mT(self) -> Self:
        return self._rearranged(jnp.matrix_transpose, self)

    @property
    def at(self) -> "_At[Self]":
        """`x.at[index].set(values)` is a copy with those values, and `add` one with them added, as for JAX's arrays."""
        return _At(self, ...)

    @_plain_in_widen
    def conj(self) -> Self:
        return self._elementwise(each_word(jnp.conj), self)

    def transpose(self, *axes: Any) -> Self:
        return self._rearranged(lambda x: x.transpose(*axes), self)

    def reshape(self, *shape: Any) -> Self:
        return self._rearranged(lambda x: x.reshape(*shape), self)

    def __getitem__(self, index: Any) -> Self:
        return self._rearranged(lambda x: x[index], self)

    def __len__(self) -> int:
        return len(self._words[0])

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    def __pos__(self) -> Self:
        return self

    @_plain_in_widen
    def __neg__(self) -> Self:
        return self._elementwise(each_word(jnp.negative), self)

    @_plain_in_widen
    def __abs__(self) -> Self:
        return self._elementwise(functions.absolute, self)

    @_plain_in_widen
    def __add__(self, other: Any) -> Self:
        return self._elementwise(functions.add, self, other)

    @_plain_in_widen
    def __sub__(self, other: Any) -> Self:
        return self._elementwise(functions.subtract, self, other)

    @_plain_in_widen
    def __rsub__(self, other: Any) -> Self:
        return self._elementwise(functions.subtract, other, self)

    @_plain_in_widen
    def __mul__(self, other: Any) -> Self:
        return self._scaled(functions.multiply, other, 1)

    @_plain_in_widen
    def __truediv__(self, other: Any) -> Self:
        return self._scaled(functions.divide, other, -1)

    @_plain_in_widen
    def __rtruediv__(self, other: Any) -> Self:
        return self._elementwise(functions.divide, other, self, is_sensitive=True)

    def _scaled(self, function: Function, other: Any, power: int) -> Self:
        """Multiply (`power` 1) or divide (-1) by `other`. A Python power of two only shifts the exponents."""
        if isinstance(other, Wide | str):
            return self._elementwise(function, self, other, is_sensitive=True)
        if type(other) in (int, float) and 2.0**-100 < abs(other) < 2**100 and self.dtype.kind == "f":
            exponent = math.frexp(other)[1] - 1
            if abs(other) == 2.0**exponent:
                scale = functools.partial(functions.times_power_of_two, exponent=power * exponent)
                return self._elementwise(scale, self if other > 0 else -self)
        factors = factors_in_range(other, real_type(self.dtype))
        return functools.reduce(functools.partial(self._elementwise, function, is_sensitive=True), factors, self)

    @_plain_in_widen
    def __pow__(self, other: Any) -> Self:
        if isinstance(other, _RealNumber) and -_LONGEST_POWER < other < _LONGEST_POWER and other == math.floor(other):
            return self._elementwise(functions.integer_power(math.floor(other)), self)
        if isinstance(other, _RealNumber) and other == 0.5:
            return self._elementwise(functions.half_power, self)
        if isinstance(other, Wide):
            return self._elementwise(functions.power, self, other)
        return self._elementwise(
            lambda n, x, _: functions.power(n, x, exponent_words(as_plain(other), real_type(x[0].dtype), n)),
            self,
            other,
        )

    @_plain_in_widen
    def __rpow__(self, other: Any) -> Self:
        return self._elementwise(functions.power, other, self, is_sensitive=True)

    @_plain_in_widen
    def __mod__(self, other: Any) -> Self:
        return self._elementwise(functions.remainder, self, other, is_sensitive=True)

    @_plain_in_widen
    def __rmod__(self, other: Any) -> Self:
        return self._elementwise(functions.remainder, other, self, is_sensitive=True)

    def __matmul__(self, other: Any) -> Self:
        return self._product(jnp.matmul, Options(), self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._product(jnp.matmul, Options(), other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    @_plain_in_widen
    def __eq__(self, other: object) -> Array:  # type: ignore[override]
        return equal(self, other)  # type: ignore[no-any-return]

    def __ne__(self, other: object) -> Array:  # type: ignore[override]
        are_equal = self.__eq__(other)
        return are_equal if are_equal is NotImplemented else ~are_equal

    @_plain_in_widen
    def __lt__(self, other: Any) -> Array:
        return compared(self, other).is_under

    @_plain_in_widen
    def __gt__(self, other: Any) -> Array:
        return compared(self, other).is_over

    @_plain_in_widen
    def __le__(self, other: Any) -> Array:
        order = compared(self, other)
        return order.is_under | order.is_equal

    @_plain_in_widen
    def __ge__(self, other: Any) -> Array:
        order = compared(self, other)
        return order.is_over | order.is_equal

    def __floordiv__(self, other: Any) -> Self:
        return cast(Self, self._widened(jnp.floor_divide, [self, other]))

    def __rfloordiv__(self, other: Any) -> Self:
        return cast(Self, self._widened(jnp.floor_divide, [other, self]))

    def _reduced(self, function: Callable[..., Array], axis: Axes, keepdims: bool) -> Self:
        return cast(Self, self._widened(function, [self], axis, keepdims=keepdims))

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        """The words nearest to the exact sum, however much cancels."""
        return self._reduced(jnp.sum, axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        return self._reduced(jnp.mean, axis, keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        return self._reduced(jnp.prod, axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        return self._reduced(jnp.max, axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Self:
        return self._reduced(jnp.min, axis, keepdims)

    def __bool__(self) -> bool:
        return bool(self != 0)


@dataclass(frozen=True, eq=False)
class _At(Generic[_Array]):
    array: _Array
    where: Any

    def __getitem__(self, where: Any) -> "_At[_Array]":
        return _At(self.array, where)

    def set(self, values: Any, **options: Any) -> _Array:
        return self.array._rearranged(lambda x, y: x.at[self.where].set(y, **options), self.array, values)

    def add(self, values: Any, **options: Any) -> _Array:
        """Return a copy with the values added. Where an index repeats, all its values are added."""
        parts = self.where if isinstance(self.where, tuple) else (self.where,)
        index = [_Slice(x.start, x.stop, x.step) if isinstance(x, slice) else _as_index(x) for x in parts]
        flat = [own for x in index for own in (np.nonzero(x) if _is_known_mask(x) else [x])]
        return cast(_Array, self.array._widened(_added_at, [self.array, values], flat, **options))


class _Slice(NamedTuple):
    """A slice that can be hashed, which Python 3.11's cannot."""

    start: Any
    stop: Any
    step: Any


def _as_index(x: Any) -> Any:
    return np.asarray(x) if isinstance(x, list) else x


def _is_known_mask(x: Any) -> bool:
    return isinstance(x, Array | np.ndarray) and x.dtype == bool and x.ndim > 0 and not is_traced(x)


def _added_at(x: Array, values: Array, index: list[Any], **options: Any) -> Array:
    where = tuple(slice(*own) if isinstance(own, _Slice) else own for own in index)
    return x.astype(jnp.result_type(x, values)).at[where].add(values, **options)
