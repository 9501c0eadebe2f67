"""Wide numbers beside FLINT and xprec, and how long each function takes to compile.

python benchmarks/wide_numbers.py [--only products functions compile] [--turns 15]

xprec, which has only double words and one thread, must be installed for its column.
"""

import argparse
import functools
import importlib.util
import operator
import os

import flint
import jax
import numpy as np

from mixpert import MultiWord, wide
from mixpert._support.stopwatch import median_seconds, timed
from mixpert._tools.bench.hardware import hardware

VALUES, ORDER = 10**6, 512
OPERATORS = {"+": operator.add, "*": operator.mul, "/": operator.truediv}
OF_TWO = OPERATORS | {"**": operator.pow, "atan2": wide.atan2, "<": operator.lt}
TIMED = {"sqrt": wide.sqrt, "exp": wide.exp, "log": wide.log, "sin": wide.sin}
OF_ONE = TIMED | {name: getattr(wide, name) for name in ("abs", "expm1", "log1p", "cos", "tan", "sinh", "cosh", "tanh")}
OF_ONE |= {name: getattr(wide, name) for name in ("sum", "mean", "prod", "cumulative_sum", "max", "sort")}
OF_ONE |= {"** 5": lambda x: x**5, "** -99": lambda x: x**-99}
COMPLEX = "+", "*", "/", "abs", "sqrt", "exp", "log"


def full_words(first, count, rng):
    words = [first]
    while len(words) < count:
        words.append(np.spacing(words[-1]) * rng.uniform(-0.5, 0.5, first.shape))
    return words


def products(turns):
    rng, flint.ctx.threads = np.random.default_rng(0), os.cpu_count()
    print(f"\nProducts at n={ORDER}: seconds, arb_mat's over that, and the two's difference over |a| |b|")
    for count in (2, 3, 4):
        flint.ctx.prec, matrices = (
            53 * count,
            [full_words(rng.standard_normal((ORDER, ORDER)), count, rng) for _ in "ab"],
        )
        balls = [functools.reduce(operator.add, (flint.arb_mat(x.tolist()) for x in words)).mid() for words in matrices]
        calls = [
            functools.partial(jax.jit(operator.matmul), *(MultiWord(*x) for x in matrices)),
            lambda b=balls: b[0] * b[1],
        ]
        ours, theirs = median_seconds(calls, max(turns // 5, 1), 0.02)
        difference = functools.reduce(operator.sub, (float(x[0, 0]) for x in calls[0]().words), calls[1]()[0, 0]).mid()
        unit = abs(matrices[0][0][0]) @ abs(matrices[1][0][:, 0])
        print(f"{count} words: {ours:.3f}  {theirs / ours:.1f}  {abs(float(difference)) / unit:.0e}", flush=True)


def functions(turns):
    rng, has_xprec = np.random.default_rng(0), importlib.util.find_spec("xprec") is not None
    operands = {count: [full_words(rng.uniform(0.1, 10, VALUES), count, rng) for _ in "xy"] for count in (2, 3, 4)}
    print("\nNanoseconds a value with 2, 3 and 4 words; xprec's; and ours with 2 over that")
    for name, function in (OPERATORS | TIMED).items():
        given = [own[: 1 + (name in OPERATORS)] for own in operands.values()]
        calls = [functools.partial(jax.jit(function), *(MultiWord(*x) for x in own)) for own in given]
        if has_xprec:
            pairs = (np.stack(x, -1).view(importlib.import_module("xprec").ddouble).ravel() for x in given[0])
            calls.append(functools.partial(OPERATORS.get(name) or getattr(np, name), *pairs))
        seconds = median_seconds(calls, turns if name in OPERATORS or name == "sqrt" else 3, 0.05)
        figures = [f"{x / VALUES * 1e9:7.1f}" for x in seconds] + [f"{seconds[0] / seconds[-1]:5.2f}"] * has_xprec
        print(f"{name:>5}", *figures, flush=True)


def compile_times(_):
    print("\nSeconds to trace, and to compile, with 2, 3 and 4 words")
    for name, dtype in [*((name, float) for name in OF_TWO | OF_ONE), *((name, complex) for name in COMPLEX)]:
        figures = []
        for count in (2, 3, 4):
            jax.clear_caches()
            operands = [wide.ones(1000, words=count, dtype=dtype)] * (1 + (name in OF_TWO))
            lowered, tracing = timed(functools.partial(jax.jit((OF_TWO | OF_ONE)[name]).lower, *operands))
            figures.append(f"{tracing:.2f} + {timed(lowered.compile)[1]:.2f}")
        print(f"{'complex ' * (dtype is complex) + name:>14}", *figures, sep="   ", flush=True)


def main():
    parts = {"products": products, "functions": functions, "compile": compile_times}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--turns", type=int, default=15)
    settings = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {hardware()}")
    for name in settings.only:
        parts[name](settings.turns)


if __name__ == "__main__":
    main()
