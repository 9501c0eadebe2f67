"""The products that the solvers and searches run: native, configured for a normwise bound, or correctly rounded."""

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from .._arithmetic.floats import unit_roundoff
from .._engines.schemes import Limbs, Residues
from .._jax.primitive import emulated_matmul
from .._options import Options
from .._proof.choose import normwise_bound, normwise_config
from .._words.array import WordArray, concatenate, each, minus_products, native, product
from ..blocked.tiles import THIN

__all__ = ["Backend", "BoundedProduct", "Config", "Products", "Scheme", "full_precision", "native"]

Scheme: TypeAlias = Literal["limbs", "residues", "native"]
Backend: TypeAlias = Literal["xla", "cpu", "pallas", "mosaic", "triton"]
Config: TypeAlias = Limbs | Residues

# Rounding errors partly cancel, so with this worst case in roundoffs a product is typically as good as a native one.
_AS_GOOD_AS_NATIVE = 8
_MOST_WORDS = 4  # that one product can give
_FEW_TERMS = 8  # up to this inner size, elementwise steps on a tape are faster than an exact product
_FEWEST_TOGETHER = 64  # an exact residual splits its right sides into groups only past this many


def full_precision(dtype: DTypeLike) -> float:
    """The normwise bound that stands in for a native product of this type."""
    return _AS_GOOD_AS_NATIVE * unit_roundoff(dtype)


@dataclass(frozen=True)
class BoundedProduct:
    """A matrix product in one configuration, with its normwise bound. With no `config`, it is the native product."""

    config: Config | None
    bound: float  # over norm2(row) * norm2(column), before the result's own rounding; 0 for native, which has no proof
    backend: Backend | None
    tol: float | None = None  # an entrywise bound to keep as well, by the fallback if need be

    def __call__(self, a: Array, b: Array) -> Array:
        if self.config is None:
            return native(a, b)
        return emulated_matmul(a, b, Options(tol=self.tol, config=self.config, backend=self.backend), None)


@dataclass(frozen=True)
class Products:
    """Makes a solver's matrix products, as the caller's `scheme=` and `backend=` ask."""

    scheme: Scheme | None = None
    backend: Backend | None = None

    def __post_init__(self) -> None:
        for name, value, kind in (("scheme", self.scheme, Scheme), ("backend", self.backend, Backend)):
            choices: tuple[Any, ...] = (*get_args(kind), None)
            if value not in choices:
                raise ValueError(f"{name}={value!r} is not known here. Use one of {', '.join(map(repr, choices))}.")

    def within(self, bound: float, inner: int, dtype: DTypeLike) -> BoundedProduct:
        """The cheapest product of this inner size that keeps a normwise bound."""
        if self.scheme == "native":
            return BoundedProduct(None, 0.0, None)
        inner *= 2 if jnp.issubdtype(dtype, jnp.complexfloating) else 1
        config = normwise_config(bound, inner, self.scheme)
        return BoundedProduct(config, normwise_bound(config, inner), self.backend)

    def working(self, a: Array, b: Array) -> Array:
        """`a @ b` to the precision of its type, on INT8 unless it is thin."""
        if self.scheme == "native" or min(*a.shape, *b.shape) < THIN:
            return lax.dot(a, b, precision=lax.Precision.HIGHEST)
        return self.within(full_precision(a.dtype), a.shape[1], a.dtype)(a, b)

    def exact(self, a: WordArray | Array, b: WordArray | Array, count: int = 2) -> WordArray:
        """`a @ b`, correctly rounded to `count` words, or to as many as an operand has if that is more."""
        left, right = (x if isinstance(x, WordArray) else WordArray.of(x) for x in (a, b))
        return product(left, right, count, self._backend_for(left, right))

    def _backend_for(self, a: WordArray, b: WordArray) -> Backend | None:
        """The caller's back end, or None if that is a GPU kernel and the product is thin, which no kernel suits."""
        return self.backend if self.backend in ("xla", "cpu") or min(*a.shape, *b.shape) >= THIN else None

    def residual_roundoff(self, eps: float) -> float:
        """The roundoff with which `residual` is worked out, for an x whose own is `eps`."""
        return eps if self.scheme == "native" else eps**2

    def residual(self, terms: Sequence[WordArray], a: WordArray, x: WordArray) -> WordArray:
        """`sum(terms) - a @ x`, worked out in twice the words of x, and rounded to those of x."""
        count = 2 * x.count
        if self.scheme == "native" or count > _MOST_WORDS:
            return self.exact_residual(terms, a, x, x.count)
        if len(x) <= _FEW_TERMS:
            pairs = [(a[:, index, None], x[index]) for index in range(len(x))]
            total = functools.reduce(operator.add, terms[1:], terms[0].in_words(count) if terms[1:] else terms[0])
            return minus_products(total, pairs, count).in_words(x.count)
        # For plain floats the default `tol` is as good, and its cost does not grow with the spread of the values.
        tol = None if x.count == 1 and x.shape[1] >= THIN else 0
        image = product(a, x, count, self._backend_for(a, x), tol)
        return -functools.reduce(operator.sub, terms, image).in_words(x.count)

    def exact_residual(self, terms: Sequence[WordArray], a: WordArray, x: WordArray, count: int) -> WordArray:
        """`sum(terms) - a @ x` to `count` words, however much cancels. The terms and x may have up to 8 words."""
        if self.scheme == "native":
            return WordArray.of(sum(term.first for term in terms) - native(a.first, x.first), count)
        if count > _MOST_WORDS:
            high = self.exact_residual(terms, a, x, _MOST_WORDS)
            return WordArray(
                (*high.words, *self.exact_residual([*terms, -high], a, x, _MOST_WORDS).words[: count - _MOST_WORDS])
            )
        # A term enters the product as more columns of `a`, so many right sides go in groups.
        columns = x.shape[1]
        groups = max(-(-columns // max(len(x), _FEWEST_TOGETHER)), 1)
        width = -(-columns // groups)

        def grouped(word: Array) -> Array:
            return (
                jnp.pad(word, ((0, 0), (0, groups * width - columns))).reshape(len(word), groups, width).swapaxes(0, 1)
            )

        def of_group(group: tuple[Sequence[WordArray], WordArray]) -> WordArray:
            added, unknowns = (
                [piece for term in group[0] for piece in _pieces(term, a.count)],
                _pieces(-group[1], a.count),
            )
            ones = [jnp.eye(width, dtype=x.dtype)] * len(added)
            left = concatenate([*[a] * len(unknowns), *added], 1)
            return self.exact(left, concatenate([*unknowns, *ones]), max(count, 2)).in_words(count)

        if groups == 1:
            return of_group((terms, x))
        found: WordArray = lax.map(of_group, each(grouped, (terms, x)))
        return each(lambda word: word.swapaxes(0, 1).reshape(len(a), -1)[:, :columns], found)


def _pieces(x: WordArray, count: int) -> list[WordArray]:
    """`x` as terms of up to `max(count, 2)` words. Without the CPU engine, fewer words compile far sooner."""
    size = max(count, 2)
    return [WordArray(x.words[first : first + size]) for first in range(0, x.count, size)]
