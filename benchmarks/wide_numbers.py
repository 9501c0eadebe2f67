"""Wide numbers beside FLINT, xprec and SLEEF, and how long each function takes to compile.

python benchmarks/wide_numbers.py [--only products functions compile] [--turns 15] [--sleef PREFIX]

xprec, which has only double words and one thread, must be installed for its column. SLEEF's 113-bit functions are in
libsleefquad, from version 3.6 on. conda-forge's sleef has that. Debian 12's libsleef-dev is older.
"""

import argparse
import ctypes
import functools
import importlib.util
import operator
import os
import subprocess
import tempfile
from pathlib import Path

import flint
import jax
import numpy as np
from wide_cases import OPERATORS, VALUES, full_words

from mixpert import MultiWord, wide
from mixpert._support.stopwatch import median_seconds, timed
from mixpert._tools.bench.hardware import hardware

ORDER = 512
OF_TWO = OPERATORS | {"**": operator.pow, "atan2": wide.atan2, "<": operator.lt}
TIMED = {"sqrt": wide.sqrt, "exp": wide.exp, "log": wide.log, "sin": wide.sin, "cos": wide.cos}
OF_ONE = TIMED | {name: getattr(wide, name) for name in ("abs", "expm1", "log1p", "tan", "sinh", "cosh", "tanh")}
OF_ONE |= {name: getattr(wide, name) for name in ("sum", "mean", "prod", "cumulative_sum", "max", "sort")}
OF_ONE |= {name: getattr(wide, name) for name in ("asin", "asinh", "cbrt", "floor", "erfc", "lgamma", "digamma")}
OF_ONE |= {"** 5": lambda x: x**5, "** -99": lambda x: x**-99}
COMPLEX = "+", "*", "/", "abs", "sqrt", "exp", "log"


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


def with_sleef(prefix):
    """A function from a name in `sleef.cc` and float64 operands to a call, or None if SLEEF is not there."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O2", "-march=native", "-fopenmp", "-shared", "-fPIC", f"-I{prefix}/include"]
        libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lsleefquad", "-lsleef"]
        source = Path(__file__).with_name("sleef.cc")
        if subprocess.run(["c++", *flags, source, *libraries, "-o", f"{folder}/peer"], check=False).returncode:
            return None
        peer = ctypes.CDLL(f"{folder}/peer")
    peer.apply.restype = ctypes.c_double

    def call_of(name, operands):
        peer.load(ctypes.c_size_t(VALUES), *(ctypes.c_void_p(x.ctypes.data) for x in (operands[0], operands[-1])))
        expected = (OPERATORS.get(name) or getattr(np, name))(*operands)[0]
        assert np.isclose(peer.apply(name.encode()), expected, 1e-14), name
        return functools.partial(peer.apply, name.encode())

    return call_of


def functions(turns, sleef_prefix):
    rng, has_xprec, sleef = np.random.default_rng(0), importlib.util.find_spec("xprec"), with_sleef(sleef_prefix)
    operands = {count: [full_words(rng.uniform(0.1, 10, VALUES), count, rng) for _ in "xy"] for count in (2, 3, 4)}
    print(
        "\nNanoseconds a value with 2, 3 and 4 words",
        *["xprec's"] * bool(has_xprec),
        *["SLEEF's"] * bool(sleef),
        sep="; ",
    )
    for name, function in (OPERATORS | TIMED).items():
        given = [own[: 1 + (name in OPERATORS)] for own in operands.values()]
        calls = [functools.partial(jax.jit(function), *(MultiWord(*x) for x in own)) for own in given]
        if has_xprec:
            pairs = (np.stack(x, -1).view(importlib.import_module("xprec").ddouble).ravel() for x in given[0])
            calls.append(functools.partial(OPERATORS.get(name) or getattr(np, name), *pairs))
        if sleef:
            calls.append(sleef(name, [x[0] for x in given[0]]))
        print(f"{name:>5}", *(f"{x / VALUES * 1e9:7.1f}" for x in median_seconds(calls, turns, 0.05)), flush=True)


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
    parser.add_argument("--sleef", default="/usr", metavar="PREFIX", help="where SLEEF is installed")
    settings = parser.parse_args()
    parts["functions"] = functools.partial(functions, sleef_prefix=settings.sleef)
    os.environ["OMP_WAIT_POLICY"] = "passive"  # or SLEEF's idle threads would slow the call after it
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {hardware()}")
    for name in settings.only:
        parts[name](settings.turns)


if __name__ == "__main__":
    main()
