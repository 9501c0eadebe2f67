"""A solver is a few compiled *stages*. Outside `jit`, compiling them is nearly all that a small problem waits for."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

_Stage = TypeVar("_Stage", bound=Callable[..., Any])

_SMALL = 48 * 48  # values. Optimizing would save a millisecond of each call, and add a second to the first
_constant = jax.jit(lambda: jnp.zeros((), bool))


def stage(*static: str) -> Callable[[_Stage], _Stage]:
    """`jax.jit` with these static arguments. For small arrays on a CPU, LLVM does not optimize."""

    def decorated(function: _Stage) -> _Stage:
        usual = jax.jit(function, static_argnames=static)
        quick = jax.jit(function, static_argnames=static, compiler_options={"xla_backend_optimization_level": 0})

        @functools.wraps(function)
        def run(*args: Any, **options: Any) -> Any:
            arrays = (x for x in jax.tree.leaves(args) if isinstance(x, Array))
            # Inside `jit`, which refuses such an option, even a constant is traced.
            is_quick = all(map(_is_small_on_a_cpu, arrays)) and not isinstance(_constant(), jax.core.Tracer)
            return (quick if is_quick else usual)(*args, **options)

        return cast(_Stage, run)

    return decorated


def _is_small_on_a_cpu(x: Array) -> bool:
    return not isinstance(x, jax.core.Tracer) and x.size <= _SMALL and next(iter(x.devices())).platform == "cpu"


def may_hold(condition: Array) -> bool:
    """Outside `jit`, a stage that is not needed does not have to be compiled."""
    return isinstance(condition, jax.core.Tracer) or bool(np.any(jax.device_get(condition)))
