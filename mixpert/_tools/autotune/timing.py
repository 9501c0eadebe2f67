"""Times on the device."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._engines.backends.tuning import Rates
from ..._engines.backends.xla import XlaBackend
from ..._engines.problem import Problem
from ..._jax.lowering import platform_of
from ..._support.stopwatch import median_seconds
from ..._ways.costs import int8_bytes
from .workloads import CONFIGS, MAIN, workload

_SAMPLES = 5
_SAMPLE_SECONDS = 0.01
_CHAINED_LAUNCHES = 256
_THINNESS = 32  # with this many times fewer rows, the products take little of the time


def seconds_per_call(call: Callable[[], Any]) -> float:
    """The median over a few samples, after the call that compiles."""
    return median_seconds([call], _SAMPLES, _SAMPLE_SECONDS)[0]


def measure_rates(values: Array) -> Rates:
    """`values` is a square float32 matrix, and x64 is on."""

    def seconds(function: Callable[[Array], Array], argument: Array) -> float:
        compiled = jax.jit(function)
        return seconds_per_call(lambda: compiled(argument))

    def per_term(dtype: Any, result_type: Any) -> float:
        # A GPU's INT8 units want both operands K-major; a CPU's do not.
        contracted = ((1,), (0 if jax.default_backend() == "cpu" else 1,)), ((), ())
        operand = (16 * values).astype(dtype)
        return seconds(lambda x: lax.dot_general(x, x, contracted, "highest", result_type), operand) / len(values) ** 3

    # The passes do arithmetic and touch fresh memory, so on a CPU they move bytes far more slowly than a copy does.
    thin = Problem(1, -(-len(values) // _THINNESS), len(values), len(values), values.dtype, values.dtype)

    def few_rows(x: Array) -> Array:
        result: Array = workload(XlaBackend(platform_of(values)), MAIN, x[:, : thin.rows], x)
        return result

    def chain(x: Array) -> Array:
        chained: Array = lax.fori_loop(0, _CHAINED_LAUNCHES, lambda _, y: jnp.roll(y, 1), x)
        return chained

    return Rates(
        int8=per_term(jnp.int8, jnp.int32),
        float32=per_term(jnp.float32, jnp.float32),
        float64=per_term(jnp.float64, jnp.float64),
        byte=seconds(few_rows, values[None]) / int8_bytes(CONFIGS[MAIN], thin),
        launch=seconds(chain, values[0]) / _CHAINED_LAUNCHES,
    )
