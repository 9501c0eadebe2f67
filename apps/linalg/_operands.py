"""A caller's operands, and the method that their precision asks for."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mixpert import MultiWord, wide
from mixpert._linalg.method import Method
from mixpert._linalg.products import Backend, Products, Scheme
from mixpert._words.array import WordArray
from mixpert._words.conversion import checked_count, word_type
from mixpert.wide._solvers import words_in_widen

from .._input import dense, float_type, holds, in_words


def leading(x: Any) -> Any:
    """The first word of a wide number, or a plain array itself."""
    return x.words[0] if isinstance(x, MultiWord) else x


def _wide_in(operands: Any) -> list[MultiWord]:
    return [x for x in jax.tree.leaves(operands, lambda x: isinstance(x, MultiWord)) if isinstance(x, MultiWord)]


def _has_more_digits(x: Any) -> bool:
    """Whether `x` holds objects or text, such as a `Fraction` or a string, which only `wide.asarray` takes."""
    return not isinstance(x, Array) and not hasattr(x, "todense") and np.asarray(x).dtype.kind in "OU"


def with_method(
    operands: Sequence[Any],
    scheme: Scheme | None = None,
    backend: Backend | None = None,
    *,
    refines_floats: bool = False,
) -> tuple[list[Any], Method]:
    """The operands as arrays of their own types, and the method for the widest of them."""
    if count := words_in_widen():  # where a plain array stands for a wide number
        given: list[Any] = [wide.asarray(dense(x) if hasattr(x, "todense") else x) for x in operands]
        given = [x.astype(float_type(*given)) for x in given]
        dtype = data_type = np.promote_types(given[0].dtype, np.float64)
    else:
        given, count = _as_arrays(operands)
        dtype = float_type(*map(leading, given))
        is_held = count > 1 or all(holds(dtype, x) for x in given)
        data_type = dtype if is_held else np.promote_types(dtype, np.float64)
    method = Method(dtype, count, data_type, Products(scheme, backend), refines_floats)
    if method.working_words > 1 and scheme not in (None, "residues"):
        raise ValueError(f"This refines with exact products, which scheme={scheme!r} does not have. Leave scheme out.")
    return given, method


def _as_arrays(operands: Sequence[Any]) -> tuple[list[Any], int]:
    """The operands as plain or wide arrays, and the most words that any of them has."""
    wides = _wide_in(operands)
    for x in wides:
        checked_count(len(x.words), word_type(x.dtype))  # which refuses float64 words with x64 off
    count = max((len(x.words) for x in wides), default=1)

    def as_array(x: Any) -> Any:
        if isinstance(x, MultiWord):
            return x
        if wides and (_wide_in(x) or any(map(_has_more_digits, jax.tree.leaves(x)))):
            return wide.asarray(x, words=count, dtype=None if jax.enable_x64.value else wides[0].dtype)
        return dense(x)

    return list(map(as_array, operands)), count


def working(x: Any, method: Method) -> WordArray:
    """An operand in the method's working precision, cut off from differentiation."""
    if isinstance(x, MultiWord):
        return method.working(lax.stop_gradient(x.words))
    fixed = lax.stop_gradient(x) if isinstance(x, Array) else x
    return method.working(in_words(fixed, method.working_type, max(method.words, 2)))


def differentiable(x: Any, method: Method) -> Array:
    """A plain operand as the JAX array that a derivative rule takes."""
    if words_in_widen():
        return jnp.asarray(x)
    with np.errstate(over="ignore"):
        return jnp.asarray(x if isinstance(x, Array) else np.asarray(x, method.dtype), method.dtype)
