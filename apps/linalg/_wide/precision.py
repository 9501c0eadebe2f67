"""The precision of an answer, and the conversions between it and the float64 words that the methods work in."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mixpert import MultiWord, wide
from mixpert.wide._solvers import words_in_widen

from ..._input import dense, float_type, holds
from ..._products import Backend, Products, Scheme, roundoff
from ..._settings import own_settings
from .arithmetic import U, first, scaled

Value = MultiWord | Array


class Precision(NamedTuple):
    dtype: np.dtype[Any]  # of a word
    words: int  # 1 for plain floats

    @property
    def eps(self) -> float:
        return roundoff(self.dtype) ** self.words

    @property
    def working_words(self) -> int:
        return max(self.words, 2)

    def widened(self, x: Any) -> MultiWord:
        """With words that do not overlap, and with no derivative."""
        count, dtype = self.working_words, np.promote_types(self.dtype, np.float64)
        with own_settings(dtype):
            words = wide.asarray(lax.stop_gradient(x) if _is_jaxs(x) else x, words=count, dtype=dtype)
            return words + 0 if isinstance(x, MultiWord) else words

    def narrowed(self, x: MultiWord) -> Value:
        dtype = self.dtype if x.dtype.kind == "c" else np.finfo(self.dtype).dtype
        if self.words > 1:
            return wide.asarray(x, words=self.words, dtype=dtype)
        return first(wide.asarray(first(x), dtype=dtype))  # JAX's own cast would flush a subnormal number

    def answer(self, x: MultiWord, shift: Array) -> tuple[Value, Array]:
        """`x * 2**shift` in this precision, and the size of what that loses of each value of `x`."""
        value = self.narrowed(scaled(x, shift))
        kept = scaled(wide.asarray(value, words=len(x.words), dtype=x.dtype), -shift)
        return value, jnp.abs(first(x - kept))

    def differentiable(self, x: Any) -> Array:
        """An operand as a derivative's rule takes it, in one word or inside `widen`."""
        if words_in_widen():
            return jnp.asarray(x)
        if _is_jaxs(x):
            return jnp.asarray(x, self.dtype)
        with own_settings(np.float64):
            return jnp.asarray(self.narrowed(self.widened(x)))


class Method(NamedTuple):
    """What is static in a call."""

    precision: Precision
    products: Products
    data_eps: float  # finer than the answer's where x64 is off and plain operands have 64 bits

    @property
    def eps(self) -> float:
        return self.precision.eps


def _is_jaxs(x: Any) -> bool:
    return isinstance(x, MultiWord | Array)


def _has_more_digits(x: Any) -> bool:
    """Such as a `Fraction` or a string, which only `wide.asarray` takes."""
    return not isinstance(x, Array) and not hasattr(x, "todense") and np.asarray(x).dtype.kind in "OU"


def has_words(*operands: Any) -> bool:
    """Inside `widen`, a plain array stands for a wide number."""
    return bool(words_in_widen()) or _holds_wide(operands)


def _holds_wide(operands: Any) -> bool:
    return any(isinstance(x, MultiWord) for x in jax.tree.leaves(operands, lambda x: isinstance(x, MultiWord)))


def taken_in(scheme: Scheme | None, backend: Backend | None, *operands: Any) -> tuple[list[Any], Method]:
    """The operands as arrays of their own types, and the method for the widest of them."""
    if scheme not in (None, "residues"):
        raise ValueError(f"This refines with exact products, which scheme={scheme!r} does not have. Leave scheme out.")
    if count := words_in_widen():
        given: list[Any] = [wide.asarray(dense(x) if hasattr(x, "todense") else x) for x in operands]
        precision = Precision(np.promote_types(float_type(*given), np.float64), count)
        return [x.astype(float_type(*given)) for x in given], Method(
            precision, Products(scheme, backend), precision.eps
        )
    wides = [x for x in jax.tree.leaves(operands, lambda x: isinstance(x, MultiWord)) if isinstance(x, MultiWord)]
    for x in wides:
        wide.zeros((), words=len(x.words), dtype=x.dtype)  # which refuses float64 words with x64 off
    count = max((len(x.words) for x in wides), default=1)

    def as_array(x: Any) -> Any:
        if isinstance(x, MultiWord):
            return x
        if wides and (_holds_wide(x) or any(map(_has_more_digits, jax.tree.leaves(x)))):
            return wide.asarray(x, words=count, dtype=None if jax.enable_x64.value else wides[0].dtype)
        return dense(x)

    given = list(map(as_array, operands))
    dtype = float_type(*map(leading, given))
    precision = Precision(dtype, count)
    is_finer = not wides and not all(holds(dtype, x) for x in given)
    return given, Method(precision, Products(scheme, backend), U if is_finer else precision.eps)


def leading(x: Any) -> Any:
    """A plain array, or a wide one's first word."""
    return first(x) if isinstance(x, MultiWord) else x
