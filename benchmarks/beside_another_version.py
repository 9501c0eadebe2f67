"""This checkout beside another one, such as the last release: the first call at a shape, and the calls after it.

git worktree add ../before REVISION
python benchmarks/beside_another_version.py ../before [--only PART] [--turns 5]

Each version has a process of its own. The two take turns, and each figure is a median.
"""

import argparse
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

FIRST_CALL_SIZE = 300
FIRST_CALLS = {  # the type, the count of words, and the options
    "float32": ("float32", 1, {}),
    "float64": ("float64", 1, {}),
    "float32, tol=0": ("float32", 1, {"tol": 0}),
    "float64, tol=0": ("float64", 1, {"tol": 0}),
    "double words": ("float64", 2, {}),
}
SPEED_SHAPES = [(4096, 4096, 4096), (1024, 1024, 1024), (64, 1024, 1024)]
SOLVERS = [
    *(("solve", 2048, 1, 1), ("solve", 1024, 256, 1), ("solve", 1024, 1, 2), ("solve", 256, 256, 2)),
    *((name, 512, 8, words) for name in ("lstsq", "cholesky", "cho_solve") for words in (1, 2)),
    *((name, 256, 1, 2) for name in ("eigh", "svd")),
]
WIDE_CASES = ["+", "*", "/", "sqrt", "sum", "prod", "cumulative_sum", "exp", "log", "sin", "cos", "step"]


def serve():
    """Answer each request on the standard input with a time."""
    import jax
    import jax.numpy as jnp
    import numpy as np
    from emulate_compile import compile_seconds, shapes, transformer
    from wide_cases import seconds_of

    import mixpert
    from mixpert.apps import linalg

    def proven(a, b):
        return mixpert.matmul(a, b, tol=1e-6)

    def seconds(function, *args):
        start = time.perf_counter()
        jax.block_until_ready(function(*args))
        return time.perf_counter() - start

    @functools.cache
    def operands(m, k, n):
        return [jnp.asarray(np.random.default_rng(0).standard_normal(x, np.float32)) for x in ((m, k), (k + 1, n))]

    def floats(shape):
        a, b = operands(*shape)
        return a, b[1:]

    def first_call(wrap, kind):
        dtype, words, options = FIRST_CALLS[kind]
        with jax.enable_x64(dtype == "float64"):
            a, b = (x.astype(dtype) for x in floats([FIRST_CALL_SIZE] * 3))
            args = jax.block_until_ready([mixpert.DoubleWord(x, x * 2.0**-60) if words == 2 else x for x in (a, b)])
            jax.clear_caches()
            return seconds(wrap(functools.partial(mixpert.matmul, **options)), *args)

    @functools.cache
    def compiled(method, *shape):
        args = floats(shape) if method == "proven" else [(16 * x).astype(jnp.int8) for x in floats(shape)]
        function = jax.jit(
            proven if method == "proven" else functools.partial(jnp.matmul, preferred_element_type="int32")
        )
        seconds(function, *args)
        return functools.partial(seconds, function, *args)

    def later_call(method, shape):
        call = compiled(method, *shape)
        times = [call()]
        while sum(times) < 0.5:
            times.append(call())
        return statistics.median(times)

    @functools.cache
    def problem(name, order, columns, words):
        rng = np.random.default_rng(0)
        a, b = (rng.uniform(-0.5, 0.5, (order * (1 + (name == "lstsq")), x)) for x in (order, columns))
        square = a @ a.T + np.eye(len(a))
        given = {"eigh": [square], "cholesky": [square], "cho_solve": [np.linalg.cholesky(square), b], "svd": [a]}
        given = given.get(name, [a, b])
        return [mixpert.DoubleWord(x, x * 2.0**-60) if words == 2 else jnp.asarray(x) for x in given]

    def solver(case, *, is_first=False):
        with jax.enable_x64(True):
            call = functools.partial(seconds, getattr(linalg, case[0]), *problem(*case))
            if is_first:
                jax.clear_caches()
            return call() if is_first else min(call(), call())

    tasks = {
        "solver": solver,
        "first solver": functools.partial(solver, is_first=True),
        "wide": seconds_of,
        "under jit": functools.partial(first_call, jax.jit),
        "outside jit": functools.partial(first_call, lambda function: function),
        "proven": functools.partial(later_call, "proven"),
        "bare": functools.partial(later_call, "bare"),
        "transformer": lambda depth: compile_seconds(mixpert.emulate(transformer), shapes(depth, 768, 128))[0],
    }
    for request in sys.stdin:
        task, argument = json.loads(request)
        print(tasks[task](argument), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("other", type=Path, help="the other checkout")
    parser.add_argument("--only", choices=["first-call", "speed", "transformer", "solve", "wide", "wide-on-xla"])
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    if not (args.other / "mixpert").is_dir():
        parser.error(f"{args.other} has no mixpert folder. Name the root of a checkout.")
    here = Path(__file__).resolve()
    other, this = (
        subprocess.Popen(
            [sys.executable, "-c", f"import {here.stem} as x; x.serve()"],
            cwd=root,
            env=os.environ | {"PYTHONPATH": str(here.parent)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for root in (args.other, here.parents[1])
    )

    def ask(worker, task, argument):
        print(json.dumps([task, argument]), file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    def medians(argument, *requests):
        turns = [[ask(*request, argument) for request in requests] for _ in range(args.turns)]
        return map(statistics.median, zip(*turns, strict=True))

    def compare(label, task, argument):
        before, now = medians(argument, (other, task), (this, task))
        print(f"{label}: {now:.3g} s against {before:.3g} s, or {now / before:.2f} times", flush=True)

    def compare_wide(has_engine):
        print("Nanoseconds a value or a step, the speed-up; seconds to compile, the speed-up")
        for name, count in itertools.product(WIDE_CASES, (2, 4)):

            def both(what, name=name, count=count):
                return [ask(worker, "wide", [what, name, count, has_engine]) for worker in (other, this)]

            compiling = both("compile")
            before, now = map(statistics.median, zip(*(both("run") for _ in range(args.turns)), strict=True))
            each = now * 1e9 / (2000 if name == "step" else 10**6)
            figures = f"{each:8.1f} {before / now:6.2f}; {compiling[1]:5.2f} {compiling[0] / compiling[1]:6.2f}"
            print(f"{name:>16}, {count} words: {figures}", flush=True)

    if args.only in (None, "first-call"):
        for kind in FIRST_CALLS:
            compare(f"The first call under jit, {kind}", "under jit", kind)
        compare("The first call outside jit, float32", "outside jit", "float32")
    if args.only in (None, "transformer"):
        compare("Compiling 12 layers", "transformer", 12)
    if args.only in (None, "solve"):
        for name in ("solve", "eigh"):
            compare(f"The first {name} at order 40, in double words", "first solver", (name, 40, 1, 2))
        for case in SOLVERS:
            compare("{} at order {} with {} columns, in {} words".format(*case), "solver", case)
    if args.only in (None, "wide"):
        for count in (2, 4):
            before, now = (ask(worker, "wide", ["first", "exp", count, True]) for worker in (other, this))
            print(f"The first exp outside jit, {count} words: {now:.3f} s against {before:.2f} s")
        compare_wide(has_engine=True)
    if args.only in (None, "wide-on-xla"):
        compare_wide(has_engine=False)
    if args.only in (None, "speed"):
        for shape in SPEED_SHAPES:
            before, now, bare = medians(shape, (other, "proven"), (this, "proven"), (this, "bare"))
            print(f"{shape}: {now / bare:.1f} bare INT8 products of {bare * 1e3:.2f} ms, against {before / bare:.1f}")


if __name__ == "__main__":
    main()
