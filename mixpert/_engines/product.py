"""The one exact product, on the quicker of the engines that a back end has.

The limits here were measured by `benchmarks/cpu_engine.py`. They change no bit.
"""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from .backends.interface import Backend
from .cpu.backend import CpuBackend
from .cpu.engine import CpuEngine
from .fitted import Fitted
from .int8.engine import Int8Engine
from .interface import Engine, Spanned
from .operand import Operand
from .problem import Problem
from .schemes import Limbs, scheme_of

# By a configuration's INT8 products, the reuse from which its 16-bit residues are quicker. With more they always are.
_LEAST_REUSE = {1: math.inf, 2: math.inf, 3: math.inf, 4: 128, 5: 128}

# XLA sums very many tiny matrices, or 32-bit vectors, across its vector lanes. That wins while the integers are short.
_MANY_TERMS = 1 << 16
_TINY_TERMS = 1 << 12
_FEW_PAIRS_OF_BANDS = 4


class Multiplied(NamedTuple):
    words: list[Array]
    is_compiled: Array  # whether the compiled engine ran


def exact_product(
    backend: Backend, problem: Problem, left: Operand, right: Operand, size: Fitted | Spanned
) -> Multiplied:
    """Round the scaled lines to integers, multiply exactly, and round once. `interface.py` has the formula."""

    def on(engine: Engine) -> Multiplied:
        return Multiplied(engine.multiply(problem, left, right, size), jnp.bool_(isinstance(engine, CpuEngine)))

    if isinstance(size, Spanned):
        if not isinstance(backend, CpuBackend):
            return on(Int8Engine(backend))
        if size.schedule is None or size.schedule.bands.counts or problem.words > 2 or not _suits_xlas_lanes(problem):
            return on(CpuEngine(backend))
        has_many_bands = size.schedule.products > _FEW_PAIRS_OF_BANDS
        return Multiplied(*lax.cond(has_many_bands, lambda: on(CpuEngine(backend)), lambda: on(Int8Engine(backend))))
    if len(size.configs) == 1:
        size = size._replace(rung=0)
    elif not scheme_of(size.configs[0]).shares_code:
        each = [functools.partial(exact_product, backend, problem, left, right, Fitted([x])) for x in size.configs]
        return Multiplied(*lax.switch(size.rung, each))
    return on(engine_for(backend, problem, size))


def engine_for(backend: Backend, problem: Problem, size: Fitted) -> Engine:
    config = size.configs[len(size.configs) // 2]
    drops_pairs = isinstance(config, Limbs) and config.products < config.a * config.b  # which is no exact product
    is_tiny = problem.rows * problem.inner * problem.columns < _TINY_TERMS or problem.rows * problem.columns == 1
    suits_xla = size.is_direct or (is_tiny and problem.working_real_type.itemsize == 4 and _suits_xlas_lanes(problem))
    is_quicker = problem.reuse >= _LEAST_REUSE.get(config.products, 0) and not suits_xla
    if isinstance(backend, CpuBackend) and is_quicker and not drops_pairs:
        return CpuEngine(backend)
    return Int8Engine(backend)


def _suits_xlas_lanes(problem: Problem) -> bool:
    terms = problem.rows * problem.inner * problem.columns
    is_narrow_vector = problem.working_real_type.itemsize == 4 and min(problem.rows, problem.columns) <= 2
    return problem.batch * terms >= _MANY_TERMS and (terms < _TINY_TERMS or is_narrow_vector)
