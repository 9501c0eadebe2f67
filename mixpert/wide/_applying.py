"""How a function of words meets its operands: in their one precision, and at once if they are all constants."""

from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.words import Words, padded
from .._jax.operands import check_shapes
from .._jax.settings import standard_rules
from .._jax.word_primitive import emulated_on_words
from .._options import Options, WordOptions
from ._conversion import in_type
from ._operands import WEAK, Wide, are_weak, is_constant, own_words
from ._primitive import Function


class Applying(Wide):
    __slots__ = ()

    @classmethod
    @standard_rules()
    def _applied(cls, function: Function, *operands: Any, is_sensitive: bool = False) -> Self:
        if not all(map(is_constant, operands)):
            words, count = own_words(*operands, is_sensitive=is_sensitive)
            return cls._of_words(function(count, *words), is_weak=are_weak(operands))
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            found = function(WEAK.words, *(WEAK.converted(x).words for x in operands))
        return cls._of_words(map(np.asarray, found), is_weak=True)

    @classmethod
    @standard_rules()
    def _rearranged(cls, move: Callable[..., Any], *operands: Any) -> Self:
        words, count = own_words(*operands)
        return cls._of_words(each_word(move)(count, *words), is_weak=are_weak(operands))

    @classmethod
    @standard_rules()
    def _product(cls, native: Callable[[Array, Array], Array], options: Options, a: Any, b: Any) -> Self:
        """Call `jnp.matmul` or a `dot_general` on wide numbers."""
        (lhs, rhs), own = product_operands(options, a, b)
        if native is jnp.matmul:
            check_shapes(lhs[0], rhs[0])
        return cls._of_words(emulated_on_words(native, own, lhs, rhs))


def each_word(move: Callable[..., Any]) -> Function:
    """From a function of arrays that only moves or negates their values."""

    def function(count: int, *given: Words) -> Words:
        dtype = np.result_type(*(words[0].dtype for words in given))
        return tuple(map(move, *([in_type(x, dtype) for x in padded(words, count)] for words in given)))

    return function


def product_operands(options: Options, *operands: Any) -> tuple[list[Words], WordOptions]:
    words, count = own_words(*operands, is_sensitive=True)
    return words, WordOptions.of(options, count, words[0][0].dtype)
