"""Double words, `tol=0` and plain float64, beside the other ways to such accuracy that are installed.

pip install xprec numpy-quaddtype ozaki-jax
python benchmarks/beyond_the_hardware.py [--only closest | normal | range] [--size 1024] [--turns 3]

The methods take turns, on all cores if they can, with conversions left out. Each error is the largest over `|a| |b|`
on a few entries, against exact fractions.
"""

import argparse
import ctypes
import functools
import importlib.util
import os
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import flint
import jax
import jax.numpy as jnp
import numpy as np

import mixpert
from mixpert._support.stopwatch import median_seconds
from mixpert._tools.bench.hardware import hardware

SAMPLED = 6  # rows and columns


class Method(NamedTuple):
    call: Callable
    read: Callable  # from a result and an index to a Fraction


def fraction(x):
    return Fraction(*x.as_integer_ratio())


def read_float(c, index):
    return fraction(np.asarray(c)[index])


def with_mixpert(a, b, **options):
    call = functools.partial(jax.jit(functools.partial(mixpert.matmul, **options)), *jax.device_put((a, b)))
    is_double = isinstance(a, mixpert.DoubleWord)
    return Method(call, (lambda c, index: c[index].to_fractions()[()]) if is_double else read_float)


def with_flint(a, b):
    def read(c, index):
        significand, exponent = map(int, c[index].mid().man_exp())
        return significand * Fraction(2) ** exponent

    flint.ctx.prec, flint.ctx.threads = 106, os.cpu_count()
    left, right = (sum(flint.arb_mat(word.tolist()) for word in x).mid() for x in (a, b))
    return Method(lambda: left * right, read)


def with_double_double(a, b):
    os.environ["OMP_WAIT_POLICY"] = "passive"  # or its idle threads would take the next method's cores
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=off", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(
            ["c++", *flags, Path(__file__).with_name("double_double.cc"), "-o", f"{folder}/peer"], check=True
        )
        multiply = ctypes.CDLL(f"{folder}/peer").multiply
    arrays = np.array(a), np.array(b), np.empty_like(a)

    def call():
        multiply(ctypes.c_size_t(len(a[0])), *(ctypes.c_void_p(x.ctypes.data) for x in arrays))
        return arrays[2]

    return Method(call, lambda c, index: fraction(c[0][index]) + fraction(c[1][index]))


def with_numpy(dtype, a, b, read=read_float):
    return Method(functools.partial(np.matmul, *(sum(word.astype(dtype) for word in x) for x in (a, b))), read)


def extended(a, b):
    """Each operand is a list of its words."""
    methods = {
        "mixpert.DoubleWord": with_mixpert(mixpert.DoubleWord(*a), mixpert.DoubleWord(*b)),
        "python-flint's arb_mat at 106 bits": with_flint(a, b),
    }
    if len(a) == 1:  # the others take as long for any digits
        return methods
    if importlib.util.find_spec("xprec"):
        import xprec

        methods["xprec"] = with_numpy(xprec.ddouble, a, b, lambda c, i: sum(map(fraction, c[i][None].view(float))))
    if importlib.util.find_spec("numpy_quaddtype"):
        from numpy_quaddtype import QuadPrecDType

        methods["numpy-quaddtype"] = with_numpy(QuadPrecDType(), a, b)
    return methods | {"NumPy's longdouble": with_numpy(np.longdouble, a, b)}


def plain(a, b):
    methods = {
        "mixpert, tol=0": with_mixpert(a, b, tol=0),
        "mixpert, the default tol": with_mixpert(a, b),
        "jnp.matmul": Method(functools.partial(jax.jit(jnp.matmul), *jax.device_put((a, b))), read_float),
    }
    if a.dtype == np.float64 and importlib.util.find_spec("ozaki_jax"):
        import ozaki_jax

        for pipeline in ("host", "ondevice"):
            call = functools.partial(ozaki_jax.matmul, a, b, pipeline=pipeline)
            methods[f"ozaki-jax, pipeline={pipeline}"] = Method(call, read_float)
    return methods


def compare(title, methods, a, b, turns):
    fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])
    left, right = sum(fractions(x[:SAMPLED]) for x in a), sum(fractions(x[:, :SAMPLED]) for x in b)
    exact, unit = left @ right, abs(left) @ abs(right)

    def error(method):
        c = method.call()
        return float(max(abs(method.read(c, index) - exact[index]) / unit[index] for index in np.ndindex(exact.shape)))

    errors = list(map(error, methods.values()))
    medians = median_seconds([method.call for method in methods.values()], turns)
    print(f"\n{title}\n seconds  over the first    error")
    for name, seconds, own_error in zip(methods, medians, errors, strict=True):
        print(f"{seconds:8.3f} {seconds / medians[0]:15.2f} {own_error:8.1e}  {name}", flush=True)


def with_low_word(x, rng):
    """106 bits in a row."""
    return [x, np.spacing(x) * rng.integers(-(2**52), 2**52, x.shape) / 2**53]


def normal_words(size):
    rng = np.random.default_rng(0)
    return [with_low_word(x, rng) for x in rng.standard_normal((2, size, size))]


def closest(size, turns):
    """This peer is close, so it takes many more turns than the slow ones can."""
    if platform.machine() != "x86_64" or not shutil.which("c++") or size % 8:
        print("The vector double-double peer needs x86, a C++ compiler and a size that is a multiple of 8.")
        return
    a, b = normal_words(size)
    methods = {
        "mixpert.DoubleWord": with_mixpert(mixpert.DoubleWord(*a), mixpert.DoubleWord(*b)),
        "vector double-double in C++": with_double_double(a, b),
    }
    compare(f"106-bit operands and result, n={size}", methods, a, b, 10 * turns)


def normal(size, turns):
    a, b = normal_words(size)
    highs = np.array([a[0], b[0]])
    compare(f"106-bit operands and result, n={size}", extended(a, b), a, b, turns)
    compare("Float64 operands, 106-bit result", extended(a[:1], b[:1]), a[:1], b[:1], turns)
    for dtype in ("float64", "float32"):
        a, b = highs.astype(dtype)
        compare(dtype.capitalize(), plain(a, b), [a], [b], 3 * turns)


def wide_range(size, turns):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, size)
    x, gaps = rng.standard_normal((size, size)), t - t[:, None]
    matrices = {
        "exp(-690 (s - t)^2)": np.exp(-690 * gaps**2),
        "exponents uniform over 300 decades": x * 10 ** rng.uniform(-150, 150, x.shape),
        "graded, as 10^(150 (s - t))": x * 10 ** (150 * gaps),
        "1e-300 on the diagonal": np.where(gaps == 0, 1e-300, x),
    }
    for name, matrix in matrices.items():
        for words, options in ([matrix], {"tol": 0}), (with_low_word(matrix, rng), {}):
            operand = matrix if options else mixpert.DoubleWord(*words)
            methods = {
                "mixpert, tol=0" if options else "mixpert.DoubleWord": with_mixpert(operand, operand, **options),
                "python-flint's arb_mat at 106 bits": with_flint(words, words),
            }
            compare(f"{name}, times itself, n={size}", methods, words, words, turns)


PARTS = {"closest": (closest, 1024), "normal": (normal, 1024), "range": (wide_range, 256)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--size", type=int, help="default: 1024 for normal input, and 256 for a wide range")
    parser.add_argument("--turns", type=int, default=3)
    settings = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {hardware()}")
    for name, (part, size) in PARTS.items():
        if settings.only in (None, name):
            part(settings.size or size, settings.turns)


if __name__ == "__main__":
    main()
