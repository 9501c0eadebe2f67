"""Words with operators, for the methods that run in any precision. One word is a plain array, and computes natively."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import real_type, unit_roundoff
from .._arithmetic.scaling import exponents, shifted
from .._arithmetic.words import Words, padded
from .._jax.word_primitive import emulated_on_words
from .._options import BackendName, WordOptions
from . import functions, reductions
from .primitive import Elementwise
from .run import Call, Run

Operand: TypeAlias = "WordArray | Array | float"
Tree = TypeVar("Tree")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class WordArray:
    """An array of words with operators. A result has as many words as the longer operand.

    Unlike a `MultiWord`, this checks and converts nothing.
    """

    words: Words

    @classmethod
    def of(cls, first: Array, count: int = 1) -> "WordArray":
        return cls(padded([first], count))

    @property
    def first(self) -> Array:
        """The value to one word."""
        return self.words[0]

    @property
    def count(self) -> int:
        return len(self.words)

    @property
    def eps(self) -> float:
        """The unit roundoff of this many words, `u**count`."""
        return unit_roundoff(self.dtype) ** self.count

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.first.dtype

    @property
    def exponents(self) -> Array:
        return exponents(self.first)

    @property
    def is_finite(self) -> Array:
        """Whether all the values are finite."""
        return jnp.isfinite(self.first).all()

    @property
    def T(self) -> "WordArray":
        return each(jnp.transpose, self)

    @property
    def real(self) -> "WordArray":
        return each(jnp.real, self)

    @property
    def imag(self) -> "WordArray":
        return each(jnp.imag, self)

    def conj(self) -> "WordArray":
        return each(jnp.conj, self)

    def diagonal(self) -> "WordArray":
        return each(jnp.diagonal, self)

    def reshape(self, *shape: int) -> "WordArray":
        return each(lambda word: word.reshape(shape), self)

    def astype(self, dtype: Any) -> "WordArray":
        return each(lambda word: word.astype(dtype), self)

    def scaled(self, shift: Array) -> "WordArray":
        """Return the values times `2**shift`. A plain float that would be subnormal becomes zero."""
        if self.count == 1:
            return WordArray.of(shifted(self.first, shift))
        return WordArray(functions.times_power_of_two(self.count, self.words, shift))

    def in_words(self, count: int) -> "WordArray":
        return WordArray(functions.rounded(count, self.words) if count < self.count else padded(self.words, count))

    def sum(self, axis: int) -> "WordArray":
        if self.count == 1:
            return WordArray.of(self.first.sum(axis))
        return WordArray(reductions.exact_sum(self.count, self.words, [axis]))

    def sqrt(self) -> "WordArray":
        return self.elementwise(functions.sqrt, jnp.sqrt)

    def elementwise(self, function: Elementwise, native: Callable[..., Array], *others: Operand) -> "WordArray":
        """Apply `function` to this and the other operands, or `native` if each has only one word."""
        operands = [self.words, *(self._words_of(x) for x in others)]
        if (count := max(map(len, operands))) == 1:
            return WordArray.of(native(*(x[0] for x in operands)))
        return WordArray(function(count, *operands))

    def _words_of(self, x: Operand) -> Words:
        if isinstance(x, WordArray):
            return x.words
        return (jnp.asarray(x, None if jnp.iscomplexobj(x) else real_type(self.dtype)),)

    def __len__(self) -> int:
        return len(self.first)

    def __getitem__(self, index: Any) -> "WordArray":
        return each(lambda word: word[index], self)

    def __neg__(self) -> "WordArray":
        return each(lax.neg, self)

    def __abs__(self) -> "WordArray":
        return self.elementwise(functions.absolute, jnp.abs)

    def __add__(self, other: Operand) -> "WordArray":
        return self.elementwise(functions.add, operator.add, other)

    def __sub__(self, other: Operand) -> "WordArray":
        return self.elementwise(functions.subtract, operator.sub, other)

    def __mul__(self, other: Operand) -> "WordArray":
        return self.elementwise(functions.multiply, operator.mul, other)

    def __truediv__(self, other: Operand) -> "WordArray":
        return self.elementwise(functions.divide, operator.truediv, other)

    def __matmul__(self, other: "WordArray") -> "WordArray":
        if max(self.count, other.count) == 1:
            return WordArray.of(native(self.first, other.first))
        return product(self, other)


def each(move: Callable[..., Array], *arrays: Tree) -> Tree:
    """Apply a function that only moves or negates values to plain arrays, or to each word."""
    found: Tree = jax.tree.map(move, *arrays)
    return found


def _alike(arrays: Sequence[Any]) -> Sequence[Any]:
    """Pad the arrays to the same count of words, if any is a `WordArray`."""
    if not (count := max((x.count for x in arrays if isinstance(x, WordArray)), default=0)):
        return arrays
    return [WordArray(padded(x.words if isinstance(x, WordArray) else [x], count)) for x in arrays]


@overload
def where(condition: Array, x: WordArray, y: Operand) -> WordArray: ...
@overload
def where(condition: Array, x: Operand, y: WordArray) -> WordArray: ...
@overload
def where(condition: Array, x: Array | float, y: Array | float) -> Array: ...
def where(condition: Array, x: Any, y: Any) -> Any:
    return each(lambda x, y: jnp.where(condition, x, y), *_alike([x, y]))


def concatenate(arrays: Sequence[WordArray | Array], axis: int = 0) -> WordArray:
    found: WordArray = each(lambda *words: jnp.concatenate(words, axis), *_alike(arrays))
    return found


def adjoint(x: Tree) -> Tree:
    return each(lambda word: jnp.conj(word).T, x)


def native(a: Array, b: Array) -> Array:
    # The precision is explicit, or a GPU would use TF32.
    return jnp.matmul(a, b, precision=lax.Precision.HIGHEST)


def product(
    a: WordArray, b: WordArray, count: int = 2, backend: BackendName | None = None, tol: float | None = 0
) -> WordArray:
    """Return `a @ b` in `count` words, or as many as an operand has. By default they are the nearest. Inf gives NaN."""
    options = WordOptions(tol=tol, backend=backend, words=max(count, a.count, b.count), is_internal=True)
    return WordArray(emulated_on_words(jnp.matmul, options, a.words, b.words))


def minus_products(x: WordArray, pairs: Sequence[tuple[WordArray, WordArray]], count: int = 0) -> WordArray:
    """Return x minus each pair's elementwise product, in one tape. Each step has `count` words, by default x's."""
    operands, calls = [x.words, *(y.words for pair in pairs for y in pair)], []
    is_complex, count, last = x.dtype.kind == "c", count or x.count, ("input", 0)
    for index, pair in enumerate(pairs):
        factors = ("input", 2 * index + 1), ("input", 2 * index + 2)
        has_complex_factor = any(y.dtype.kind == "c" for y in pair)
        is_complex |= has_complex_factor
        calls.append(Call(functions.multiply, count, factors, has_complex_factor))
        calls.append(Call(functions.subtract, count, (last, ("call", 2 * index)), is_complex))
        last = "call", 2 * index + 1
    return WordArray(Run((), tuple(calls), (len(calls) - 1,), ((),) * len(operands))(0, *operands))


def argsort(*keys: WordArray) -> Array:
    """Return the order of real vectors by the first key, and then by the others.

    Each key is first rounded to its nearest words, since only those sort as the values do.
    """
    return jnp.lexsort([word for x in keys for word in functions.rounded(x.count, x.words)][::-1])


def argmax(x: Array) -> Array:
    """Return the row of each column's largest float. JAX's own does not compile for float64 if x64 is off."""
    rows = lax.broadcasted_iota(np.int32, x.shape, 0)
    return jnp.where(x == x.max(0), rows, len(x) - 1).min(0)
