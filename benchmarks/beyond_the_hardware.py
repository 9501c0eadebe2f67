"""Double words, `tol=0` and plain float64, beside the other ways to such accuracy in Python that are installed.

pip install xprec numpy-quaddtype ozaki-jax
python benchmarks/beyond_the_hardware.py [--size 1024] [--turns 3]

The methods take turns, on all cores if they can, with conversions left out. Each error is the largest over `|a| |b|`
on a few entries, against exact fractions.
"""

import argparse
import functools
import importlib.util
import os
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import flint
import jax
import jax.numpy as jnp
import numpy as np

import mixpert
from mixpert._bench.hardware import hardware
from mixpert._stopwatch import median_seconds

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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--turns", type=int, default=3)
    settings = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {hardware()}, n={settings.size}")

    rng = np.random.default_rng(0)
    highs = rng.standard_normal((2, settings.size, settings.size))
    a, b = ([x, np.spacing(x) * rng.integers(-(2**52), 2**52, x.shape) / 2**53] for x in highs)  # 106 bits in a row
    compare("106-bit operands and result", extended(a, b), a, b, settings.turns)
    compare("Float64 operands, 106-bit result", extended(a[:1], b[:1]), a[:1], b[:1], settings.turns)
    for dtype in ("float64", "float32"):
        a, b = highs.astype(dtype)
        compare(dtype.capitalize(), plain(a, b), [a], [b], 3 * settings.turns)


if __name__ == "__main__":
    main()
