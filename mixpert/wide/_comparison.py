"""Exact comparisons, which count even those digits of an operand that the words cannot hold."""

import math
from numbers import Number
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.settings import standard_rules
from .._words import functions
from ._operands import WEAK, Precision, Wide, is_constant


class Order(NamedTuple):
    is_under: Array
    is_equal: Array
    is_over: Array


@standard_rules()
def compared(x: Any, y: Any, *, is_ordered: bool = True) -> Order:
    """Return where the wide number `x` is under, equal to and over `y`, exactly."""
    if is_constant(x) and isinstance(y, Wide) and not is_constant(y):
        return Order(*compared(y, x, is_ordered=is_ordered)[::-1])
    are_constants = is_constant(x) and is_constant(y)
    with jax.enable_x64(are_constants or jax.enable_x64.value):
        counts = [len(z.words) for z in (x, y) if isinstance(z, Wide) and not is_constant(z)]
        own = Precision.of((x, y))._replace(words=max(counts, default=WEAK.words))
        left, right = (own.converted(z, refuses=False) for z in (x, y))
        if is_ordered and any(jnp.iscomplexobj(z.words[0]) for z in (left, right)):
            raise TypeError("Complex values have no order. Compare abs(x), x.real or x.imag.")
        return Order(*functions.compared(left.words, *right))


def equal(x: Wide, y: Any) -> Any:
    """Return `x == y`. An entry of `y` that is None or a string equals nothing."""
    if not isinstance(y, Number | list | tuple) and not hasattr(y, "shape"):
        return NotImplemented
    if isinstance(y, list | tuple) or getattr(y, "dtype", None) == np.dtype(object):
        is_number = np.vectorize(lambda z: z is not None and not isinstance(z, str), otypes=[bool])
        if not any(isinstance(z, Array) for z in jax.tree.leaves(y)):
            y = np.where(is_number(objects := np.asarray(y, object)), objects, math.nan)
    return compared(x, y, is_ordered=False).is_equal
