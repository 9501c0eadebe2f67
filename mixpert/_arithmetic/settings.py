"""JAX's settings inside mixpert's own arithmetic. The caller's checks are for the caller's operations."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


@contextlib.contextmanager
def standard_rules() -> Iterator[None]:
    """Set JAX's standard promotion rules, allow transfers, and keep `jit` on.

    A compiled function is then checked for NaN only in its results, and not in the steps that it discards.
    """
    with (
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.transfer_guard("allow"),
        jax.disable_jit(False),
    ):
        yield


@contextlib.contextmanager
def unchecked(dtype: DTypeLike = jnp.float32) -> Iterator[None]:
    """Set `standard_rules`, turn off JAX's checks for NaN and Inf, and turn on x64 if `dtype` needs it.

    It is for code that lets a failed attempt end in NaN, and reports that itself.
    """
    needs_x64 = jax.enable_x64.value or jnp.finfo(dtype).bits == 64
    with standard_rules(), jax.debug_nans(False), jax.debug_infs(False), jax.enable_x64(needs_x64):
        yield
