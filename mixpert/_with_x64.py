"""A call that is lowered with the library's own settings, as well as traced with them.

A kernel's body is traced again when the caller's `jit` is lowered, and with x64 off it would lose its 64-bit integers.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from ._lowering import own_settings

_Tree = TypeVar("_Tree")
_Flat = Callable[[Array], list[Array]]

_call_p = Primitive("mixpert_with_x64")
_call_p.multiple_results = True


def with_x64(function: Callable[[Array], _Tree], values: Array) -> _Tree:
    """`function(values)`, with no derivative."""
    structure = jax.tree.structure(jax.eval_shape(function, values))
    result: _Tree = jax.tree.unflatten(structure, _call_p.bind(values, flat=lambda x: jax.tree.leaves(function(x))))
    return result


def _run(values: Array, *, flat: _Flat) -> list[Array]:
    with own_settings():
        return flat(values)


def _abstract_eval(values: Any, *, flat: _Flat) -> Any:
    with own_settings():
        return jax.make_jaxpr(flat)(values).out_avals


def _lower(context: Any, values: Any, *, flat: _Flat) -> Any:
    with own_settings():
        return mlir.lower_fun(flat, multiple_results=True)(context, values)


def _batch(_: Any, operands: Sequence[Array], axes: Sequence[int | None], *, flat: _Flat) -> tuple[Any, Any]:
    [axis] = axes
    each = flat if axis is None else lambda x: lax.map(flat, jnp.moveaxis(x, axis, 0))  # not every kernel can be mapped
    results = _call_p.bind(*operands, flat=each)
    return results, [None if axis is None else 0] * len(results)


_call_p.def_impl(_run)
_call_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(_call_p, _lower)
batching.fancy_primitive_batchers[_call_p] = _batch
