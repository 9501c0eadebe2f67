"""A call that is traced again when its program is lowered, once the program's target is known.

A kernel's body is traced at that time too, and would lose its 64-bit integers if the caller has x64 off.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from .lowering import own_settings, target_of

_Tree = TypeVar("_Tree")
_Flat = Callable[[Array], list[Array]]

_call_p = Primitive("mixpert_late_call")
_call_p.multiple_results = True


def late_call(function: Callable[[Array], _Tree], elsewhere: Callable[[Array], _Tree], values: Array) -> _Tree:
    """`function(values)`, with no derivative. A program that cannot call the compiled CPU engine runs `elsewhere`."""
    structure = jax.tree.structure(jax.eval_shape(function, values))
    flat = tuple(lambda x, own=own: jax.tree.leaves(own(x)) for own in (function, elsewhere))
    result: _Tree = jax.tree.unflatten(structure, _call_p.bind(values, flat=flat))
    return result


def _run(values: Array, *, flat: Sequence[_Flat]) -> list[Array]:
    with own_settings():
        return flat[0](values)


def _abstract_eval(values: Any, *, flat: Sequence[_Flat]) -> Any:
    with own_settings():
        return jax.make_jaxpr(flat[0])(values).out_avals


def _lower(platform: str, context: Any, values: Any, *, flat: Sequence[_Flat]) -> Any:
    with own_settings():
        own = flat[target_of(context, platform) != ("cpu", 1)]
        return mlir.lower_fun(own, multiple_results=True)(context, values)


def _batch(_: Any, operands: Sequence[Array], axes: Sequence[int | None], *, flat: Sequence[_Flat]) -> tuple[Any, Any]:
    [axis] = axes
    if axis is not None:  # not every kernel can be mapped
        flat = tuple(lambda x, own=own: lax.map(own, jnp.moveaxis(x, axis, 0)) for own in flat)
    results = _call_p.bind(*operands, flat=flat)
    return results, [None if axis is None else 0] * len(results)


_call_p.def_impl(_run)
_call_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(_call_p, functools.partial(_lower, "other"))
mlir.register_lowering(_call_p, functools.partial(_lower, "cpu"), platform="cpu")
batching.fancy_primitive_batchers[_call_p] = _batch
