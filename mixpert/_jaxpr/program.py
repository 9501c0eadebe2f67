"""A function of any Python values, traced to a jaxpr of its arrays."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import all_leaves

from .jaxprs import Jaxpr

StandIn: TypeAlias = Callable[[Any], Any]
"""Maps a part of the arguments to the array or type as which it is traced, or to None if it is not traced."""


@dataclass(frozen=True)
class _Skeleton:
    """A pytree without its arrays."""

    structure: Any
    others: dict[int, Any]

    def filled(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        leaves = (self.others[i] if i in self.others else next(rest) for i in range(self.structure.num_leaves))
        return jax.tree.unflatten(self.structure, leaves)


def is_array(x: object) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype != jax.dtypes.float0 and (x.dtype == bool or jnp.issubdtype(x.dtype, np.number))
    return isinstance(x, jax.Array) and not isinstance(x, jax.Ref)


def _array_or_none(x: Any) -> Any:
    return x if is_array(x) else None


def _split(tree: Any, stand_in: StandIn, *, enters_all: bool = False) -> tuple[list[Any], _Skeleton]:
    leaves, structure = jax.tree.flatten(tree, None if enters_all else lambda x: stand_in(x) is not None)
    others = {index: leaf for index, leaf in enumerate(leaves) if stand_in(leaf) is None}
    return [leaf for index, leaf in enumerate(leaves) if index not in others], _Skeleton(structure, others)


@dataclass(frozen=True)
class Program:
    """A traced function: its jaxpr, the arguments that were traced, and how to rebuild its result."""

    jaxpr: Jaxpr
    inputs: list[Any]
    _outputs: _Skeleton
    _write_back: Callable[[Any], None]

    def check_concrete(self, caller: str) -> None:
        if any(isinstance(x, jax.core.Tracer) for x in (*self.inputs, *self.jaxpr.consts)):
            raise TypeError(
                f"{caller} runs the function, so it needs concrete arrays. Call it outside jit, grad and vmap."
            )

    def placed(self) -> "Program":
        """Return the program with its NumPy inputs moved to the device once, for many runs."""
        return dataclasses.replace(self, inputs=[jnp.asarray(x) for x in self.inputs])

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the function returns, given the jaxpr's outputs."""
        return self._outputs.filled(outputs)[0]

    def paths(self) -> list[str]:
        """Where the jaxpr's first outputs stand in what the function returns, as in "['loss']"."""
        result = self._outputs.structure.children()[0]
        places = jax.tree.leaves_with_path(jax.tree.unflatten(result, [object()] * result.num_leaves))
        return [jax.tree_util.keystr(path) for i, (path, _) in enumerate(places) if i not in self._outputs.others]

    def finish(self, outputs: Sequence[Any]) -> Any:
        """Return the function's result from the jaxpr's outputs, and apply its updates to its models."""
        on_device = [x if isinstance(x, jax.Array) or not all_leaves([x]) else jnp.asarray(x) for x in outputs]
        result, updates = self._outputs.filled(on_device)
        self._write_back(updates)
        return result


def check_callable(fn: object) -> None:
    if not callable(fn):
        raise TypeError(f"Expected a function or a model, not {type(fn).__name__}. Pass it without calling it.")


def trace(
    fn: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    *,
    stand_in: StandIn = _array_or_none,
    context: Callable[[], Any] = contextlib.nullcontext,
) -> Program:
    """Trace `fn`, by default on its arrays. Every other argument, Python numbers included, reaches it as it is."""
    check_callable(fn)
    trace_pure = functools.partial(_trace_pure, stand_in, context)
    if "flax.nnx" not in sys.modules:
        return trace_pure(lambda args, kwargs: (fn(*args, **kwargs), None), (args, kwargs), lambda _: None)
    from .flax_state import trace_with_state

    program: Program = trace_with_state(trace_pure, fn, args, kwargs)
    return program


def _trace_pure(
    stand_in: StandIn,
    context: Callable[[], Any],
    fn: Callable[..., tuple[Any, Any]],
    args: Sequence[Any],
    write_back: Callable[[Any], None],
) -> Program:
    """Trace a function that returns its result and its updates, which `write_back` will apply."""
    inputs, skeleton = _split(args, stand_in)
    returned = []

    def flat(*arrays: Any) -> list[Any]:
        with context():
            outputs, rest = _split(fn(*skeleton.filled(arrays)), stand_in, enters_all=True)
        returned.append(rest)
        return outputs

    flat.__name__ = "traced"
    return Program(jax.make_jaxpr(flat)(*map(stand_in, inputs)), inputs, returned[0], write_back)
