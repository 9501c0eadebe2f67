"""Cholesky, a stack of tiny systems and Fourier transforms in double words, each in turns with its yardstick.

python benchmarks/wide_ratios.py [--turns 5]
"""

import argparse
import functools

import flint
import jax
import jax.numpy as jnp
import numpy as np

from mixpert import wide
from mixpert._support.stopwatch import median_seconds
from mixpert._tools.bench.hardware import hardware
from mixpert.apps import linalg


def drawn(*shape):
    return wide.asarray(np.random.default_rng(len(shape)).standard_normal(shape)) / 3


def compiled(function, *operands):
    return functools.partial(jax.jit(function), *operands)


def with_cholesky():
    a = drawn(1024, 1024)
    definite = a @ a.T + wide.eye(1024)
    return {
        "solve at n=1024": compiled(linalg.solve, a, drawn(1024)),
        "cholesky": compiled(linalg.cholesky, definite),
        "cho_solve with 8 right sides": compiled(linalg.cho_solve, linalg.cholesky(definite).value, drawn(1024, 8)),
    }


def with_tiny_systems():
    flint.ctx.prec, (a, b) = 106, (drawn(10_000, 4, 4), drawn(10_000, 4, 1))
    lists = [[word.tolist() for word in x.words] for x in (a, b)]

    def converted():
        matrices = ([flint.arb_mat(high) + flint.arb_mat(low) for high, low in zip(*x, strict=True)] for x in lists)
        return list(zip(*matrices, strict=True))

    def solved(systems):
        return len([a.solve(b, algorithm="approx") for a, b in systems])

    return {
        "10,000 solves of order 4 under vmap": compiled(jax.vmap(linalg.solve), a, b),
        "a loop on python-flint": functools.partial(solved, converted()),
        "the same with its conversions": lambda: solved(converted()),
    }


def with_transform(power):
    x = drawn(2**power) * (1 + 2j)
    return {f"jnp.fft of 2^{power} points": compiled(jnp.fft.fft, x.high), "wide.fft": compiled(wide.fft.fft, x)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=5)
    turns = parser.parse_args().turns
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {hardware()}")
    for calls in (with_cholesky(), with_tiny_systems(), with_transform(16), with_transform(20)):
        times = median_seconds(list(calls.values()), turns, 0.1)
        for label, seconds in zip(calls, times, strict=True):
            print(f"{label}: {seconds * 1e3:.2f} ms, {seconds / times[0]:.2f} times the first", flush=True)
        print()


if __name__ == "__main__":
    main()
