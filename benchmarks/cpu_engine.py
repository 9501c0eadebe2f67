"""The compiled CPU engine under `jit`, on normal input.

python benchmarks/cpu_engine.py [--only native|xla|strassen] [--size 1024 ...] [--turns 15]

`native` gives times in D, the time of a native float64 product in the same turns. `xla` gives the engine's speed over
that of `backend="xla"` at many shapes. `strassen` gives a float64 product's time by the size from which it is halved,
which is how a kernel's `least_halved` is chosen. MIXPERT_CPU_KERNEL picks a lesser kernel.
"""

import argparse
import functools
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import mixpert
from mixpert._engines import choice
from mixpert._engines.cpu.backend import CpuBackend
from mixpert._support.stopwatch import median_seconds
from mixpert._tools.bench.hardware import hardware

TURN_SECONDS = 0.02
LEAST_HALVED = 800, 400, 200
KINDS = {
    "float32, tol=1e-6": ("float32", 1, {"tol": 1e-6}),
    "float64": ("float64", 1, {}),
    "float64, tol=0": ("float64", 1, {"tol": 0}),
    "double words": ("float64", 2, {}),
}
MORE_KINDS = {
    "bfloat16": ("bfloat16", 1, {}),
    "complex128": ("complex128", 1, {}),
    "float32, tol=0": ("float32", 1, {"tol": 0}),
    "Limbs(3)": ("float32", 1, {"config": mixpert.Limbs(3)}),
    "Residues(6)": ("float32", 1, {"config": mixpert.Residues(6)}),
}
# batch, rows, inner, columns
SHAPES = [(1, 128, 128, 128), (1, 256, 256, 256), (1, 64, 1024, 1024), (1, 8, 1024, 1024), (1, 1024, 32, 1024)]
SHAPES += [(1, 16, 200_000, 16), (200, 40, 40, 40), (1, 2048, 2048, 1), (1, 1, 2048, 2048), (1, 1, 10**6, 1)]
SHAPES += [(10_000, 4, 4, 4)]


def operands(shape, dtype, words=1):
    (batch, rows, inner, columns), rng = shape, np.random.default_rng(0)

    def operand(*size):
        size = (batch, *size) if batch > 1 else size
        x = rng.standard_normal(size) + (1j * rng.standard_normal(size) if "complex" in dtype else 0)
        if words == 1:
            return jnp.asarray(x, dtype)
        return mixpert.DoubleWord(x, np.spacing(x) * rng.uniform(-0.5, 0.5, size))

    return operand(rows, inner), operand(inner, columns)


def product(shape, dtype, words, options, backend="cpu"):
    multiply = jax.jit(functools.partial(mixpert.matmul, backend=backend, **options))
    return functools.partial(multiply, *operands(shape, dtype, words))


def beside_native(size, turns):
    shape = 1, size, size, size
    natives = [functools.partial(jax.jit(jnp.matmul), *operands(shape, x)) for x in ("float64", "float32")]
    gram = functools.partial(jax.jit(lambda a: mixpert.matmul(a, a.T, backend="cpu")), operands(shape, "float64", 2)[0])
    calls = [*natives, *(product(shape, *x) for x in KINDS.values()), gram]
    unit, *others, of_gram = median_seconds(calls, turns, TURN_SECONDS)
    print(f"\nn={size}: D is {unit * 1e3:.2f} ms")
    for name, seconds in zip(["native float32", *KINDS], others, strict=True):
        print(f"{seconds / unit:6.2f} D  {name}")
    print(f"A double-word Gram matrix takes {of_gram / others[-1]:.2f} of a product", flush=True)


def beside_xla(turns):
    print("\nThe engine's speed over xla's, where it multiplies")
    for shape in SHAPES:
        ratios = []
        for name, (dtype, words, options) in (KINDS | MORE_KINDS).items():
            if mixpert.explain(*operands(shape, dtype, words), backend="cpu", **options).kernel:
                calls = [product(shape, dtype, words, options, backend) for backend in ("cpu", "xla")]
                cpu, xla = median_seconds(calls, turns, TURN_SECONDS)
                ratios.append(f"{xla / cpu:.1f} {name}")
        print(f"{shape}: {'; '.join(ratios)}", flush=True)


def halved_from(least, a, b):
    jax.clear_caches()
    with mock.patch.object(choice, "CpuBackend", functools.partial(CpuBackend, least_halved=least)):
        lowered = jax.jit(functools.partial(mixpert.matmul, backend="cpu")).lower(a, b)
    assert f"least_halved = {least} " in lowered.as_text()
    return functools.partial(lowered.compile(), a, b)


def beside_no_halving(size, turns):
    a, b = operands((1, size, size, size), "float64")
    plain, *others = median_seconds([halved_from(x, a, b) for x in (size + 1, *LEAST_HALVED)], turns, TURN_SECONDS)
    ratios = (f"{seconds / plain:.2f} from {least}" for least, seconds in zip(LEAST_HALVED, others, strict=True))
    print(f"n={size}, over the time with no halving: {'; '.join(ratios)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["native", "xla", "strassen"])
    parser.add_argument("--size", type=int, nargs="+", default=[1024])
    parser.add_argument("--turns", type=int, default=15)
    settings = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    kernel = mixpert.explain(*operands((1, 64, 64, 64), "float64"), backend="cpu").kernel
    print(f"jax {jax.__version__} on {hardware()}, with the {kernel} kernel")
    for size in settings.size:
        if settings.only in (None, "native"):
            beside_native(size, settings.turns)
        if settings.only in (None, "strassen"):
            beside_no_halving(size, settings.turns)
    if settings.only in (None, "xla"):
        beside_xla(settings.turns)


if __name__ == "__main__":
    main()
