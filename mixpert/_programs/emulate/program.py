"""A function of any Python values, traced to a jaxpr of its arrays."""

import dataclasses
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .jaxprs import Jaxpr
from .residuals import with_terms_kept


@dataclass(frozen=True)
class _Skeleton:
    """A pytree without its arrays."""

    structure: Any
    others: dict[int, Any]

    def filled(self, arrays: Sequence[Any]) -> Any:
        rest = iter(arrays)
        leaves = (self.others[i] if i in self.others else next(rest) for i in range(self.structure.num_leaves))
        return jax.tree.unflatten(self.structure, leaves)


def _is_array(x: object) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype != jax.dtypes.float0 and (x.dtype == bool or jnp.issubdtype(x.dtype, np.number))
    return isinstance(x, jax.Array) and not isinstance(x, jax.Ref)


def _split(tree: Any) -> tuple[list[Any], _Skeleton]:
    leaves, structure = jax.tree.flatten(tree)
    others = {index: leaf for index, leaf in enumerate(leaves) if not _is_array(leaf)}
    return [leaf for index, leaf in enumerate(leaves) if index not in others], _Skeleton(structure, others)


@dataclass(frozen=True)
class Program:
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
        """With its NumPy inputs moved to the device once, for many runs."""
        return dataclasses.replace(self, inputs=[jnp.asarray(x) for x in self.inputs])

    def result(self, outputs: Sequence[Any]) -> Any:
        """What the function returns, given the jaxpr's outputs."""
        return self._outputs.filled(outputs)[0]

    def finish(self, outputs: Sequence[Any]) -> Any:
        """The same, with the function's updates to its models applied."""
        result, updates = self._outputs.filled([x if isinstance(x, jax.Array) else jnp.asarray(x) for x in outputs])
        self._write_back(updates)
        return result


def check_callable(fn: object) -> None:
    if not callable(fn):
        raise TypeError(f"Expected a function or a model, not {type(fn).__name__}. Pass it without calling it.")


def trace(fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Program:
    """Arrays are traced. Every other argument, Python numbers included, reaches `fn` as it is."""
    check_callable(fn)
    if "flax.nnx" not in sys.modules:
        return _trace_pure(lambda args, kwargs: (fn(*args, **kwargs), None), (args, kwargs), lambda _: None)
    from .flax_state import trace_with_state

    return trace_with_state(_trace_pure, fn, args, kwargs)


def _trace_pure(fn: Callable[..., tuple[Any, Any]], args: Sequence[Any], write_back: Callable[[Any], None]) -> Program:
    """`fn` returns its result and its updates."""
    inputs, skeleton = _split(args)
    returned = []

    def flat(*arrays: Any) -> list[Any]:
        outputs, rest = _split(fn(*skeleton.filled(arrays)))
        returned.append(rest)
        return outputs

    flat.__name__ = "emulated"
    jaxpr = with_terms_kept(jax.make_jaxpr(flat)(*inputs))
    return Program(jaxpr, inputs, returned[0], write_back)
