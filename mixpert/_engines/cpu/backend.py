"""`backend="cpu"`: the compiled engine, with XLA's stages for all that it does not serve."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from ..._arithmetic.floats import to_holder
from ..backends.xla import XlaBackend
from ..operand import Operand, Side, line_axis
from .library import loaded

# The memory limit is 64 MB plus 3 times the arrays. The workspace, which holds residues, takes part of the 64 MB and
# what is spare of the rest.
_LEAST_WORKSPACE = 47 << 20
_MOST_WORKSPACE = 120 << 20  # more gains little, and it is kept from call to call

# A compiled pass follows 16 lines of one matrix at once, so on smaller matrices than these XLA's is quicker.
_SHORTEST_SIDE = 8
_FEWEST_VALUES = 512
_TOO_FEW_TO_MATTER = 2048  # on so few values in all, XLA's pass would gain microseconds and take long to compile


@dataclass(frozen=True, kw_only=True)
class CpuBackend(XlaBackend):
    """The back end that calls the compiled engine. No field changes a bit of a result."""

    kernel: str
    threads: int = 0  # 0 for all of XLA's
    workspace_bytes: int = 0  # 0 for as much as the memory limit leaves room for
    least_halved: int = 0  # the size from which Strassen's method runs, or 0 for the kernel's own

    @property
    def name(self) -> str:
        return "cpu"

    def load(self, values: Array, side: Side, offsets: Array | None = None) -> Operand:
        return Operand.of((values,), side, offsets)

    def count_under(self, levels: Array, limits: Array) -> Array:
        counts = jax.ShapeDtypeStruct((len(levels), levels.shape[2]), jnp.int32)
        return self.call("count_under", [levels, limits], [counts])[0]

    def compiled_pass(self, name: str, operand: Operand, fields: Sequence[DTypeLike], **settings: int) -> list[Array]:
        shape = operand.words[0].shape
        if math.prod(shape) > _TOO_FEW_TO_MATTER and (
            min(shape[1:]) < _SHORTEST_SIDE or shape[1] * shape[2] < _FEWEST_VALUES
        ):
            return []
        arrays, described = arguments_of(operand)
        results = [jax.ShapeDtypeStruct((shape[0], shape[line_axis(operand.side)]), dtype) for dtype in fields]
        return self.call(name, arrays, results, **described, **settings)

    def call(
        self, handler: str, arrays: Sequence[Array], results: Sequence[Any], spare_bytes: int = 0, **settings: int
    ) -> list[Array]:
        """Call a C++ handler. The workspace grows by the `spare_bytes` that the memory limit has room for."""
        workspace_bytes = self.workspace_bytes or min(_LEAST_WORKSPACE + spare_bytes, _MOST_WORKSPACE)
        settings |= {"threads": self.threads, "workspace_bytes": workspace_bytes, "least_halved": self.least_halved}
        attributes: dict[str, Any] = {name: np.int64(value) for name, value in settings.items()}
        return list(jax.ffi.ffi_call(loaded().target(handler), results)(*arrays, kernel=self.kernel, **attributes))


def arguments_of(operand: Operand, prefix: str = "") -> tuple[list[Array], dict[str, int]]:
    """Return an operand's words and any offsets, and the settings that describe them to a handler."""
    offsets = [] if operand.offsets is None else [operand.offsets]
    lines_are_rows = (operand.side == "left") != operand.is_transposed
    settings = {"words": len(operand.held), "has_offsets": len(offsets), "lines_are_rows": lines_are_rows}
    return [*map(to_holder, operand.held), *offsets], {prefix + name: value for name, value in settings.items()}
