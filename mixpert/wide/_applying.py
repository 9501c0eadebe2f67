"""Applies a function to wide operands in their common precision, and at trace time if they are all constants."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.floats import real_type
from .._arithmetic.settings import standard_rules
from .._arithmetic.words import Words, padded
from .._jax.operands import check_shapes
from .._jax.primitive import emulated
from .._jax.word_primitive import emulated_on_words
from .._options import Options, WordOptions
from .._widen.interpreter import Interpreter
from .._widen.running import evaluate, widening
from .._widen.tracing import is_widening, traced_words
from .._words.conversion import in_type
from .._words.primitive import Function
from ._operands import WEAK, Wide, are_weak, as_traced, is_constant, own_words


class Applying(Wide):
    __slots__ = ()

    @classmethod
    @standard_rules()
    def _elementwise(cls, function: Function, *operands: Any, is_sensitive: bool = False) -> Self:
        if not all(map(is_constant, operands)):
            words, count = own_words(*operands, is_sensitive=is_sensitive)
            return cls._of_words(function(count, *words), is_weak=are_weak(operands))
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            found = function(WEAK.words, *(WEAK.converted(x).words for x in operands))
        return cls._of_words(map(np.asarray, found), is_weak=True)

    @classmethod
    @standard_rules()
    def _rearranged(cls, move: Callable[..., Any], *operands: Any) -> Self:
        """Apply `move`, which only moves the values of plain arrays, to each word. It may return several arrays."""
        if is_widening():
            return cast(Self, move(*map(as_traced, operands)))
        words, count = own_words(*operands)
        wrap = functools.partial(cls._of_words, is_weak=are_weak(operands))
        return cast(Self, jax.tree.map(lambda *found: wrap(found), *each_word(move)(count, *words)))

    @classmethod
    @standard_rules()
    def _widened(cls, function: Callable[..., Any], operands: Sequence[Any], *others: Any, **options: Any) -> Any:
        """Widen `function(*operands, *others, **options)`, of plain arrays, to the precision of the `operands`."""
        if is_widening():
            return function(*map(as_traced, operands), *others, **options)
        words, count = own_words(*operands)
        leaves, structure = jax.tree.flatten((others, options))
        arrays = {index: x for index, x in enumerate(leaves) if isinstance(x, Array | np.ndarray) and _is_data(x)}
        fixed = tuple(None if index in arrays else (type(x), _as_key(x)) for index, x in enumerate(leaves))
        found = _in_words(_Call(function, structure, fixed), count, words, arrays)
        wrap = functools.partial(cls._of_words, is_weak=are_weak(operands))
        return jax.tree.map(
            lambda x: wrap(x.words) if type(x) is _Found else x, found, is_leaf=lambda x: type(x) is _Found
        )

    @classmethod
    @standard_rules()
    def _product(cls, native: Callable[[Array, Array], Array], options: Options, a: Any, b: Any) -> Self:
        """Call `jnp.matmul` or a `dot_general` on wide numbers."""
        if is_widening():
            return cast(Self, product_in_widen(native, options, a, b))
        (lhs, rhs), own = product_operands(options, a, b)
        if native is jnp.matmul:
            check_shapes(lhs[0], rhs[0])
        return cls._of_words(emulated_on_words(native, own, lhs, rhs))


def _is_data(x: Any) -> bool:
    """Whether an array argument is passed as data. A concrete scalar is not, since it may be an axis or a count."""
    return isinstance(x, jax.core.Tracer) or x.ndim > 0


def _as_key(x: Any) -> Any:
    return x.item() if isinstance(x, Array | np.ndarray) else x


class _Call(NamedTuple):
    function: Callable[..., Any]
    structure: Any  # the pytree of the arguments that are not operands
    fixed: tuple[tuple[type, Any] | None, ...]  # each leaf of those with its type, or None for an array


class _Found(NamedTuple):
    words: Words


@functools.partial(jax.jit, static_argnums=(0, 1))
def _in_words(call: _Call, count: int, words: Sequence[Words], arrays: dict[int, Array]) -> Any:
    others, options = call.structure.unflatten(x[1] if x else arrays[index] for index, x in enumerate(call.fixed))
    with traced_words(count):
        plain = jax.make_jaxpr(lambda *xs: call.function(*xs, *others, **options), return_shape=True)
        jaxpr, like = plain(*(x[0] for x in words))
    found = evaluate(Interpreter(widening(real_type(words[0][0].dtype), count)), jaxpr, count, list(map(tuple, words)))
    return jax.tree.unflatten(jax.tree.structure(like), [_Found(x) if type(x) is tuple else x for x in found])


def each_word(move: Callable[..., Any]) -> Function:
    """Make a function of words from a function of arrays that only moves or negates their values."""

    def function(count: int, *given: Words) -> Words:
        dtype = np.result_type(*(words[0].dtype for words in given))
        return tuple(map(move, *([in_type(x, dtype) for x in padded(words, count)] for words in given)))

    return function


def product_operands(options: Options, *operands: Any) -> tuple[list[Words], WordOptions]:
    words, count = own_words(*operands, is_sensitive=True)
    return words, WordOptions.of(options, count, words[0][0].dtype)


def product_in_widen(native: Callable[..., Array], options: Options, *operands: Any) -> Any:
    """Trace a product inside `widen`, where it has all the words whatever `tol` allows. Integers stay integers."""
    are_integers = all(isinstance(x, Array | np.ndarray) and x.dtype.kind in "biu" for x in operands)
    given = list(operands if are_integers else map(as_traced, operands))
    return emulated(native, Options(tol=0), *given) if options.tol == 0 else native(*given)
