"""Which of a platform's float operations round as IEEE 754 says. The bounds on sums of floats hold only for those."""

import jax.numpy as jnp
from jax.typing import DTypeLike

from .._engines.choice import EXPORTED_CPU

_WHOLLY_IEEE = ("cpu", EXPORTED_CPU, "cuda", "rocm")

# By a float's bits, where one sum or one product is rounded correctly. A TPU imitates float64 with fewer bits.
_IEEE_OPERATORS = {32: (*_WHOLLY_IEEE, "tpu"), 64: _WHOLLY_IEEE}


def is_wholly_ieee(platform: str) -> bool:
    """Whether it has float64, and its product of float32 matrices is not passes of bfloat16."""
    return platform in _WHOLLY_IEEE


def require_ieee(platform: str, dtype: DTypeLike) -> None:
    bits = int(jnp.finfo(dtype).bits)
    if platform not in _IEEE_OPERATORS[bits]:
        narrower = "float32 operands" if bits == 64 else "plain float32 arrays, with tol=0 for the nearest result"
        raise ValueError(
            f"This needs IEEE float{bits} arithmetic, which the platform {platform!r} is not known to have. "
            f"Use {narrower}, or move the operands to a CPU or to an NVIDIA or AMD GPU with jax.device_put."
        )
