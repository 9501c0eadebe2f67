"""A Gaussian process's likelihood and `jnp.linalg.solve` under `emulate`, beside native.

pip install tinygp
python benchmarks/emulate_factorizations.py [--bound normwise] [--dtype float64] [--size 1024 2000]

The reference of float32 is the same function in float64. In float64 only `solve` has one, from mixpert's solver.
"""

import argparse
import functools

import jax
import jax.numpy as jnp
import numpy as np
import tinygp

import mixpert
from mixpert._support.stopwatch import median_seconds, timed
from mixpert.apps import linalg

DRAWS = 5  # of the data. One number's error is too much a matter of luck to compare


def likelihood(kernel, parameters, times, values):
    variance, scale = jnp.exp(parameters)
    return tinygp.GaussianProcess(variance * kernel(scale), times, diag=0.01).log_probability(values)


def series(rng, size):
    times = np.sort(rng.uniform(0, 10, size))
    return np.zeros(2), times, np.sin(times) + 0.1 * rng.standard_normal(size)


def system(rng, size):
    return rng.standard_normal((size, size)), rng.standard_normal(size)


def compiled(fn, *args):
    jax.clear_caches()
    return timed(lambda: jax.jit(fn).lower(*args).compile())


def report(title, ours, native, reference, draws, one_product):
    (run, seconds), (run_native, _) = compiled(ours, *draws[0]), compiled(native, *draws[0])
    calls = [functools.partial(each, *draws[0]) for each in (run, run_native)]
    now, before = median_seconds(calls, turns=3)
    errors = "no reference"
    if reference:
        with jax.enable_x64(True):
            exact = [np.asarray(reference(*(np.asarray(x, float) for x in args))) for args in draws]
        found = (np.linalg.norm(np.array([each(*args) for args in draws]) - exact) for each in (run, run_native))
        errors = f"{np.divide(*found):.2f} times native's error"
    share = mixpert.explain(ours, *draws[0]).int8_share
    print(
        f"{title}: {share:.0%} on INT8; {errors}; {now / before:.1f} times native's "
        f"{before * 1e3:.0f} ms; compiles in {seconds:.1f} s, or {seconds / one_product:.1f} products",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bound", default="entrywise")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--size", type=int, nargs="+", default=[1024, 2000])
    parser.add_argument("--kernel", choices=["Matern32", "ExpSquared"], default="Matern32")
    settings = parser.parse_args()
    is_wide, rng = settings.dtype == "float64", np.random.default_rng(0)
    jax.config.update("jax_enable_x64", is_wide)
    emulate = functools.partial(mixpert.emulate, bound=settings.bound)

    def drawn(make, size):
        return [[jnp.asarray(x, settings.dtype) for x in make(rng, size)] for _ in range(DRAWS)]

    square = jax.ShapeDtypeStruct((1024, 1024), settings.dtype)
    one_product = min(compiled(emulate(jnp.matmul), square, square)[1] for _ in range(2))
    value = functools.partial(likelihood, getattr(tinygp.kernels, settings.kernel))
    for size in settings.size:
        draws = drawn(series, size)
        for name, wrap in (("likelihood", lambda fn: fn), ("gradient", jax.grad)):
            reference = None if is_wide else jax.jit(wrap(value))
            report(f"{name}, {size} points", wrap(emulate(value)), wrap(value), reference, draws, one_product)
        order, solve = 1 << (size - 1).bit_length(), jnp.linalg.solve
        reference = (lambda a, b: linalg.solve(a, b).value) if is_wide else solve
        report(f"solve, order {order}", emulate(solve), solve, reference, drawn(system, order), one_product)


if __name__ == "__main__":
    main()
