"""`matmul` of double words. Each goes through the primitive as one complex array, and so shares all its rules."""

import dataclasses
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from .._arithmetic.words import Words
from .._jax.primitive import emulated_matmul
from .._jax.settings import standard_rules
from .._options import Options, WordOptions
from .double_word import DoubleWord, own_words
from .prepare import Prepared
from .word_conversion import refuse_underflow

OwnWords: TypeAlias = tuple[Array, ...]
"""One word or two."""


def has_words(*operands: Any) -> bool:
    return any(isinstance(x, DoubleWord) for x in operands)


def word_options(options: Options) -> WordOptions:
    return WordOptions(**{field.name: getattr(options, field.name) for field in dataclasses.fields(options)})


@standard_rules()
def word_operands(a: Any, b: Any) -> list[OwnWords]:
    """The words of both operands, all in one type."""
    given = [x.values if isinstance(x, Prepared) else x for x in (a, b)]
    found = own_words(*given)
    for plain in (x for x in given if not isinstance(x, DoubleWord)):
        refuse_underflow(plain, found[0][0].dtype)
    return found


@jax.jit
def carrier(x: OwnWords) -> Array:
    """A double word as `high + 1j * low`, and a single one as it is."""
    return lax.complex(*x) if len(x) == 2 else x[0]


@standard_rules()
def word_matmul(a: OwnWords, b: OwnWords, options: WordOptions) -> DoubleWord:
    @jax.custom_jvp
    def multiply(x: OwnWords, y: OwnWords) -> Words:
        product = emulated_matmul(carrier(x), carrier(y), options, None)
        return product.real, product.imag

    @standard_rules()
    def derivative(primals: Any, tangents: Any) -> tuple[Words, Words]:
        """The tangent is found in single words, with the options that mean the same for those."""
        high, low = multiply(*primals)
        plain = Options(bound=options.bound, backend=options.backend, fallback=options.fallback)
        (x, y), (dx, dy) = map(_summed, primals), map(_summed, tangents)
        pairs = [(u, v) for u, v in ((dx, y), (x, dy)) if u is not None and v is not None]
        terms = [emulated_matmul(u, v, plain, None) for u, v in pairs]
        return (high, low), (sum(terms[1:], terms[0]), jnp.zeros_like(low))

    multiply.defjvp(derivative, symbolic_zeros=True)
    return DoubleWord.tree_unflatten(None, multiply(a, b))


def _summed(words: Any) -> Array | None:
    """None for a tangent that is known to be zero."""
    present = [x for x in words if not isinstance(x, SymbolicZero)]
    return sum(present[1:], present[0]) if present else None
