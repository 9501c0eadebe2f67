"""Thin, tiny, wide-range and sparse input with the default options, each in turns with `jnp.matmul` in the same type.

python benchmarks/awkward_input.py [--only thin limits wide compile fastest] [MATRIX.mtx ...]

Each real matrix is multiplied by itself, and a symmetric positive definite one also runs conjugate gradients.
"""

import argparse
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import scipy.io

import mixpert
from mixpert._support.stopwatch import mean_seconds, median_seconds
from mixpert._tools.bench.hardware import hardware
from mixpert._tools.bench.methods import proven_in_floats

TURNS = 9
TURN_SECONDS = 0.05
STEPS = 200


def medians(*calls):
    return median_seconds(calls, TURNS, TURN_SECONDS)


def operands(dtype, batch, rows, inner, columns, spread=0):
    rng, leading = np.random.default_rng(0), (batch,) * (batch > 1)
    shapes = (*leading, rows, inner), (*leading, inner, columns)
    return [jnp.asarray(rng.standard_normal(x) * np.exp(spread * rng.standard_normal(x)), dtype) for x in shapes]


def product(a, b, **options):
    return functools.partial(jax.jit(functools.partial(mixpert.matmul, **options)), a, b)


def report(title, a, b, **options):
    native = functools.partial(jax.jit(jnp.matmul), a, getattr(b, "values", b))
    ours, theirs = medians(product(a, b, **options), native)
    ran = mixpert.explain(a, b, **options)
    route = f"{ran.way}, {ran.int8_share:.0%} on INT8" + (f", the rest by {ran.fallback}" if ran.fallback else "")
    print(f"{ours / theirs:6.1f} times native's {theirs * 1e3:6.2f} ms: {title}, {a.dtype}; {route}", flush=True)


def thin():
    for dtype in ("float32", "float64", "bfloat16", "float16"):
        report("matrix times vector, n=2048", *operands(dtype, 1, 2048, 2048, 1))
        report("vector times matrix, n=2048", *operands(dtype, 1, 1, 2048, 2048))
        report("10,000 products of 4 x 4", *operands(dtype, 10_000, 4, 4, 4))
        row, weight = operands(dtype, 1, 1, 2048, 2048)
        report(
            "a row times a prepared weight, normwise", row, mixpert.prepare(weight, bound="normwise"), bound="normwise"
        )


def limits():
    """The largest shapes on the direct way, beside INT8."""
    entrywise = (1, 5, 2048, 2048), (1, 2048, 2048, 5), (1, 2048, 16, 2048), (2000, 32, 32, 32)
    normwise = (1, 1, 2048, 2048), (1, 2048, 2048, 1), (10_000, 4, 4, 4)
    for bound, shapes in (("entrywise", entrywise), ("normwise", normwise)):
        for shape in shapes:
            for dtype in ("float32", "float64"):
                a, b = operands(dtype, *shape)
                direct, int8 = medians(product(a, b, bound=bound), product(a, b, bound=bound, scheme="residues"))
                print(
                    f"{int8 / direct:6.1f} times as fast as INT8: {bound}, {a.shape} @ {b.shape}, {dtype}", flush=True
                )


def wide():
    for spread in (4, 5, 6, 12):
        report(f"randn * exp({spread} * randn), n=1024", *operands("float64", 1, 1024, 1024, 1024, spread))


def compile_times():
    def seconds(a, b):
        jax.clear_caches()
        return mean_seconds(lambda: jax.jit(mixpert.matmul).lower(a, b).compile())

    for dtype in ("float32", "float64"):
        shapes = (1, 256, 256, 256), (1, 3, 3, 3), (1, 32, 32, 32), (1, 2048, 2048, 1), (1, 1, 2048, 2048)
        int8, *others = np.median([[seconds(*operands(dtype, *x)) for x in shapes] for _ in range(3)], 0)
        for shape, direct in zip(shapes[1:], others, strict=True):
            print(f"{direct / int8:6.2f} of INT8's {int8:.1f} s to compile: {shape[1:]}, {dtype}", flush=True)


def fastest():
    for dtype, tol in (("float32", 1e-3), ("float32", 1e-6), ("float64", 2.0**-49)):
        for n in (256, 512, 1024, 2048, 3072):
            a, b = operands(dtype, 1, n, n, n)
            name, in_floats = proven_in_floats(a, b, tol)
            chosen, int8, floats = medians(product(a, b, tol=tol, scheme="fastest"), product(a, b, tol=tol), in_floats)
            took = mixpert.explain(a, b, tol=tol, scheme="fastest").fallback or "INT8"
            title = f"n={n}, {dtype}, tol={tol:.2g}; it took {took}, and INT8 takes {int8 / floats:.2f} times {name}"
            print(f"{chosen / min(int8, floats):6.2f} times the quickest: {title}", flush=True)


def real_matrix(path):
    is_mat = path.suffix == ".mat"  # as SuiteSparse saves them
    sparse = (
        scipy.io.loadmat(path, spmatrix=False)["Problem"]["A"][0, 0]
        if is_mat
        else scipy.io.mmread(path, spmatrix=False)
    )
    matrix = sparse.toarray() * 1.0
    a = jnp.asarray(matrix)
    report(f"{path.stem} times itself, n={len(a)}", a, a)
    if np.isrealobj(matrix) and (matrix == matrix.T).all() and np.linalg.eigvalsh(matrix)[0] > 0:

        def solve(a, b):
            return jax.scipy.sparse.linalg.cg(a, b, tol=0, maxiter=STEPS)[0]

        calls = (functools.partial(jax.jit(f), a, jnp.ones(len(a))) for f in (mixpert.emulate(solve), solve))
        ours, theirs = medians(*calls)
        title = f"a step of conjugate gradients on {path.stem} under emulate"
        print(f"{ours / theirs:6.1f} times native's {theirs / STEPS * 1e3:6.2f} ms: {title}", flush=True)


PARTS = {"thin": thin, "limits": limits, "wide": wide, "compile": compile_times, "fastest": fastest}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("matrices", type=Path, nargs="*")
    parser.add_argument("--only", choices=PARTS, nargs="*", default=list(PARTS))
    settings = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {hardware()}")
    for name in settings.only:
        PARTS[name]()
    for path in settings.matrices:
        real_matrix(path)


if __name__ == "__main__":
    main()
