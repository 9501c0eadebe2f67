"""The array API's linear algebra on wide matrices, or stacks of them. Each is its namesake in `jax.numpy.linalg`.

As there, a failure gives NaN or Inf. `mixpert.apps.linalg` has solvers that refine their answer and report its error.
"""

from typing import Any

import jax.numpy as jnp

from ._arrays import matmul, matrix_transpose, tensordot, vecdot
from ._making import asarray
from ._solvers import words_in_widen
from ._standard import moving, named, widened
from ._types import finfo

cholesky = widened(jnp.linalg.cholesky)
cross = widened(jnp.linalg.cross, 2)
det = widened(jnp.linalg.det)
diagonal = moving(jnp.linalg.diagonal)
eig = widened(jnp.linalg.eig)
eigh = widened(jnp.linalg.eigh)
eigvals = widened(jnp.linalg.eigvals)
eigvalsh = widened(jnp.linalg.eigvalsh)
inv = widened(jnp.linalg.inv)
matrix_norm = widened(jnp.linalg.matrix_norm)
matrix_power = widened(jnp.linalg.matrix_power)
outer = widened(jnp.linalg.outer, 2)
qr = widened(jnp.linalg.qr)
slogdet = widened(jnp.linalg.slogdet)
solve = widened(jnp.linalg.solve, 2)
svd = widened(jnp.linalg.svd)
svdvals = widened(jnp.linalg.svdvals)
trace = widened(jnp.linalg.trace)
vector_norm = widened(jnp.linalg.vector_norm)


def _with_wide_rtol(plain: Any) -> Any:
    """Widen a function of x and `rtol`, with a default `rtol` that suits the words. JAX's own suits one float."""

    def function(x: Any, /, *, rtol: Any = None) -> Any:
        x = asarray(x)
        eps = 2.0 ** (1 - 53 * words_in_widen()) if words_in_widen() else finfo(x).eps
        return own(x, asarray(8 * max(x.shape[-2:], default=1) * eps if rtol is None else rtol, dtype=finfo(x).dtype))

    own = widened(plain, 2)
    return function


def _rank(x: Any, rtol: Any) -> Any:
    values = jnp.linalg.svdvals(x)
    return (values > rtol[..., None] * values[..., :1]).sum(-1)


matrix_rank = named(jnp.linalg.matrix_rank, _with_wide_rtol(_rank))
pinv = named(jnp.linalg.pinv, _with_wide_rtol(jnp.linalg.pinv))

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
