"""HPL-AI, Cholesky and least squares."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg

from mixpert._arithmetic.floats import unit_roundoff
from mixpert._arithmetic.settings import unchecked

from .. import linalg
from .._input import in_words
from ..linalg._operands import with_method
from ._measure import Case, Compute, Reading, Request, config_names, described, in_64_bits, sample_rows


def _in_one_type(*arrays: Any) -> list[jax.Array]:
    given, method = with_method(arrays, refines_floats=True)
    with unchecked(method.working_type):
        return [in_words(x, method.working_type)[0] for x in given]


def _on_device(function: Callable[..., Any], *arrays: Any, **settings: Any) -> Callable[..., Compute]:
    return lambda **options: functools.partial(function, *_in_one_type(*arrays), **settings, **options)


def _read(name: str, result: linalg.Result) -> Reading:
    stalled = "" if result.converged else ", NOT CONVERGED"
    forward = "" if result.forward_error is None else f"; forward error about {float(result.forward_error):.1e}"
    picked = f"{config_names(result.configs)}; {float(result.int8_share or 0):.0%} on INT8{forward}{stalled}"
    return Reading({name: result.value}, picked, bool(result.converged))


def solve(request: Request, tol: float | None = None) -> Case:
    a, *given = request.inputs or [request.rng.uniform(-0.5, 0.5, (request.size, request.size))]
    (a,) = map(np.asarray, _in_one_type(a))
    b = given[0] if given else np.random.default_rng(request.seed + 1).uniform(-0.5, 0.5, a.shape[:1]).astype(a.dtype)

    def scaled_residual(x: Any) -> float:
        unit = np.abs(a).sum(1).max() * np.abs(x).max() + np.abs(b).max()
        return float(np.abs(in_64_bits(a) @ x - b).max() / (unit_roundoff(x.dtype) * len(a) * unit or 1))

    return Case(
        described(a),
        _on_device(linalg.solve, a, b, tol=tol),
        functools.partial(_read, "x"),
        "jnp.linalg.solve",
        _on_device(jnp.linalg.solve, a, b),
        "HPL's scaled residual",
        scaled_residual,
    )


def cholesky(request: Request, tol: float | None = None) -> Case:
    def covariance() -> Any:
        """Of a Gaussian process with noise, on points in 16 dimensions."""
        x = request.rng.standard_normal((request.size, 16), np.float32)
        squares = (x * x).sum(1)
        kernel = np.exp((2 * x @ x.T - squares - squares[:, None]) / 32)
        return (kernel + kernel.T) / 2 + np.eye(request.size, dtype=np.float32) / 10

    (a,) = request.inputs or [covariance()]

    def error(factor: Any) -> float:
        rows, factor, roots = (
            sample_rows(request, len(a)),
            in_64_bits(factor),
            np.sqrt(np.abs(in_64_bits(a.diagonal()))),
        )
        return float((np.abs(a[rows] - factor[rows] @ factor.conj().T) / roots / roots[rows, None]).max())

    return Case(
        described(a),
        _on_device(linalg.cholesky, a, tol=tol),
        functools.partial(_read, "factor"),
        "jnp.linalg.cholesky",
        _on_device(jax.jit(jnp.linalg.cholesky), a),
        "backward error",
        error,
    )


def lstsq(request: Request, tol: float | None = None) -> Case:
    if request.inputs:
        a, b = request.inputs
    else:
        both = request.rng.standard_normal((4 * request.size, request.size + 1))
        a, b = both[:, 1:].copy(), both[:, 0].copy()

    def error(x: Any) -> float:
        residual, size = b - in_64_bits(a) @ x, np.linalg.norm(a)
        unit = size * (size * np.linalg.norm(x) + np.linalg.norm(b))
        return float(np.linalg.norm(a.conj().T @ residual) / (unit or 1))

    return Case(
        described(a),
        _on_device(linalg.lstsq, a, b, tol=tol),
        functools.partial(_read, "x"),
        "scipy.linalg.lstsq",
        lambda: lambda: scipy.linalg.lstsq(a, b)[0],
        "residual of the normal equations",
        error,
    )
