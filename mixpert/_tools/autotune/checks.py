"""Whole products that between them launch every kernel, for comparing a back end with `xla` on one device.

Each *check* is compiled once and run on every input, since the input decides which of its kernels run. A test asserts
that no way, type or count of words has a kernel that these leave out.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, ShapeDtypeStruct
from numpy.typing import NDArray

from ..._api.prepare import prepare
from ..._engines.operand import SIDES, Side
from ..._options import BackendName, Options
from ..._ways.explanation import Explanation
from ..bench.methods import BenchMethod, full_words
from ..bench.programs import lower

# No size is a multiple of a tile, but each is so near one that a prepared operand has room for its padded planes.
_SHAPES = (251, 381), (381, 247)

OPTIONS: dict[str, dict[str, Any]] = {
    "proven": {"scheme": "residues"},
    "normwise": {"scheme": "residues", "bound": "normwise"},
    "limbs": {"scheme": "limbs"},
    "exact": {"tol": 0},
}

WORDS = {"double word": 2, "three words": 3, "four words": 4}


class Check(NamedTuple):
    dtype: str
    options: str  # a key of `OPTIONS`
    left: str = "plain"  # or "prepared", or a key of `WORDS`
    right: str = "plain"

    def __str__(self) -> str:
        return f"{self.dtype}, {self.options}, {self.left} by {self.right}"

    def method(self, backend: BackendName) -> BenchMethod:
        options = {**OPTIONS[self.options], "backend": backend}

        def operand(x: Array, form: str, side: Side) -> Any:
            if form in WORDS:
                return full_words(x, WORDS[form])
            return prepare(x, side, **options) if form == "prepared" else x

        return BenchMethod(
            Options(**options), lambda a, b: (operand(a, self.left, "left"), operand(b, self.right, "right"))
        )

    @property
    def floats(self) -> list[ShapeDtypeStruct]:
        return [ShapeDtypeStruct(shape, jnp.dtype(self.dtype)) for shape in _SHAPES]


_NARROW, _WIDE, _COMPLEX = ("bfloat16", "float16"), ("float32", "float64"), ("complex64", "complex128")

# The most used come first, in case time runs out.
CHECKS = (
    *(Check(dtype, "proven") for dtype in _WIDE + _NARROW),
    *(Check(dtype, "normwise") for dtype in _NARROW),
    *(Check(dtype, "normwise", **{side: "prepared"}) for dtype in _WIDE + _NARROW for side in SIDES),
    *(Check(dtype, options) for options in ("exact", "limbs") for dtype in _WIDE + _NARROW),
    *(Check(dtype, "proven", "double word", "double word") for dtype in _WIDE),
    *(Check(dtype, "normwise", **{side: "double word"}) for dtype in _WIDE for side in SIDES),
    Check("float8_e4m3fn", "proven"),
    *(Check(dtype, options) for options in ("proven", "exact", "limbs") for dtype in _COMPLEX),
    *(Check(dtype, "proven", "prepared") for dtype in _COMPLEX),
    *(Check(dtype, "proven", "double word", "double word") for dtype in _COMPLEX),
    Check("float64", "proven", "three words", "three words"),
    *(Check("complex128", "proven", *x) for x in itertools.permutations(("three words", "four words"))),
)


def digests_of(check: Check, backend: BackendName) -> dict[str, str]:
    """For each input, a hash of the result and of what was proven. x64 must be on."""
    program, found = lower(check.method(backend), *check.floats)(), {}
    for name, floats in inputs(check.dtype):
        result, record = program.run(*program.method.operands(*map(jnp.asarray, floats)))
        explanation = program.explain(record)
        assert explanation is not None
        proof = vars(dataclasses.replace(explanation, backend=""))
        words = b"".join(_served(np.array(x), explanation).tobytes() for x in jax.tree.leaves(result))
        found[name] = hashlib.sha256(repr(proof).encode() + words).hexdigest()[:16]
    return found


def differences(found: dict[str, str], expected: dict[str, str]) -> str:
    """In words, or empty."""
    names = [name for name in expected if found[name] != expected[name]]
    return f"its bits are not those of xla on {', '.join(names)} input" if names else ""


def _served(result: NDArray[Any], explanation: Explanation) -> NDArray[Any]:
    """Without the entries that fell back, whose bits may differ from one program to the next."""
    result[[line for _, line in explanation.unproven_rows + explanation.non_finite_rows]] = 0
    result[:, [line for _, line in explanation.unproven_columns + explanation.non_finite_columns]] = 0
    return result


def inputs(dtype: str) -> Iterator[tuple[str, list[NDArray[Any]]]]:
    rng, is_complex = np.random.default_rng(0), jnp.issubdtype(dtype, jnp.complexfloating)
    a, b = (rng.standard_normal(x) + (1j * rng.standard_normal(x) if is_complex else 0) for x in _SHAPES)
    widest = min(int(jnp.finfo(dtype).maxexp) // 3, 100)  # binades each way
    grades = np.exp2(rng.integers(-widest, widest, len(b)))

    def spread(binades: float) -> list[NDArray[Any]]:
        return [x * np.exp2(rng.uniform(-binades, 0, x.shape)) for x in (a, b)]

    def with_entry(x: NDArray[Any], value: float) -> NDArray[Any]:
        return np.where(np.arange(x.size).reshape(x.shape) == x.size // 3, value, x)

    kinds = {
        "normal": [a, b],
        "rectified": [a * (a.real > 0), b * (b.real > 0)],
        "sparse": [x * (rng.random(x.shape) < 0.03) for x in (a, b)],
        "nearly diagonal": [np.eye(*x.shape) + 2.0**-12 * x for x in (a, b)],
        "graded": [a * grades, b / grades[:, None]],
        "heavy-tailed": spread(16),
        "wide": spread(3 * widest),
        "non-finite": [with_entry(a, np.inf), with_entry(b, np.nan)],
    }
    for name, operands in kinds.items():
        yield name, [x.astype(jnp.dtype(dtype)) for x in operands]
