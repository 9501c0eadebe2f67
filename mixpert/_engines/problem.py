"""What is known of a product before its data is."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._arithmetic.floats import holder, real_type, unit_roundoff

LONGEST_INNER = 2**30
"""Sums along a line are sized for this, as are 32-bit indices along one axis."""

# About what the decisions hold per line, and how much of that is let pass at any size.
_BYTES_PER_LINE = 128
_FREE_LINE_BYTES = 32 << 20


@dataclass(frozen=True)
class Problem:
    """(batch, rows, inner) times (batch, inner, columns)."""

    batch: int
    rows: int
    inner: int
    columns: int
    operand_type: np.dtype[Any]
    result_type: np.dtype[Any]
    words: int = 1  # of the result. With more, the types are those of a word, and an operand has up to as many

    def __post_init__(self) -> None:
        if self.inner > LONGEST_INNER:
            raise ValueError(f"The inner size {self.inner} is above the limit of 2**30. Split the product along it.")

    @property
    def parts(self) -> int:
        return 2 if jnp.issubdtype(self.operand_type, jnp.complexfloating) else 1

    @property
    def real_inner(self) -> int:
        return self.parts * self.inner

    @property
    def entries(self) -> int:
        return self.batch * self.rows * self.columns

    @property
    def result_shape(self) -> tuple[int, int, int]:
        return self.batch, self.rows, self.columns

    @property
    def reuse(self) -> float:
        """The multiply-adds for each value of a, b and c."""
        return (
            self.rows * self.inner * self.columns / (self.inner * (self.rows + self.columns) + self.rows * self.columns)
        )

    @property
    def pieces(self) -> int:
        """A power of two, above 1 only for so many lines, and so short, that their data would dwarf the operands.

        Each piece is proven on its own, so this may depend on nothing but the shapes.
        """
        lines = self.batch * (self.rows + self.columns)
        allowance = (lines * self.inner + self.entries) * self.operand_type.itemsize // 2 + _FREE_LINE_BYTES
        return 1 << (lines * _BYTES_PER_LINE // allowance).bit_length()

    @property
    def is_empty(self) -> bool:
        return self.entries * self.inner == 0

    @property
    def working_type(self) -> np.dtype[Any]:
        """The type to which a sum of floats is first rounded."""
        return holder(self.operand_type)

    @property
    def working_real_type(self) -> np.dtype[Any]:
        return real_type(self.working_type)

    def with_rounding(self, error: Any) -> Any:
        """The error of the result, given that of the value before it is rounded. It allows for a sum of floats."""
        error = error * self._excess
        return error + self._roundoff * (1 + error)

    def before_rounding(self, tol: float) -> float:
        return (tol - self._roundoff) / (1 + self._roundoff) / self._excess

    @property
    def _excess(self) -> float:
        """Words that are each rounded to integers move by up to 3/4 of a step. Only the first is measured."""
        return 1.0 if self.words == 1 else 2.3

    @property
    def _roundoff(self) -> float:
        if self.words > 1:
            return 1.5 * unit_roundoff(self.result_type) ** self.words
        first, second = unit_roundoff(self.working_type), unit_roundoff(self.result_type)
        return first if self.working_type == self.result_type else first + second + first * second
