"""Factor cheaply, and again at full precision if that was not enough. Each way to factor is a *rung*."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._words.array import each, native
from ..blocked.tiles import Matmul, Tiling
from .method import Method
from .products import BoundedProduct, full_precision

Factors = TypeVar("Factors")
Attempt = TypeVar("Attempt")


class Rung(NamedTuple):
    dtype: np.dtype[Any]  # what the factors are computed in
    products: tuple[BoundedProduct, ...] = ()  # one for each inner size. With none, LAPACK takes the whole matrix

    @property
    def update(self) -> Matmul[Array]:
        return self.products[0] if self.products else native

    def factored(self, factor: Callable[[Array, "Rung"], Factors], a: Array) -> Factors:
        """The factors of `a`, computed in this rung's type and converted back to that of `a`."""
        found = factor(a.astype(self.dtype), self)
        return each(lambda x: x.astype(a.dtype) if x.dtype == self.dtype else x, found)


def make_ladder(method: Method, tiles: Tiling, inners: Sequence[int], cheap_bound: float) -> list[Rung]:
    """The rungs to try, cheapest first. `inners` are the inner sizes of the updates' products.

    There is only one for a single panel, which has no updates, and for words, beside whose products cheaper factors
    would gain nothing.
    """
    dtype = method.working_type
    if tiles.panels == 1 or method.working_words > 1:
        return [Rung(dtype)]
    single = np.dtype(np.complex64 if dtype.kind == "c" else np.float32)
    cheap = (single if cheap_bound >= full_precision(single) else dtype, max(cheap_bound, full_precision(dtype)))
    rungs = (
        Rung(kind, tuple(method.products.within(bound, inner, kind) for inner in inners))
        for kind, bound in (cheap, (dtype, full_precision(dtype)))
    )
    return list(dict.fromkeys(rungs))


def refinable_bound(order: int) -> float:
    """A normwise bound for the updates of cheap factors, which leaves them good enough for refinement.

    On a random matrix, each step multiplies the error by about `bound * order**1.5 / 30`.
    """
    return float(np.clip(order**-1.5, full_precision(np.float32), 2.0**-12))


def climb(
    ladder: Sequence[Rung],
    factor: Callable[[Rung], Factors],
    attempt: Callable[[Factors], tuple[Attempt, Array]],
    is_needed: Array,
) -> tuple[Factors, Attempt, Array]:
    """Try each rung until an attempt is good enough. Return the last factors and attempt, and how many were made.

    `attempt` returns its outcome and whether that is good enough. If `is_needed` is false, the count is 0.
    """

    def step(state: tuple[Any, Any, Any, Array]) -> tuple[Factors, Attempt, Array, Array]:
        branches = [lambda rung=rung: factor(rung) for rung in ladder]
        factors = lax.switch(state[3], branches) if ladder[1:] else factor(ladder[0])
        return factors, *attempt(factors), state[3] + 1

    def goes_on(state: tuple[Any, Any, Array, Array]) -> Array:
        return is_needed & ~state[2] & (state[3] < len(ladder))

    none = None, None, None, jnp.int32(0)
    if ladder[1:]:
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(step, none))
        factors, last, _, count = lax.while_loop(goes_on, step, blank)
    else:
        factors, last, _, count = step(none)
    return factors, last, count * is_needed


def ladder_fields(method: Method, ladder: Sequence[Rung], updates: float, others: Array | float) -> dict[str, Any]:
    """A `Result`'s `ladder` and `int8_share`, from the multiply-adds of the updates and those of everything else."""
    if method.working_words > 1:
        return {}
    configs = tuple(tuple(own.config for own in rung.products if own.config) for rung in ladder)
    return {"ladder": configs, "int8_share": jnp.asarray(updates / (updates + others) * bool(configs[0]), jnp.float32)}
