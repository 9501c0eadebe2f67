"""JAX's `cholesky`, `lu` and `triangular_solve` as blocked algorithms, whose updates are plain products."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ... import blocked
from ..._jaxpr.jaxprs import Equation, has_symbolic_sizes
from ...blocked.tiles import THIN

# Up to this order the updates are at most 32 terms long, and would take the direct way.
LARGEST_NATIVE = 512


def blocked_form(eqn: Equation) -> Callable[..., Sequence[Array]]:
    """It takes the equation's operands and returns its results."""
    return functools.partial(FORMS[eqn.primitive.name], **eqn.params)


def obstacle(eqn: Equation) -> str | None:
    """Why one of `FORMS` stays native."""
    operands: list[Any] = [x.aval for x in eqn.invars]
    if operands[0].dtype.itemsize < 4:
        return "floats of 16 bits or fewer stay as they are"
    if has_symbolic_sizes(eqn):
        return "its sizes are symbolic"
    if min(operands[0].shape[-2:]) <= LARGEST_NATIVE:
        return f"an order of up to {LARGEST_NATIVE} is too small to gain"
    if min(operands[-1].shape[-2:]) < THIN:
        return f"fewer than {THIN} right sides are too few to gain"
    if any(any(x.sharding.spec) for x in operands):
        return "its operands' types name a sharding"
    return None


def _for_each_matrix(function: Callable[..., Any], *operands: Array) -> Any:
    for _ in operands[0].shape[:-2]:
        function = jax.vmap(function)
    return function(*operands)


@jax.jit
def blocked_cholesky(a: Array) -> list[Array]:
    return [_for_each_matrix(lambda a: blocked.cholesky(a, jnp.matmul), a)]


@jax.jit
def blocked_lu(a: Array) -> list[Array]:
    return list(_for_each_matrix(lambda a: blocked.lu(a, jnp.matmul), a))


@functools.partial(jax.jit, static_argnames=("left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"))
def blocked_solve(
    a: Array, b: Array, *, left_side: bool, lower: bool, transpose_a: bool, conjugate_a: bool, unit_diagonal: bool
) -> list[Array]:
    """It has derivatives and a transpose, as those of the other two need."""
    a = jnp.tril(a) if lower else jnp.triu(a)
    a = jnp.where(jnp.eye(a.shape[-1], dtype=bool), 1, a) if unit_diagonal else a
    a = a.conj() if conjugate_a else a
    if transpose_a == left_side:
        a, lower = a.mT, not lower

    def solve(a: Array, b: Array) -> Array:
        x: Array = lax.custom_linear_solve(
            functools.partial(jnp.matmul, a),
            b,
            solve=lambda _, b: _substitute(a, b, lower),
            transpose_solve=lambda _, b: _substitute(a.T, b, not lower),
        )
        return x

    return [_for_each_matrix(solve, a, b) if left_side else _for_each_matrix(solve, a, b.mT).mT]


def _substitute(a: Array, b: Array, is_lower: bool) -> Array:
    """With its rows and columns reversed, an upper triangle is a lower one."""
    return blocked.solve_lower(a, b, jnp.matmul) if is_lower else _substitute(jnp.flip(a), b[::-1], True)[::-1]


FORMS: dict[str, Callable[..., Sequence[Array]]] = {
    "cholesky": blocked_cholesky,
    "lu": blocked_lu,
    "triangular_solve": blocked_solve,
}
