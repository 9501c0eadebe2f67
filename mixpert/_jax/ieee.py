"""A mark on floats whose arithmetic must be IEEE's. It is checked when the program's platform is known."""

from typing import Any

from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from .._ways.platforms import require_ieee
from .lowering import platform_of, platforms_of_rule

_mark_p = Primitive("mixpert_needs_ieee")


def needing_ieee(values: Array) -> Array:
    """The same values, with no derivative."""
    marked: Array = _mark_p.bind(values)
    return marked


def _run(values: Array) -> Array:
    require_ieee(platform_of(values), values.dtype)
    return values


def _lower(context: Any, values: Any) -> list[Any]:
    for platform in platforms_of_rule(context):
        require_ieee(platform, context.avals_in[0].dtype)
    return [values]


_mark_p.def_impl(_run)
_mark_p.def_abstract_eval(lambda values: values)
mlir.register_lowering(_mark_p, _lower)
batching.fancy_primitive_batchers[_mark_p] = lambda _, operands, axes: (needing_ieee(*operands), *axes)
