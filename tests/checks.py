"""Run a product once and check it against the reference, and mark the cases that take long."""

import os

import jax
import numpy as np
import pytest
from reference import default_tol, entrywise_error, normwise_error

import mixpert
from mixpert._engines.cpu import library
from mixpert._tools.cli.files import read_array

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX's links, permissions or signals")

HAS_ENGINE = not isinstance(library.load(), str)
DEFAULT_ON_A_CPU = "cpu" if HAS_ENGINE else "xla"
KERNELS = library.loaded().kernels if HAS_ENGINE else ()
needs_engine = pytest.mark.skipif(not HAS_ENGINE, reason=f"needs the CPU engine, and {library.load()}")


def exhaustive_case(*values, **options):
    return pytest.param(*values, marks=exhaustive, **options)


def sweep(names, cases, always=None, **options):
    """`parametrize` where CI runs the cases in `always`, by default the first. The others are exhaustive."""
    cases = list(cases)
    is_one = isinstance(names, str) and "," not in names
    is_kept = [x in always if always else index == 0 for index, x in enumerate(cases)]
    marked = [x if kept else exhaustive_case(*[x] if is_one else x) for x, kept in zip(cases, is_kept, strict=True)]
    return pytest.mark.parametrize(names, marked, **options)


def x64_for(dtype):
    return jax.enable_x64(np.dtype(dtype) in (np.float64, np.complex128))


_compiled = jax.jit(mixpert.matmul, static_argnames=("tol", "bound", "scheme", "config", "backend"))


def run(a, b, *, jit=True, **options):
    """The result and its explanation. A product with a branch runs under `jit`, where the device takes it."""
    with x64_for(getattr(a, "values", a).dtype):
        explanation = mixpert.explain(a, b, **options)
        product = _compiled if jit and explanation.bound == "entrywise" else mixpert.matmul
        return np.asarray(product(a, b, **options)), explanation


def check_promise(a, b, *, int8_share=0.0, **options):
    """Assert `error <= proven bound <= tol`, and that INT8 served at least `int8_share`."""
    result, explanation = run(a, b, **options)
    a, b = (np.asarray(getattr(x, "values", x)) for x in (a, b))
    error = (entrywise_error if explanation.bound == "entrywise" else normwise_error)(result, a, b)
    assert result.dtype == a.dtype
    assert error <= explanation.error_bound
    if "tol" in options or "config" not in options:
        assert explanation.error_bound <= options.get("tol", default_tol(a.dtype))
    assert explanation.int8_share >= int8_share, explanation
    return result, explanation


def read_values(*arguments, **options):
    return read_array(*arguments, **options)[0]
