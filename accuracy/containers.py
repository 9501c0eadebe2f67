"""Operands as callers hold them: in lists, tuples, NumPy and JAX arrays, as integers, or wider than the result.

The search works on float64 arrays. Here each side is first rounded to a type of its own, and then passed to mixpert in
the narrowest type that holds it, with x64 off.
"""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax.typing import DTypeLike

from .. import explain, matmul
from .reference import Floats
from .strategies import Pair, Shape, cancellation, operands, ties, worst_digits
from .subjects import Answer, Subject, call_text

_INTEGERS = ("int16", "int32", "int64")
_FLOATS = ("bfloat16", "float32", "float64")


def mixed_types(shape: Shape, dtype: DTypeLike = np.float64) -> st.SearchStrategy[Pair]:
    """Hard real operands, of which at most one holds integers."""
    values = st.one_of([strategy(shape, dtype) for strategy in (worst_digits, cancellation, ties, operands)])
    types = st.tuples(st.sampled_from(_FLOATS + _INTEGERS), st.sampled_from(_FLOATS)).flatmap(st.permutations)
    return st.builds(lambda x, names: (_rounded_to(x[0], names[0]), _rounded_to(x[1], names[1])), values, types)


@np.errstate(all="ignore")
def _rounded_to(x: Floats, name: str) -> Floats:
    if name in _FLOATS:
        rounded = x.astype(jnp.dtype(name))
        return np.where(abs(rounded) < jnp.finfo(name).smallest_normal, 0, rounded.astype(np.float64))
    finite = np.where(np.isfinite(x), x, 0)
    return np.trunc(np.ldexp(finite, np.iinfo(name).bits - 1 - np.frexp(abs(finite).max())[1])) + 0.0


@np.errstate(all="ignore")
def as_passed(a: Floats, b: Floats) -> list[Any]:
    """The container follows from the values, so that a case can be run again."""
    passed: list[Any] = []
    names: tuple[str, ...] = _INTEGERS + _FLOATS
    for x in (a, b):
        name = next(name for name in names if np.array_equal(_held(x, name), x, equal_nan=True))
        names, own = _FLOATS if name in _INTEGERS else names, x.astype(jnp.dtype(name))
        containers: list[Any] = [
            np.asarray,
            np.asfortranarray,
            jnp.asarray if own.itemsize < 8 else lambda y: tuple(y.tolist()),
        ]
        passed.append([*containers, np.ndarray.tolist][zlib.crc32(x.tobytes()) % 4](own))
    return passed


def _held(x: Floats, name: str) -> Floats:
    return _rounded_to(x, name) if name in _FLOATS[:-1] else x.astype(name).astype(np.float64)


def of_any_operands(**options: Any) -> Subject:
    """`mixpert.matmul` on `as_passed(a, b)`. It is called eagerly, since `jit` would convert them first."""

    def answer(a: Floats, b: Floats) -> Answer:
        with jax.enable_x64(False):
            passed = as_passed(a, b)
            results, record = np.asarray(matmul(*passed, **options)), explain(*passed, **options)
        return Answer(results, min(record.error_bound, record.tol or np.inf), np.full(len(a), record.int8_share == 1))

    name = call_text(**options).replace("a, b", "*mixpert.accuracy.containers.as_passed(a, b)", 1)
    return Subject(name, "entrywise", answer, sums_non_finite=True, rounds_correctly=options.get("tol") == 0)
