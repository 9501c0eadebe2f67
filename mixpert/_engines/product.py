"""The one exact product, on the quicker of the engines that a back end has.

The limits here were measured by `benchmarks/cpu_engine.py`. They change no bit.
"""

import functools
import math

from jax import Array, lax

from .._backends.interface import Backend, Operand
from .._schemes import Limbs, scheme_of
from .cpu.backend import CpuBackend
from .cpu.engine import CpuEngine
from .int8.engine import Int8Engine
from .interface import Engine, Fitted, Spanned
from .problem import Problem

# By a configuration's INT8 products, the reuse from which its 16-bit residues are quicker. With more they always are.
_LEAST_REUSE = {1: math.inf, 2: math.inf, 3: math.inf, 4: 128, 5: 128}

# XLA sums very many tiny matrices, or 32-bit vectors, across its vector lanes. That wins while the integers are short.
_MANY_TERMS = 1 << 16
_TINY_TERMS = 1 << 12
_FEW_PAIRS_OF_BANDS = 4


def exact_product(
    backend: Backend, problem: Problem, left: Operand, right: Operand, size: Fitted | Spanned
) -> list[Array]:
    """`interface.py` defines it."""

    def on(engine: Engine) -> list[Array]:
        return engine.multiply(problem, left, right, size)

    if isinstance(size, Spanned):
        if not isinstance(backend, CpuBackend):
            return on(Int8Engine(backend))
        is_compiled = compiles_spanned(problem, size.schedule.products, is_direct=not size.schedule.bands.counts)
        if is_compiled is True:
            return on(CpuEngine(backend))
        return list(lax.cond(is_compiled, lambda: on(CpuEngine(backend)), lambda: on(Int8Engine(backend))))
    if len(size.configs) == 1:
        size = size._replace(rung=0)
    elif not scheme_of(size.configs[0]).shares_code:
        each = [functools.partial(exact_product, backend, problem, left, right, Fitted([x])) for x in size.configs]
        return list(lax.switch(size.rung, each))
    return on(engine_for(backend, problem, size))


def engine_for(backend: Backend, problem: Problem, size: Fitted) -> Engine:
    config = size.configs[len(size.configs) // 2]
    drops_pairs = isinstance(config, Limbs) and config.products < config.a * config.b  # which is no exact product
    is_quicker = problem.reuse >= _LEAST_REUSE.get(config.products, 0) and not size.is_direct
    return (
        CpuEngine(backend)
        if isinstance(backend, CpuBackend) and is_quicker and not drops_pairs
        else Int8Engine(backend)
    )


def compiles_spanned(problem: Problem, pairs_of_bands: Array, *, is_direct: bool) -> Array | bool:
    """Whether `backend="cpu"` gives spanned lines to its own engine."""
    terms = problem.rows * problem.inner * problem.columns
    is_narrow_vector = problem.working_real_type.itemsize == 4 and min(problem.rows, problem.columns) <= 2
    suits_xla = is_direct and problem.batch * terms >= _MANY_TERMS and (terms < _TINY_TERMS or is_narrow_vector)
    return not suits_xla or pairs_of_bands > _FEW_PAIRS_OF_BANDS
