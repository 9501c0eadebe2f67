"""Where a function's steps are written to memory.

On a CPU, XLA compiles a kernel for each array of a result, which repeats all the arithmetic that leads to it. A kernel
takes some 20 ms to compile, and a very long one seconds. So long functions store their steps, in few arrays.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def as_rows(arrays: Sequence[Array]) -> Array:
    """Store them as the rows of one array. That takes one kernel, which finds them all for each row."""
    row, rows = lax.broadcasted_iota(np.int32, (len(arrays), *[1] * arrays[0].ndim), 0), arrays[0][None]
    for index, array in enumerate(arrays[1:], 1):
        rows = jnp.where(row == index, array, rows)
    kept: Array = lax.optimization_barrier(rows)
    return kept


def rows_of(rows: Array) -> list[Array]:
    return [lax.index_in_dim(rows, index, keepdims=False) for index in range(len(rows))]
