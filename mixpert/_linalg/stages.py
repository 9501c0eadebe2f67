"""A solver is a few compiled *stages*. Outside `jit`, compiling them is nearly all that a small problem waits for."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_Stage = TypeVar("_Stage", bound=Callable[..., Any])

_SMALL = 48 * 48  # entries. Up to here, optimizing saves a millisecond a call and adds a second to the first
_constant = jax.jit(lambda: jnp.zeros((), bool))


def stage(*static: str) -> Callable[[_Stage], _Stage]:
    """A decorator like `jax.jit`, with these static arguments. For small arrays on a CPU, LLVM does not optimize."""

    def decorated(function: _Stage) -> _Stage:
        usual = jax.jit(function, static_argnames=static)
        quick = jax.jit(function, static_argnames=static, compiler_options={"xla_backend_optimization_level": 0})

        @functools.wraps(function)
        def run(*args: Any, **options: Any) -> Any:
            arrays = (x for x in jax.tree.leaves(args) if isinstance(x, Array))
            # A nested `jit` refuses compiler options. Inside `jit` even a constant is traced, which tells the case.
            is_quick = all(map(_is_small_on_a_cpu, arrays)) and not isinstance(_constant(), jax.core.Tracer)
            return (quick if is_quick else usual)(*args, **options)

        return cast(_Stage, run)

    return decorated


def _is_small_on_a_cpu(x: Array) -> bool:
    return not isinstance(x, jax.core.Tracer) and x.size <= _SMALL and next(iter(x.devices())).platform == "cpu"


def may_hold(condition: Array) -> bool:
    """Whether `condition` is traced, or true anywhere. Outside `jit`, this spares compiling a stage of no use."""
    return isinstance(condition, jax.core.Tracer) or bool(np.any(jax.device_get(condition)))
