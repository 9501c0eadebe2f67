"""An operand may be a 64-bit array although x64 is off, to keep every digit. Its *nominal* type is the 32-bit one.

Shapes and the result's type follow from nominal types, and only the product itself reads the wider values.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def nominal(x: Any) -> Any:
    """`x`, or a stand-in for it that can be traced."""
    own = _abstract(x)
    dtype = jax.dtypes.canonicalize_dtype(own.dtype)
    return x if dtype == own.dtype else jax.ShapeDtypeStruct(own.shape, dtype, weak_type=own.weak_type)


def result_type(*operands: Any) -> np.dtype[Any]:
    return np.dtype(jnp.result_type(*map(nominal, operands)))


def for_dot(x: Any, dot_params: dict[str, Any]) -> Any:
    """`x`, or a stand-in that `dot_general` takes. It narrows real floats, but refuses to narrow other operands."""
    result = np.dtype(dot_params.get("preferred_element_type") or x.dtype)
    is_narrowed = x.dtype.itemsize > result.itemsize and jnp.issubdtype(result, jnp.inexact)
    if is_narrowed and (x.dtype.kind in "iu" or x.dtype.kind == result.kind == "c"):
        return _abstract(x).update(dtype=result)
    return x


def _abstract(x: Any) -> Any:
    return x if isinstance(x, jax.core.ShapedArray) else jax.typeof(x)
