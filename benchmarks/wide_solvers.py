"""The solvers on double words, beside a double-word product and the other libraries of that precision.

    python benchmarks/wide_solvers.py [--size 1024] [--turns 5] [--alone] [--only eig eigh ...]

A peer runs once, if it is installed and the size is within its patience. Eigen needs Debian's libeigen3-dev and
libqd-dev, or their like. Each error is over the largest value, against mixpert's answer in three words.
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
import mpmath
import numpy as np

from mixpert import DoubleWord, wide
from mixpert._support.stopwatch import median_seconds, timed
from mixpert._tools.bench.hardware import hardware
from mixpert.apps import linalg

VALUES = {
    "eig": operator.itemgetter(0),
    "eigh": operator.itemgetter(0),
    "svd": operator.itemgetter(1),
    "solve": lambda x: x,
}


def problems(n):
    rng = np.random.default_rng(0)
    a, b = (wide.asarray(rng.standard_normal(shape)) / 3 for shape in ((n, n), n))
    u, _, vh = linalg.svd(a).value
    return {
        "eig": ("eig", [a]),
        "eigh": ("eigh", [a + a.T]),
        "svd": ("svd", [a]),
        "solve": ("solve", [a, b]),
        "solve, condition 1e25": ("solve", [(u * np.logspace(0, -25, n)) @ vh, b]),
    }


@functools.cache
def eigens_library():
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O3", "-march=native", "-ffp-contract=off", "-fopenmp", "-DNDEBUG", "-shared", "-fPIC"]
        # Without these Eigen is several times slower.
        flags += ["-DQD_FMS(a,b,c)=__builtin_fma(a,b,-(c))", "--param=inline-unit-growth=1000", "-finline-limit=2000"]
        source = Path(__file__).with_name("eigen_qd.cc")
        command = ["c++", *flags, "-I/usr/include/eigen3", source, "-lqd", "-o", f"{folder}/peer"]
        return None if subprocess.run(command, capture_output=True).returncode else ctypes.CDLL(f"{folder}/peer")


def with_eigen(name, operands):
    if name == "eig" or eigens_library() is None:
        return None
    arrays = [*(np.stack(x.T.words, -1) for x in operands), np.empty((len(operands[0]), 2))]
    pointers = [ctypes.c_void_p(x.ctypes.data) for x in arrays]
    call = functools.partial(getattr(eigens_library(), name), len(operands[0]), *pointers)
    return call, lambda _: DoubleWord(*arrays[-1].T)


def with_xprec(name, operands):
    if name != "svd" or len(operands[0]) > 512 or importlib.util.find_spec("xprec") is None:
        return None
    peer = importlib.import_module("xprec.linalg")
    a = np.stack(operands[0].words, -1).view(peer.ddouble)[..., 0]
    return lambda: peer.svd(a)[1], lambda s: DoubleWord(*np.ascontiguousarray(s).view(float).reshape(-1, 2).T)


def with_flint(name, operands):
    if name == "svd" or (name != "solve" and len(operands[0]) > 512):
        return None
    flint.ctx.prec, flint.ctx.threads = 106, os.cpu_count()
    words = ([flint.arb_mat(np.reshape(word, (len(word), -1)).tolist()) for word in x.words] for x in operands)
    a, *b = ((high + low).mid() for high, low in words)

    def read(values):
        found = np.array([[part.mid().str(40, radius=False) for part in (x.real, x.imag)] for x in values])
        return (
            wide.asarray(found[:, 0]) + 1j * wide.asarray(found[:, 1]) if name == "eig" else wide.asarray(found[:, 0])
        )

    if name == "solve":
        return lambda: a.solve(*b, algorithm="approx").entries(), read
    return lambda: flint.acb_mat(a).eig(right=True, algorithm="approx")[0], read


def with_mpmath(name, operands):
    if name == "eig" or len(operands[0]) > 128:
        return None
    mpmath.mp.prec = 106
    given = [mpmath.matrix(x.high.tolist()) + mpmath.matrix(x.low.tolist()) for x in operands]
    solver = {"eigh": mpmath.eigh, "svd": mpmath.svd, "solve": mpmath.lu_solve}[name]
    return lambda: VALUES[name](solver(*given)), lambda values: wide.asarray(list(values))


PEERS = {"Eigen on QD": with_eigen, "xprec": with_xprec, "python-flint": with_flint, "mpmath": with_mpmath}


def measure(label, name, operands, settings):
    jax.clear_caches()
    compiled, compiling = timed(lambda: jax.jit(getattr(linalg, name)).lower(*operands).compile())
    factors = operands[0], operands[0][::-1]  # a symmetric matrix times itself would take half the work
    calls = [functools.partial(compiled, *operands), functools.partial(jax.jit(operator.matmul), *factors)]
    ours, product = median_seconds(calls, settings.turns, 0.01)
    result, memory = calls[0](), compiled.memory_analysis()
    true = VALUES[name](getattr(linalg, name)(*(wide.asarray(x, words=3) for x in operands)).value)

    def error(values):
        distances = abs(values - true[:, None]).min(1) if name.startswith("eig") else abs(values - true)
        return f"error {float(distances.max() / abs(true).max()):.1e}"

    share = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / memory.argument_size_in_bytes
    print(
        f"{label}: {ours:.3g} s, {ours / product:.1f} products, {error(VALUES[name](result.value))}, "
        f"{int(result.iterations)} iterations, {share:.0f} times the input's memory, {compiling:.1f} s to compile",
        flush=True,
    )
    for peer, prepared in () if settings.alone else PEERS.items():
        if (method := prepared(name, operands)) is not None:
            found, seconds = timed(method[0])
            print(
                f"    {peer}: {seconds:.3g} s, {seconds / ours:.1f} times ours, {error(method[1](found))}", flush=True
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=1024)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    parser.add_argument("--only", nargs="+", choices=VALUES, default=VALUES)
    settings = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print(f"n={settings.size}, jax {jax.__version__} on {hardware()}")
    for label, problem in problems(settings.size).items():
        if problem[0] in settings.only:
            measure(label, *problem, settings)


if __name__ == "__main__":
    main()
