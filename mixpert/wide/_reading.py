"""A wide array as plain floats, as Python's numbers, and as text."""

import functools
import math
import operator
import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike
from numpy.typing import NDArray

from .._arithmetic.floats import precision, real_type
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words
from .._widen.tracing import is_widening
from .._words import functions
from .._words.conversion import in_type, on_host, word_type
from ._callers import refuse_as_result_of_grad
from ._operands import Wide, as_traced, exact_value, is_constant, is_traced
from ._text import formatted

_MOST_DECIMALS = 1100  # more than any float has


class Readable(Wide):
    __slots__ = ()

    @standard_rules()
    def astype(self, dtype: DTypeLike) -> Array:
        """Round to the nearest plain floats. To change the count or the type of the words, use `wide.asarray`."""
        if is_widening():
            return as_traced(self).astype(dtype)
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
            words = tuple(in_type(jnp.asarray(x), held) for x in self.words)
            return in_type(_in_one_word(precision(plain) < precision(held), words), plain)

    @property
    def device(self) -> Any:
        return jnp.asarray(self._words[0]).device

    def to_device(self, device: Any, /, *, stream: None = None) -> Self:
        return self._of_words(jax.device_put(self._words, device))

    def to_fractions(self) -> NDArray[np.object_]:
        """Return the exact values as `Fraction`s. They must be real and finite."""
        words = self._on_host()
        if self.dtype.kind == "c":
            raise TypeError(
                "No Fraction stands for a complex value. Use x.real.to_fractions() and x.imag.to_fractions()."
            )
        if not np.isfinite(np.array(words)).all():
            raise ValueError("No Fraction stands for Inf or NaN. Use to_longdouble(), or pick out the finite entries.")
        return np.asarray(sum(np.vectorize(Fraction, otypes=[object])(x.astype(np.float64)) for x in words), object)

    def to_longdouble(self) -> NDArray[Any]:
        """Round to NumPy's widest floats, whose significand has 64 bits on x86."""
        with jax.enable_x64(True):
            words = self._words if len(self._words) == 2 else functions.rounded(2, tuple(map(jnp.asarray, self._words)))
        high, low = (np.asarray(x, np.result_type(x.dtype, np.longdouble)) for x in words)
        return np.where(low == 0, high, high + low)

    def _on_host(self) -> list[NDArray[Any]]:
        return list(map(np.asarray, self._words))

    def _scalar(self) -> Self:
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
        """Return a real scalar's exact value: a `Fraction`, or a float for a zero, Inf or NaN."""
        if self._scalar().dtype.kind == "c":
            raise TypeError("A complex wide number has no real value. Take x.real or x.imag first.")
        return exact_value([float(x) for x in self._on_host()])

    def __int__(self) -> int:
        return int(self._exact())

    __trunc__ = __int__

    def __floor__(self) -> int:
        return math.floor(self._exact())

    def __ceil__(self) -> int:
        return math.ceil(self._exact())

    def __round__(self, ndigits: int | None = None) -> int | Self:
        """Round to an integer, with ties to even. With `ndigits`, give the wide number nearest to the decimal."""
        if ndigits is None:
            return round(self._exact())
        exact = round(given := self._exact(), min(max(operator.index(ndigits), -_MOST_DECIMALS), _MOST_DECIMALS))
        words = on_host(np.asarray(exact or math.copysign(0, given), object), self.dtype, len(self._words))[:-1]
        return self._of_words(words if is_constant(self) else map(jnp.asarray, words), is_weak=self._is_weak)

    @property
    def _mpmath_(self) -> Callable[..., Any]:
        """Convert for `mpmath.mpf(x)` alone. Else mpmath would take `mpmath.pi * x`, and round it to 15 digits."""
        if sys._getframe(1).f_code.co_name != "mpf_convert_arg":
            raise AttributeError("_mpmath_")
        self._exact()  # which refuses what is no real scalar
        add = functools.partial(sys.modules["mpmath"].fadd, exact=True)
        return lambda *_: functools.reduce(add, map(float, self._on_host()))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            "This takes plain arrays, and would drop a wide number's other words. Use the functions of mixpert.wide, "
            "such as stack for a list, or mixpert.widen for any other. Or round it with x.astype(x.dtype), or "
            "read it with x.to_fractions()."
        )

    def __format__(self, spec: str) -> str:
        refuse_as_result_of_grad(sys._getframe(1))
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
        """Whether the words are concrete floats. JAX also puts tracers, axes and shardings in their place."""
        is_array = (isinstance(x, Array | np.ndarray | np.generic) and not is_traced(x) for x in self._words)
        return all(is_array) and jnp.issubdtype(self.dtype, jnp.inexact)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _in_one_word(is_narrowed: bool, words: Words) -> Array:
    """Round words to one float. If that `is_narrowed` next, round to odd, which avoids a double rounding error."""
    return (functions.rounded_to_odd if is_narrowed else functions.rounded)(1, words)[0]


_in_one_word.defjvp(lambda is_narrowed, words, tangents: (_in_one_word(is_narrowed, *words), tangents[0][0]))


def _nearest_float(words: Sequence[float]) -> float:
    try:
        return float(exact_value(words))
    except OverflowError:
        return functools.reduce(operator.add, words)
