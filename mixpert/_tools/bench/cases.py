"""The shapes and the inputs of the benchmark."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import ShapeDtypeStruct
from numpy.typing import NDArray

SMALLEST_SIZE = 16

SHAPES: dict[str, Callable[[int], tuple[int, int, int, int]]] = {
    "square": lambda n: (1, n, n, n),
    "tall": lambda n: (1, 8 * n, n // 4, n // 4),
    "deep": lambda n: (1, n // 8, 16 * n, n // 8),
    "batched": lambda n: (64, n // 8, n // 8, n // 8),
    "few-rows": lambda n: (1, n // 16, n, n),
    "matrix-vector": lambda n: (1, n, n, 1),
    "vector-matrix": lambda n: (1, 1, n, n),
    "tiny-batch": lambda n: (5 * n, 4, 4, 4),
}
"""(batch, rows, inner, columns) for a size n."""

# The spread phi of `(rand - 0.5) * exp(phi * randn)`. At the second, nothing can be proven and everything falls back.
_SPREADS = {"heavy-tailed": 1.0, "unprovable": 8.0}
INPUTS = ("normal", *_SPREADS, "sparse")

_SPARSE_SHARE = 0.01


class BenchCase(NamedTuple):
    shape: str
    size: int
    dtype: str

    @property
    def floats(self) -> list[ShapeDtypeStruct]:
        batch, rows, inner, columns = SHAPES[self.shape](self.size)
        return [
            ShapeDtypeStruct((batch, *x) if batch > 1 else x, self.dtype) for x in ((rows, inner), (inner, columns))
        ]

    def operands(self, kind: str, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
        rng = np.random.default_rng(seed)

        def operand(shape: tuple[int, ...]) -> NDArray[Any]:
            normal = rng.standard_normal(shape)
            if kind in _SPREADS:
                return (rng.random(shape) - 0.5) * np.exp(_SPREADS[kind] * normal)
            return normal * (rng.random(shape) < _SPARSE_SHARE) if kind == "sparse" else normal

        a, b = (operand(x.shape).astype(self.dtype) for x in self.floats)
        return a, b
