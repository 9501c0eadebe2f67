"""What is static in a call: the precision of the answer, the precision of the work, and the products."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._arithmetic.floats import real_type, unit_roundoff
from .._arithmetic.words import Words
from .._words import functions
from .._words.array import WordArray, each
from .._words.conversion import converted, in_type
from .products import Products


class Method(NamedTuple):
    dtype: np.dtype[Any]  # the type of each word of the answer
    words: int  # how many the answer has. Plain floats are one word
    data_type: np.dtype[Any]  # finer than `dtype` where plain operands have more digits than their answer can hold
    products: Products = Products()
    refines_floats: bool = False  # a plain problem is worked on in its data's type, and not in two words of float64
    allows_underflow: bool = False  # underflow is no failure, as in any other step of `widen`

    @property
    def eps(self) -> float:
        return unit_roundoff(self.dtype) ** self.words

    @property
    def data_eps(self) -> float:
        return unit_roundoff(self.data_type) ** self.words

    @property
    def working_words(self) -> int:
        return self.words if self.refines_floats else max(self.words, 2)

    @property
    def working_type(self) -> np.dtype[Any]:
        return self.data_type if self.working_words == 1 else np.promote_types(self.dtype, np.float64)

    @property
    def working_eps(self) -> float:
        return unit_roundoff(self.working_type) ** self.working_words

    def before_narrowing(self, tol: float) -> float:
        """`tol`, less the three roundoffs that rounding the answer may take if it is narrower than the work."""
        return tol - 3 * self.eps * (self.eps > self.working_eps)

    def working(self, words: Words) -> WordArray:
        """`words`, which may overlap, in the working precision. An operand that one word cannot hold keeps two."""
        if len(words) == self.working_words == 1 and words[0].dtype == self.working_type:
            return WordArray(words)
        found: WordArray = _working(words, self.working_type, self.working_words)
        return found

    def narrowed(self, x: WordArray) -> WordArray:
        """`x` rounded to the answer's precision."""
        real = real_type(self.dtype)
        if real == real_type(x.dtype):
            return x.in_words(self.words)
        pieces = [piece for word in x.words[: self.words] for piece in converted(word, real, self.words).words]
        return WordArray(tuple(pieces)).in_words(self.words)

    def answer(self, x: WordArray, shift: Array) -> tuple[WordArray, Array]:
        """`x * 2**shift` in the answer's precision, and what rounding or underflow loses of each value of `x`."""
        value = self.narrowed(x.scaled(shift))
        kept = each(lambda word: in_type(word, x.dtype), value).scaled(-shift)
        lost = jnp.abs((x - kept).first)
        return value, jnp.where(jnp.isfinite(lost), lost, 0)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _working(words: Words, dtype: np.dtype[Any], count: int) -> WordArray:
    own = tuple(in_type(word, dtype) for word in words)
    return WordArray(functions.rounded(max(count, 2), own)) if own[1:] else WordArray.of(own[0], count)
