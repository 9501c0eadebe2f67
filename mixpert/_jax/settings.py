"""JAX's settings inside mixpert's own arithmetic. The caller's checks are for the caller's operations."""

import contextlib
from collections.abc import Iterator

import jax


@contextlib.contextmanager
def standard_rules() -> Iterator[None]:
    """A compiled function is also checked for NaN only in its results, and not in the steps that it discards."""
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.transfer_guard("allow"),
        jax.disable_jit(False),
    ):
        yield
