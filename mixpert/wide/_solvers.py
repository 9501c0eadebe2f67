"""What a solver needs in order to be called inside `widen`, where its own steps on bits could not be followed."""

from collections.abc import Callable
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

__all__ = ["called_on_wide", "refuse_derivative", "words_in_widen"]


def words_in_widen() -> int:
    """0 outside it."""
    return int(traced_words.value)


def called_on_wide(function: Callable[..., Any], *arrays: Array) -> Any:
    """Inside `widen`, `function` of the wide numbers for which these arrays stand. It has no derivative."""
    count, structures = words_in_widen(), []

    def on_words(*operands: Any) -> list[Any]:
        found, structure = jax.tree.flatten(
            function(*(of_words(x) if count > 1 else x[0] for x in operands)), has_words
        )
        structures.append(structure)
        return [x.words if has_words(x) else (x,) if jnp.issubdtype(x.dtype, jnp.inexact) else x for x in found]

    types = (jax.ShapeDtypeStruct(x.shape, type_of_words(np.dtype(np.float64), x.dtype)) for x in arrays)
    with traced_words(0), jax.enable_x64(True):
        found = jax.eval_shape(on_words, *((x,) * count for x in types))
    real = real_type(jnp.result_type(*arrays, np.float32))
    like = [jax.ShapeDtypeStruct(x[0].shape, type_of_words(real, x[0].dtype)) if type(x) is tuple else x for x in found]
    return jax.tree.unflatten(structures[0], call_on_words(on_words, like, *arrays))
