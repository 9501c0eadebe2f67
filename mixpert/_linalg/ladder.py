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
        """In the type of `a`."""
        found = factor(a.astype(self.dtype), self)
        return each(lambda x: x.astype(a.dtype) if x.dtype == self.dtype else x, found)


def make_ladder(method: Method, tiles: Tiling, inners: Sequence[int], cheap_bound: float) -> list[Rung]:
    """A single panel has no updates. Beside the products that words need, cheaper factors would gain nothing."""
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
    """Refinement gains a factor of about `bound * order**1.5 / 30` a step on a random matrix."""
    return float(np.clip(order**-1.5, full_precision(np.float32), 2.0**-12))


def climb(
    ladder: Sequence[Rung],
    factor: Callable[[Rung], Factors],
    attempt: Callable[[Factors], tuple[Attempt, Array]],
    is_worth_it: Array,
) -> tuple[Factors, Attempt, Array]:
    """The last factors and attempt, and how many were made. An attempt comes with whether it is good enough."""

    def step(state: tuple[Any, Any, Any, Array]) -> tuple[Factors, Attempt, Array, Array]:
        branches = [lambda rung=rung: factor(rung) for rung in ladder]
        factors = lax.switch(state[3], branches) if ladder[1:] else factor(ladder[0])
        return factors, *attempt(factors), state[3] + 1

    def goes_on(state: tuple[Any, Any, Array, Array]) -> Array:
        return is_worth_it & ~state[2] & (state[3] < len(ladder))

    none = None, None, None, jnp.int32(0)
    if ladder[1:]:
        blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(step, none))
        factors, last, _, count = lax.while_loop(goes_on, step, blank)
    else:
        factors, last, _, count = step(none)
    return factors, last, count * is_worth_it


def record_of(method: Method, ladder: Sequence[Rung], updates: float, others: Array | float) -> dict[str, Any]:
    """Its fields of a `Result`, given the multiply-adds of the updates and those of everything else."""
    if method.working_words > 1:
        return {}
    configs = tuple(tuple(own.config for own in rung.products if own.config) for rung in ladder)
    return {"ladder": configs, "int8_share": jnp.asarray(updates / (updates + others) * bool(configs[0]), jnp.float32)}
