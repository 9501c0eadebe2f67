"""Plain JAX programs under `widen`, beside the same in float64: the time to run, and the time to trace and compile.

python benchmarks/widened_programs.py [--words 2] [--turns 9] [--only NAME ...]
"""

import argparse
import functools
import statistics

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from wide_cases import full_words

import mixpert
from mixpert._support.stopwatch import median_seconds, timed
from mixpert._tools.bench.hardware import hardware

STEPS = 20_000


def runge_kutta(slope, state, step=0.001):
    def moved(size, change):
        return jax.tree.map(lambda x, k: x + size * k, state, change)

    a = slope(state)
    b = slope(moved(step / 2, a))
    c = slope(moved(step / 2, b))
    d = slope(moved(step, c))
    return moved(1 / 6000, jax.tree.map(lambda a, b, c, d: a + 2 * b + 2 * c + d, a, b, c, d))


def lorenz(state):
    x, y, z = state
    return 10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z


def on_scalars(*start):
    return lax.fori_loop(0, STEPS, lambda _, state: runge_kutta(lorenz, state), start)


def on_a_vector(start):
    return lax.fori_loop(0, STEPS, lambda _, state: runge_kutta(lambda x: jnp.stack(lorenz(x)), state), start)


def by_slices(u):
    return u[1:-1, 1:-1] + 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def by_rolls(u):
    return u + 0.1 * (jnp.roll(u, 1) - 2 * u + jnp.roll(u, -1))


def in_a_loop(u):
    return lax.fori_loop(0, 20, lambda _, u: u.at[1:-1].add(0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])), u)


PROGRAMS = {
    "Runge-Kutta on scalars": (on_scalars, [()] * 3),
    "Runge-Kutta on a vector": (on_a_vector, [(3,)]),
    "stencil of 5 slices": (by_slices, [(1000, 1000)]),
    "stencil of 2 rolls": (by_rolls, [(10**6,)]),
    "stencil in a loop": (in_a_loop, [(10**6,)]),
    "softmax of one row": (jax.nn.softmax, [(10**6,)]),
    "softmax of 1000 rows": (jax.nn.softmax, [(1000, 1000)]),
}


def compiled(function, operands):
    """And the median of three times, with JAX's caches cleared. mixpert's own formulas are recorded in the first."""
    times = []
    for _ in range(3):
        jax.clear_caches()
        found, seconds = timed(lambda: jax.jit(lambda *x: function(*x)).lower(*operands).compile())
        times.append(seconds)
    return functools.partial(found, *operands), times[0], statistics.median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--words", type=int, default=2, choices=(2, 3, 4))
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="the start of a program's name")
    settings, rng = parser.parse_args(), np.random.default_rng(0)
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {hardware()}")
    print(f"{'':24}{'float64 ms':>11}{'widened':>9}{'ratio':>7}{'compile s':>11}{'widened':>9}{'its first':>10}")
    for name, (function, shapes) in PROGRAMS.items():
        if name.startswith(tuple(settings.only)):
            words = [full_words(rng.uniform(1, 2, shape), settings.words, rng) for shape in shapes]
            plain, _, plain_compiling = compiled(function, [jnp.asarray(x[0]) for x in words])
            wide, first, compiling = compiled(
                mixpert.widen(function, settings.words), [mixpert.MultiWord(*x) for x in words]
            )
            theirs, ours = median_seconds([plain, wide], settings.turns, 0.1)
            times = f"{theirs * 1e3:11.2f}{ours * 1e3:9.1f}{ours / theirs:7.1f}"
            print(f"{name:24}{times}{plain_compiling:11.2f}{compiling:9.2f}{first:10.2f}", flush=True)


if __name__ == "__main__":
    main()
