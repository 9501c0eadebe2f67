"""JAX's checks are for the caller's code. The applications mix types and ranks, and let a failed attempt end in NaN."""

import contextlib
from collections.abc import Iterator

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike


@contextlib.contextmanager
def implicit_conversions() -> Iterator[None]:
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"), jax.transfer_guard("allow"):
        yield


@contextlib.contextmanager
def own_settings(dtype: DTypeLike = jnp.float32) -> Iterator[None]:
    """For code that works in `dtype` and reports its own failures. JAX traces a derivative's rule later, on its own."""
    needs_x64 = jax.enable_x64.value or jnp.finfo(dtype).bits == 64
    with implicit_conversions(), jax.debug_nans(False), jax.debug_infs(False), jax.enable_x64(needs_x64):
        yield
