"""What the array API asks of types. The `dtype` of a wide array is that of a word."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from ._number import MultiWord


def _type_of(x: Any) -> Any:
    return x.dtype if isinstance(x, MultiWord) else x


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.dtype(jnp.result_type(*map(_type_of, arrays_and_dtypes)))


def can_cast(from_: Any, to: Any, /) -> bool:
    return bool(jnp.can_cast(result_type(from_), to))


@dataclass(frozen=True)
class FloatInfo:
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]


def finfo(type: Any, /) -> FloatInfo:
    """Describe a floating type. For a wide array, `bits` and `eps` count all its words. A bare type is one word."""
    info, count = jnp.finfo(result_type(type)), len(type.words) if isinstance(type, MultiWord) else 1
    eps = 2 * (float(info.eps) / 2) ** count
    return FloatInfo(count * info.bits, eps, float(info.max), float(info.min), float(info.smallest_normal), info.dtype)
