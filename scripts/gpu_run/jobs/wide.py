"""Wide arithmetic, functions and solvers on the device, beside the CPU's results."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from mixpert import wide
from mixpert.apps import linalg

from ..worker import Journal

_ORDER = 48
_ROUNDOFFS = 1e4  # each device starts a solver from its own LAPACK, so only the functions have the same bits

_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    **{x.__name__: x for x in (operator.add, operator.mul, operator.truediv, operator.matmul, wide.pow, wide.atan2)},
    **{x: lambda a, _, x=x: getattr(wide, x)(a) for x in ("sum", "sqrt", "exp", "log", "sin", "tanh")},
}
_SOLVERS: dict[str, Callable[[Any, Any], Any]] = {
    "solve": lambda a, b: linalg.solve(a, b).value,
    "eigh": lambda a, _: linalg.eigh(a + a.T).value[0],
    "eig": lambda a, _: linalg.eig(a).value[0].real,
    "svd": lambda _, b: linalg.svd(b).value[1],
    "lstsq": lambda a, b: linalg.lstsq(a[:, :24], b).value,
    "cholesky": lambda a, _: linalg.cholesky(a + a.T).value,
    "slogdet": lambda a, _: linalg.slogdet(a).value[1],
    "expm": lambda _, b: linalg.expm(b).value,
}
NAMES = (*_FUNCTIONS, *_SOLVERS)


def compare(journal: Journal, names: Sequence[str], word_counts: Sequence[int]) -> None:
    jax.config.update("jax_enable_x64", True)
    for words, name in ((words, name) for words in word_counts for name in names):
        if (item := f"{name}, {words} words") not in journal.earlier:
            journal.begin(item)
            found, expected = (_run(name, words, x[0]) for x in (jax.devices(), jax.devices("cpu")))
            error = float(np.max(abs(found - expected)) / np.max(abs(expected)) * 2 ** (53 * words))
            is_right = error <= _ROUNDOFFS * (name in _SOLVERS)
            journal.record(item, "matches" if is_right else "differs", roundoffs=error)


def _run(name: str, words: int, device: Any) -> Any:
    """The exact values of the result, for a well-conditioned `a` and a `b` of both signs. Every word is full."""
    a, b = np.random.default_rng(0).integers(1, 1000, (2, _ORDER, _ORDER)).astype(object)
    a, b = a + 1000 * _ORDER * np.eye(_ORDER, dtype=int), b - 500
    with jax.default_device(device):
        operands = [wide.asarray(np.frompyfunc("{}/997".format, 1, 1)(x), words=words) for x in (a, b)]
        return jax.jit((_FUNCTIONS | _SOLVERS)[name])(*operands).to_fractions()
