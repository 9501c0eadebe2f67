"""Factor cheaply, and again at full precision if that was not enough."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from mixpert.blocked.tiles import Matmul, Tiling

from .._products import Config, Product, Products, full_precision, native
from ._result import Status

Factors = TypeVar("Factors")
Tree = TypeVar("Tree")


class Rung(NamedTuple):
    dtype: np.dtype[Any]  # what the factors are computed in
    products: tuple[Product, ...]  # one for each inner size

    @property
    def update(self) -> Matmul:
        return self.products[0] if self.products else native

    @property
    def configs(self) -> tuple[Config, ...]:
        return tuple(product.config for product in self.products if product.config)


class Attempt(NamedTuple):
    value: Array
    status: Array
    error: Array
    iterations: Array
    forward_error: Array | None = None
    residual: Array | None = None
    lacks_digits: Array | bool = False  # that better factors might give, though the backward error is small


def make_ladder(
    products: Products, tiles: Tiling, inners: Sequence[int], dtype: np.dtype[Any], cheap_bound: float
) -> list[Rung]:
    """A matrix of a single panel has no updates, so it gets one rung with no products."""
    if tiles.panels == 1:
        return [Rung(dtype, ())]
    single = np.dtype(np.complex64 if dtype.kind == "c" else np.float32)
    cheap = (single if cheap_bound >= full_precision(single) else dtype, max(cheap_bound, full_precision(dtype)))
    rungs = (
        Rung(kind, tuple(products.within(bound, inner, kind) for inner in inners))
        for kind, bound in (cheap, (dtype, full_precision(dtype)))
    )
    return list(dict.fromkeys(rungs))


def refinable_bound(order: int) -> float:
    """Refinement gains a factor of about `bound * order**1.5 / 30` a step on a random matrix."""
    return float(np.clip(order**-1.5, full_precision(np.float32), 2.0**-12))


def climb(
    ladder: Sequence[Rung],
    a: Array,
    factor: Callable[[Array, Rung], Factors],
    attempt: Callable[[Factors], Attempt],
    input_status: Array,
) -> tuple[Factors, Attempt, Array]:
    """The last factors and attempt, and how many were made. Nothing runs unless `input_status` is STALLED."""

    def factor_at(rung: Rung) -> Callable[[], Any]:
        def widen(x: Array) -> Array:
            return x.astype(a.dtype) if x.dtype == rung.dtype else x

        return lambda: jax.tree.map(widen, factor(a.astype(rung.dtype), rung))

    def step(state: tuple[Any, Any, Array]) -> tuple[Factors, Attempt, Array]:
        factors = lax.switch(state[2], [factor_at(rung) for rung in ladder])
        return factors, attempt(factors), state[2] + 1

    def goes_on(state: tuple[Any, Attempt, Array]) -> Array:
        _, last, count = state
        is_unfinished = (last.status != int(Status.CONVERGED)) | last.lacks_digits
        return (input_status == int(Status.STALLED)) & is_unfinished & (count < len(ladder))

    shapes = jax.eval_shape(step, (None, None, jnp.int32(0)))
    factors, blank, count = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    return lax.while_loop(goes_on, step, (factors, blank._replace(status=input_status), count))


def chosen(condition: Array, x: Tree, y: Tree) -> Tree:
    """`x` if the condition holds and else `y`, for two pytrees of one structure."""
    found: Tree = jax.tree.map(lambda x, y: jnp.where(condition, x, y), x, y)
    return found


def status_of(*cases: tuple[Array, Status], otherwise: Status = Status.STALLED) -> Array:
    """That of the first case that holds."""
    status: Array = jnp.int32(int(otherwise))
    for holds, case in reversed(cases):
        status = jnp.where(holds, jnp.int32(int(case)), status)
    return status


def finite_status(*arrays: Array) -> Array:
    return status_of(*((~jnp.isfinite(x).all(), Status.NON_FINITE) for x in arrays))


def int8_share(ladder: Sequence[Rung], updates: float, others: Array | float) -> Array:
    """Given the multiply-adds of the products that can run on INT8, and those of everything else."""
    return jnp.asarray(updates / (updates + others) * bool(ladder[0].configs), jnp.float32)
