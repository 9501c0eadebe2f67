"""`MultiWord`, and its case of two words: how they are made from words, and how JAX takes them apart."""

import functools
import sys
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words
from .._jaxpr import jaxprs
from .._widen.tracing import is_widening
from .._words.conversion import checked_count, on_host, word_type
from ._callers import reverse_mode_in
from ._leaves import as_lower_word, check_leaves
from ._operands import as_traced, is_traced, joined_words
from ._operators import Operators
from ._reading import Readable

_JOINED = "joined"  # in a pytree's structure: its one leaf is the plain array that stands for it


@jax.tree_util.register_pytree_with_keys_class
class MultiWord(Operators, Readable):
    """An array whose value is the sum of its *words*: 2 to 4 arrays of float64 or complex128, or 2 of 32-bit floats.

    Two, three and four 64-bit words hold 32, 48 and 64 digits. With two it is a `DoubleWord`. `mixpert.wide` makes
    them, and has their functions. Inside `mixpert.widen`, a plain array stands for each.
    """

    __slots__ = ()

    def __new__(cls, *words: Any, **named: Any) -> Self:
        if is_widening() and (given := [x for x in (*words, *named.values()) if x is not None]):
            terms = [x if is_traced(x) else joined_words([_word(x)], 0) for x in given]
            return joined_words([sum(terms[1:], terms[0])], max(len(given), 2))  # type: ignore[return-value]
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
        self._words = own[0], *map(as_lower_word, own[1:])
        self._is_weak = False

    @classmethod
    def _of_words(cls, words: Any, *, is_weak: bool = False) -> "MultiWord":
        own = tuple(words)
        made: MultiWord = object.__new__(DoubleWord if len(own) == 2 else MultiWord)
        made._words, made._is_weak = own, is_weak
        return made

    def _keys(self) -> Iterable[Any]:
        return map(jax.tree_util.SequenceKey, range(len(self._words)))

    def tree_flatten_with_keys(self) -> tuple[list[tuple[Any, Array]], Any]:
        if is_widening() and self._holds_floats():
            return [(jax.tree_util.SequenceKey(0), as_traced(self))], _JOINED
        return list(zip(self._keys(), self._words, strict=True)), None

    @classmethod
    def tree_unflatten(cls, held: Any, leaves: Any) -> Any:
        if held == _JOINED:
            return leaves[0]
        check_leaves(leaves, caller := sys._getframe(1))
        made = cls._of_words(leaves)
        made._is_unused = jaxprs.is_differentiated(made._words[0]) and bool(reverse_mode_in(caller))
        return made

    def _holds_floats(self) -> bool:
        return all(isinstance(x, Array | np.ndarray | np.generic) and x.dtype.kind in "fc" for x in self._words)

    @property
    def __jax_array__(self) -> Callable[[], Array]:
        """Let JAX's functions take a wide number, but only inside `widen`, where they keep its digits."""
        if not is_widening():
            raise AttributeError("__jax_array__")
        return functools.partial(as_traced, self)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        jnp.zeros(()).__array_namespace__(api_version=api_version)  # which refuses a version that JAX lacks
        return sys.modules[__name__.rpartition(".")[0]]

    def __getstate__(self) -> tuple[Words, bool, Any]:
        return self._words, self._is_weak, getattr(self._words[0], "dtype", None)

    def __setstate__(self, state: tuple[Words, bool, Any]) -> None:
        self._words, self._is_weak, dtype = state
        if dtype is not None and dtype != self.dtype:  # JAX has narrowed them
            word_type(dtype)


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

    def _keys(self) -> Iterable[Any]:
        return map(jax.tree_util.GetAttrKey, ("high", "low"))

    @classmethod
    def from_fractions(cls, values: Any, dtype: DTypeLike | None = None) -> Self:
        """Round `Fraction`s, integers, `Decimal`s or decimal strings to nearest: exact where two words hold them.

        `dtype` is that of a word, by default the widest that JAX has enabled.
        """
        return cls(*on_host(np.asarray(values, object), word_type(dtype or jnp.result_type(float)), 2)[:2])

    @classmethod
    def from_longdouble(cls, values: ArrayLike, dtype: DTypeLike | None = None) -> Self:
        """The nearest double words to NumPy's floats of any width."""
        return cls(*on_host(np.asarray(values), word_type(dtype or jnp.result_type(float)), 2)[:2])


of_words, elementwise = MultiWord._of_words, MultiWord._elementwise
rearranged, product = MultiWord._rearranged, MultiWord._product


def _word(x: Any, otherwise: DTypeLike | None = None) -> Array:
    """Convert x to one word, or raise if that loses a digit. Python's numbers become `otherwise` or JAX's default."""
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
