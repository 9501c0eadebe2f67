"""JAX's `expm` halves its matrix, takes a Padé approximant that is right to a float's digits, and squares that.

Where it has been differentiated, those steps are all that is left of it. Two of its constants are then read as others,
so that it takes its highest degree, and halves until that is right to all the words.
"""

import functools
import math
from typing import Any

import jax
import numpy as np
from jax.scipy.linalg import expm
from numpy.typing import NDArray

from .._jaxpr import jaxprs

# For each type of float: the highest degree, the norm up to which it serves, and those up to which lower degrees do.
_SCHEMES = (
    (
        13,
        np.float64(5.371920351148152),
        np.float64([1.495585217958292e-2, 0.253939833006323, 0.9504178996162932, 2.097847961257068]),
    ),
    (7, np.float32(3.92572478313866), np.float32([0.4258730016922831, 1.880152677804762])),
)
COEFFICIENTS = frozenset(math.perm(2 * m - k, m) // math.factorial(k) for m, _, _ in _SCHEMES for k in range(m + 1))
"""Those of the highest degrees, which are exact as they stand, though some are long."""


def replacement(given: NDArray[Any], eps: float) -> NDArray[Any] | None:
    for degree, norm, lower_norms in _SCHEMES:
        if given.shape == lower_norms.shape and np.array_equal(given, lower_norms):
            return np.zeros_like(given)
        if given.shape == () and given == norm:
            # The first term that the approximant lacks, in a derivative. JAX lets the norm reach twice its limit.
            term = (math.factorial(degree) / math.factorial(2 * degree)) ** 2
            return np.asarray(2.0 ** (math.floor(math.log2(eps / term) / (2 * degree)) - 1), given.dtype)
    return None


@functools.cache
def has_known_constants() -> bool:
    """Whether this version of JAX has those constants."""

    def constants(dtype: Any) -> list[Any]:
        with jax.enable_x64(True):
            traced = jax.make_jaxpr(expm)(jax.ShapeDtypeStruct((2, 2), dtype))
        equations = list(jaxprs.all_equations(traced))
        inner = (own for eqn in equations for own in jaxprs.inner_jaxprs(eqn.params).values())
        literals = [getattr(x, "val", 0) for eqn in equations for x in eqn.invars]
        return [*literals, *(x for own in (traced, *inner) for x in getattr(own, "consts", ()))]

    return all(
        sum(replacement(np.asarray(x, norm.dtype), 1) is not None for x in constants(norm.dtype)) == 2
        for _, norm, _ in _SCHEMES
    )
