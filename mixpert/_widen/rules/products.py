"""Products, convolutions and Fourier transforms."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..._jax.contraction import free_axes
from ..._jax.convolution import convolve
from ..._jax.word_primitive import emulated_on_words
from ..._options import WordOptions
from ..interpreter import Rule, Step
from ..plain import fourier
from ..values import Stored, type_of_words

_FEW_TERMS = 1 << 16  # summing so many terms in all takes less time than an exact product does to compile


def _dot(step: Step) -> Sequence[Any]:
    numbers, result = step.params["dimension_numbers"], step.results[0]
    inner = math.prod(step.avals[0].shape[axis] for axis in numbers[0][0])
    is_exact = "options" in step.params and step.params["options"].tol == 0
    dtype = type_of_words(step.real, result.dtype)
    if not is_exact and (inner == 1 or inner * result.size <= _FEW_TERMS) and not result.sharding.mesh.explicit_axes:
        return step.expand(functools.partial(_by_sums, numbers, dtype, result.shape), 2)
    native = functools.partial(lax.dot_general, dimension_numbers=numbers, out_sharding=step.params.get("out_sharding"))
    is_bare = step.interpreter.how.products_ignore_inf
    options = WordOptions(tol=0 if is_exact or is_bare else None, words=step.count, is_internal=is_bare)
    found = emulated_on_words(native, options, step.words(0), step.words(1))
    return [Stored(tuple(_as_type(word, dtype) for word in found))]


def _as_type(x: Array, dtype: Any) -> Array:
    return (x if dtype.kind == "c" else x.real).astype(dtype)


def _by_sums(numbers: Any, dtype: Any, shape: Sequence[int], *operands: Array) -> Array:
    """Compute a `dot_general` as elementwise products and their sums."""

    def as_lines(x: Array, inner: Sequence[int], batch: Sequence[int]) -> Array:
        groups = batch, free_axes(x.ndim, inner, batch), inner
        moved = (x if jnp.iscomplexobj(x) else x.astype(jnp.finfo(dtype).dtype)).transpose(sum(map(tuple, groups), ()))
        return moved.reshape([math.prod(x.shape[axis] for axis in group) for group in groups])

    rows, columns = map(as_lines, operands, *numbers)
    terms = rows[:, :, None] * columns[:, None]
    return _as_type(terms if terms.shape[3] == 1 else terms.sum(3), dtype).reshape(shape)


def _convolution(step: Step) -> Sequence[Any]:
    result = step.results[0].update(dtype=type_of_words(step.real, step.results[0].dtype))

    def multiply(lhs: Array, rhs: Array, params: dict[str, Any]) -> Any:
        return lax.dot_general_p.bind(lhs, rhs, **params)

    return step.expand(lambda lhs, rhs: convolve(lhs, rhs, step.params, result, multiply))


def summed_product(step: Step) -> Sequence[Any]:
    return step.expand(lambda x, y: x.sum(3) @ y.sum(3).mT)


RULES: dict[str, Rule] = {
    "dot_general": _dot,
    "mixpert_dot_general": _dot,
    "mixpert_summed_product": summed_product,
    "conv_general_dilated": _convolution,
    "fft": lambda step: step.expand(functools.partial(fourier.fft, **step.params)),
}
