"""The cases of wide arithmetic that `beside_another_version.py --only wide` times, each in seconds."""

import functools
import operator
from fractions import Fraction

import jax
import numpy as np

from mixpert import MultiWord, wide
from mixpert._support.stopwatch import least_seconds, mean_seconds, timed

VALUES, STEPS = 10**6, 2000
OPERATORS = {"+": operator.add, "*": operator.mul, "/": operator.truediv}


def full_words(first, count, rng):
    words = [first]
    while len(words) < count:
        words.append(np.spacing(words[-1]) * rng.uniform(-0.5, 0.5, first.shape))
    return words


def lorenz_step(state, sigma, rho, beta, step, half_step, sixth_step):
    """Of the classical Runge-Kutta method, in 71 operations."""

    def slope(x, y, z):
        return sigma * (y - x), x * (rho - z) - y, x * y - beta * z

    slopes = [slope(*state)]
    for size in (half_step, half_step, step):
        slopes.append(slope(*(x + size * k for x, k in zip(state, slopes[-1], strict=True))))
    return [x + sixth_step * (a + (b + b) + (c + c) + d) for x, a, b, c, d in zip(state, *slopes, strict=True)]


def without_engine(function, *operands):
    """An exported program is lowered as it is on an install without the engine."""
    leaves, structure = jax.tree.flatten(operands)
    exported = jax.export.export(jax.jit(lambda *x: jax.tree.leaves(function(*jax.tree.unflatten(structure, x)))))(
        *leaves
    )
    return lambda *operands: exported.call(*jax.tree.leaves(operands))


def _case(name, count):
    if name == "step":
        given = [1, 1, 1, 10, 28, Fraction(8, 3), *(Fraction(1, 1000 * x) for x in (1, 2, 6))]

        def loop(*x):
            return jax.lax.fori_loop(0, STEPS, lambda _, state: lorenz_step(state, *x[3:]), list(x[:3]))

        return loop, [wide.asarray(x, words=count) for x in given]
    rng = np.random.default_rng(0)
    ends = (0.99, 1.01) if name == "prod" else (0.1, 10)
    operands = [MultiWord(*full_words(rng.uniform(*ends, VALUES), count, rng)) for _ in range(1 + (name in OPERATORS))]
    return OPERATORS.get(name) or getattr(wide, name), operands


@functools.lru_cache(maxsize=1)
def _compiled(name, count, has_engine):
    function, operands = _case(name, count)
    jax.clear_caches()

    def compile():
        return jax.jit(function if has_engine else without_engine(function, *operands)).lower(*operands).compile()

    compiled, seconds = timed(compile)
    return functools.partial(compiled, *operands), seconds


def seconds_of(request):
    """To "compile" a case, to "run" it, or for its "first" call outside `jit`."""
    what, name, count, has_engine = request
    with jax.enable_x64(True):
        if what == "first":
            x = jax.block_until_ready(wide.asarray(np.linspace(1, 2, 100), words=count))
            return mean_seconds(lambda: getattr(wide, name)(x))
        call, compiling = _compiled(name, count, has_engine)
        return compiling if what == "compile" else least_seconds(call, 0.2, 2)
