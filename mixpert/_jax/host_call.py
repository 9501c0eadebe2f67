"""`jax.debug.callback` on NumPy arrays. JAX's own moves them to a CPU device, and JAX_PLATFORMS=cuda leaves none."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

_Tree = TypeVar("_Tree")

_call_p = Primitive("mixpert_host_call")
_call_p.multiple_results = True


def call_host(function: Callable[[_Tree], None], arrays: _Tree) -> None:
    """Only for use inside a lowering rule, where JAX no longer drops what has no result."""
    leaves, structure = jax.tree.flatten(arrays)
    _call_p.bind(*leaves, flat=lambda *own: function(jax.tree.unflatten(structure, own)))


def _lower(context: Any, *operands: Any, flat: Callable[..., None]) -> Any:
    def directly(*arrays: Any) -> tuple[()]:
        flat(*arrays)
        return ()

    def through_a_cpu(*arrays: Any) -> tuple[()]:
        jax.debug.callback(flat, *arrays)
        return ()

    if getattr(context.module_context.axis_context, "num_devices", None) == 1:
        mlir.emit_python_callback(context, directly, None, list(operands), context.avals_in, [], has_side_effect=True)
        return []

    # Only JAX's own can say which of several devices calls. If it failed there, the others would wait for that one.
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise RuntimeError(
            'On several devices, fallback="warn" and "raise" report through a CPU device, and JAX has none. '
            'Add cpu to JAX_PLATFORMS, as in JAX_PLATFORMS=cuda,cpu, or use fallback="allow".'
        ) from error
    return mlir.lower_fun(through_a_cpu)(context, *operands)


_call_p.def_abstract_eval(lambda *_, flat: [])
mlir.register_lowering(_call_p, _lower)
