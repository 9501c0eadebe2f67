"""What a solver needs in order to be called inside `widen`, where its own steps on bits could not be followed."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.floats import real_type
from .._jax.word_primitive import refuse_derivative
from .._widen.tracing import call_on_words, traced_words
from .._widen.values import type_of_words
from ._number import of_words
from ._operands import has_words

__all__ = ["called_on_wide", "of_words", "refuse_derivative", "words_in_widen"]


def words_in_widen() -> int:
    """Return the count of words for which `widen` is tracing, or 0 outside it."""
    return int(traced_words.value)


def called_on_wide(function: Callable[[Sequence[Any], Any], Any], arrays: Sequence[Array], others: Any) -> Any:
    """Inside `widen`, call `function` on the wide numbers for which the arrays stand. It has no derivative.

    The floats in the pytree of `others` are one word each, as are the results that are not wide numbers.
    """
    count, structures = words_in_widen(), []
    leaves, structure = jax.tree.flatten(others)

    def on_words(*given: Any) -> list[Any]:
        operands = [of_words(x) if count > 1 else x[0] for x in given[: len(arrays)]]
        own = jax.tree.unflatten(structure, [x[0] if type(x) is tuple else x for x in given[len(arrays) :]])
        found, found_structure = jax.tree.flatten(function(operands, own), has_words)
        structures.append(found_structure)
        return [x.words if has_words(x) else (x,) if jnp.issubdtype(x.dtype, jnp.inexact) else x for x in found]

    def as_words(x: Array) -> Any:
        if not jnp.issubdtype(x.dtype, jnp.inexact):
            return jax.ShapeDtypeStruct(x.shape, x.dtype)
        return (jax.ShapeDtypeStruct(x.shape, type_of_words(np.dtype(np.float64), x.dtype)),) * count

    with traced_words(0), jax.enable_x64(True):
        found = jax.eval_shape(on_words, *map(as_words, (*arrays, *leaves)))
    real = real_type(jnp.result_type(*arrays, np.float32))
    like = [jax.ShapeDtypeStruct(x[0].shape, type_of_words(real, x[0].dtype)) if type(x) is tuple else x for x in found]
    return jax.tree.unflatten(structures[0], call_on_words(on_words, like, *arrays, *leaves))
