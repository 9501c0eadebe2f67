"""`jax.debug.callback` on NumPy arrays. JAX's own moves them to a CPU device, and JAX_PLATFORMS=cuda leaves none."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

_Tree = TypeVar("_Tree")

_call_p = Primitive("mixpert_host_call")
_call_p.multiple_results = True


def call_host(function: Callable[[_Tree], None], arrays: _Tree, refusal: str | None = None) -> _Tree:
    """Return the same arrays. Outside a lowering rule, JAX drops the call unless they are used.

    If a call failed on one of several devices, the others would wait for that one until XLA ends the process. So there
    an error is only logged, and a function that is meant to raise one has a `refusal`.
    """
    leaves, structure = jax.tree.flatten(arrays)
    same = _call_p.bind(*leaves, flat=lambda *own: function(jax.tree.unflatten(structure, own)), refusal=refusal)
    returned: _Tree = jax.tree.unflatten(structure, same)
    return returned


def _run(*arrays: Any, flat: Callable[..., None], refusal: str | None) -> Sequence[Any]:
    flat(*jax.device_get(arrays))
    return arrays


def _lower(context: Any, *operands: Any, flat: Callable[..., None], refusal: str | None) -> Any:
    def directly(*arrays: Any) -> tuple[()]:
        flat(*arrays)
        return ()

    def logging_errors(*arrays: Any) -> None:
        try:
            flat(*arrays)
        except Exception as error:  # such as a warning that a filter has made one
            logging.getLogger("mixpert").error("%s", error)

    def through_a_cpu(*arrays: Any) -> Sequence[Any]:
        jax.debug.callback(flat if devices == 1 else logging_errors, *arrays)
        return arrays

    axes = context.module_context.axis_context
    devices = axes.mesh.size if hasattr(axes, "mesh") else getattr(axes, "num_devices", None)
    if devices != 1 and refusal:
        raise ValueError(refusal)
    if devices == 1 and not hasattr(axes, "mesh"):
        no_results = context.replace(avals_out=[])
        mlir.emit_python_callback(no_results, directly, None, [*operands], context.avals_in, [], has_side_effect=True)
        return operands

    # Only JAX's own can say which of several devices calls.
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError as error:
        raise RuntimeError(
            'On several devices, fallback="warn" reports through a CPU device, and JAX has none. '
            'Add cpu to JAX_PLATFORMS, as in JAX_PLATFORMS=cuda,cpu, or use fallback="allow".'
        ) from error
    return mlir.lower_fun(through_a_cpu)(context, *operands)


_call_p.def_impl(_run)
_call_p.def_abstract_eval(lambda *arrays, **_: arrays)
batching.fancy_primitive_batchers[_call_p] = lambda _, arrays, axes, **params: (_call_p.bind(*arrays, **params), axes)
mlir.register_lowering(_call_p, _lower)
