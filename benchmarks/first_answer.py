"""What a one-off job waits for: each job's first call in a new process, beside its later calls and a peer's one call.

python benchmarks/first_answer.py [--turns 3] [--only NAME ...]

Nothing is cached, and calls are outside `jit` unless the name says so. Imports and making the operands are left out,
and so are the peers' conversions. Each figure is a median over the processes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys

import flint
import jax
import jax.numpy as jnp
import mpmath
import numpy as np

import mixpert
from mixpert import wide
from mixpert._support.stopwatch import least_seconds, mean_seconds
from mixpert._tools.bench.hardware import hardware
from mixpert.apps import linalg


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)


def product(dtype, wrap=lambda f: f, **options):
    a, b = map(jnp.asarray, normal(2, 1024, 1024).astype(dtype))
    multiply = wrap(lambda a, b: mixpert.matmul(a, b, **options))
    return lambda: multiply(a, b), "jnp.matmul", lambda: a @ b


def wide_product():
    floats = normal(2, 1024, 1024)
    (a, b), (left, right) = map(wide.asarray, floats), (flint.arb_mat(x.tolist()) for x in floats)
    return lambda: a @ b, "python-flint", lambda: left * right


def solve(order, wrap=lambda f: f):
    floats = normal(order, order), normal(order, 1)
    (a, b), (matrix, right) = map(wide.asarray, floats), (flint.arb_mat(x.tolist()) for x in floats)
    solver = wrap(linalg.solve)
    return lambda: solver(a, b).value, "python-flint", lambda: matrix.solve(right, algorithm="approx")


def spectrum(solver, floats):
    a, matrix = wide.asarray(floats), flint.acb_mat(floats.tolist())
    return lambda: solver(a).value, "python-flint", lambda: matrix.eig(right=True, algorithm="approx")


def widened(count):
    def bump(x, math):
        return math.exp(-x * x) * math.sin(x)

    x, run = jnp.asarray(normal(count)), mixpert.widen(lambda x: bump(x, jnp))
    values = list(map(mpmath.mpf, x.tolist()))
    return lambda: run(x), "mpmath", lambda: [bump(each, mpmath) for each in values]


def audited():
    def spread(x):
        return jnp.sqrt(jnp.mean(x * x) - jnp.mean(x) ** 2)

    x = np.float32(1000 + normal(1000))
    return lambda: str(mixpert.audit(spread, x, progress=False)), "the function", lambda: spread(x)


JOBS = {
    "float32 product": lambda: product("float32", tol=1e-6),
    "float32 product under jit": lambda: product("float32", jax.jit, tol=1e-6),
    "float64 product, tol=0": lambda: product("float64", tol=0),
    "wide product": wide_product,
    "widen on 100": lambda: widened(100),
    "widen on 100,000": lambda: widened(100_000),
    "solve at 40": lambda: solve(40),
    "solve at 40 under jit": lambda: solve(40, jax.jit),
    "solve at 1024": lambda: solve(1024),
    "eigh at 40": lambda: spectrum(linalg.eigh, normal(40, 40) + normal(40, 40).T),
    "eig at 40": lambda: spectrum(linalg.eig, normal(40, 40)),
    "eig at 200": lambda: spectrum(linalg.eig, normal(200, 200)),
    "audit": audited,
}


def measure(name):
    jax.config.update("jax_enable_x64", True)
    flint.ctx.prec, flint.ctx.threads, mpmath.mp.prec = 106, os.cpu_count(), 106
    call, peer, peers_call = JOBS[name]()
    print(json.dumps([peer, mean_seconds(call), least_seconds(call, 0.3, fewest=2), mean_seconds(peers_call)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="the start of a job's name")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    settings = parser.parse_args()
    if settings.job:
        measure(settings.job)
        return
    print(f"jax {jax.__version__} on {hardware()}\n{'Seconds':>28}    first    later     peer")
    uncached = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    for name in (x for x in JOBS if x.startswith(tuple(settings.only))):
        command = [sys.executable, __file__, "--job", name]
        runs = [json.loads(subprocess.check_output(command, env=uncached)) for _ in range(settings.turns)]
        peers, *times = zip(*runs, strict=True)
        print(f"{name:>28}", *(f"{statistics.median(x):8.2g}" for x in times), peers[0], flush=True)


if __name__ == "__main__":
    main()
