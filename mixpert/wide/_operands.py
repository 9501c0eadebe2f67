"""The one precision in which an operation takes all its operands: the widest among them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.floats import real_type
from .._arithmetic.words import Words
from .._jax.nominal import result_type
from .._jax.operands import as_given
from .._jax.settings import standard_rules
from ._conversion import WORD_TYPES, Converted, converted, in_type, refuse_underflow, word_type


class Wide:
    """What this module needs of a `MultiWord`."""

    __slots__ = ()

    @property
    def words(self) -> Words:
        raise NotImplementedError

    @property
    def constant(self) -> Any:
        """Its exact value as a Python object, if it takes the precision of what it meets. Otherwise None."""
        return None


def has_words(*operands: Any) -> bool:
    return any(isinstance(x, Wide) for x in operands)


def _has_precision(x: Any) -> bool:
    return isinstance(x, Wide) and x.constant is None


class Precision(NamedTuple):
    real: np.dtype[Any]  # the type of a word's real part
    words: int

    @classmethod
    @standard_rules()
    def of(cls, operands: Sequence[Any]) -> "Precision":
        """Python's numbers, lists and integers have no say. With no wide operand, it is two words of float64."""
        if not (wide := [x.words for x in operands if _has_precision(x)]):
            return cls(word_type(np.float64), 2)
        plain = [(x, as_given(x)) for x in operands if not isinstance(x, Wide)]
        typed = [y for x, y in plain if isinstance(y, Array) or (hasattr(x, "dtype") and y.dtype in WORD_TYPES)]
        firsts = (jax.ShapeDtypeStruct((), word_type(words[0].dtype)) for words in wide)
        return cls(real_type(result_type(*firsts, *typed)), max(map(len, wide)))

    @standard_rules()
    def converted(self, x: Any, *, refuses: bool = True) -> Converted:
        """A plain operand gets only as many words as its values need."""
        if not _has_precision(x):
            given = np.asarray(x.constant, object) if isinstance(x, Wide) else as_given(x)
            return converted(given, *self, refuses=refuses)
        dtype = np.result_type(self.real, np.complex64) if jnp.iscomplexobj(x.words[0]) else self.real
        return Converted(tuple(in_type(word, dtype) for word in x.words))


def own_words(*operands: Any, is_sensitive: bool = False) -> tuple[list[Words], int]:
    """The words of each, and the result's count. A function `is_sensitive` if a tiny operand's digits all matter."""
    precision = Precision.of(operands)
    for x in operands:
        if is_sensitive and not isinstance(x, Wide):
            refuse_underflow(x, precision.real)
    return [precision.converted(x).words for x in operands], precision.words
