"""`einsum`. JAX's own supplies the order, the shapes and the types."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike, DTypeLike

from .._engines.schemes import Config
from .._jax.einsum_terms import evaluate_einsum
from .._jax.nominal import nominal
from .._options import BackendName, BoundName, FallbackName, Options, SchemeName
from .operands import taken_in
from .prepare import Prepared


def einsum(
    subscripts: str | ArrayLike,
    /,
    *operands: ArrayLike | list[Any],
    optimize: str | bool | list[tuple[int, ...]] = "auto",
    precision: lax.PrecisionLike = None,
    preferred_element_type: DTypeLike | None = None,
    out_sharding: Any = None,
    tol: float | None = None,
    bound: BoundName = "entrywise",
    scheme: SchemeName | None = None,
    config: Config | None = None,
    backend: BackendName | None = None,
    fallback: FallbackName = "allow",
) -> Array:
    """`jnp.einsum` with `matmul`'s options. `precision` is ignored.

    The promise holds over all the terms of each pairwise contraction, also along an index that only one operand has.
    """
    options = Options(tol=tol, bound=bound, scheme=scheme, config=config, backend=backend, fallback=fallback)
    arguments: list[Any] = [subscripts, *operands]
    # The other form is an operand and its axes' labels, in turns, and then perhaps those of the result.
    places = range(1, len(arguments)) if isinstance(subscripts, str) else range(0, len(arguments) - 1, 2)
    if any(isinstance(x, Prepared) for x in arguments):
        raise TypeError("einsum may reorder its operands, so it cannot use a packing. Use matmul, or pass x.values.")
    if not isinstance(subscripts, str) and not (places and all(map(_are_labels, operands[::2]))):
        raise TypeError(
            "einsum takes a string and then the operands, as in einsum('ij,j', a, b), or each operand and then a list "
            "of labels for its axes, as in einsum(a, [0, 1], b, [1])."
        )

    def native(*arrays: Array) -> Array:
        traced = dict(zip(places, arrays, strict=True))
        own = [traced.get(index, x) for index, x in enumerate(arguments)]
        return jnp.einsum(
            *own, optimize=optimize, preferred_element_type=preferred_element_type, out_sharding=out_sharding
        )

    arrays = taken_in(*(arguments[index] for index in places))
    traced = jax.make_jaxpr(native)(*map(nominal, arrays))
    if options.tol == 0 and len(arrays) != 2:
        raise ValueError(
            f"tol=0 rounds once, so it takes an einsum of two operands, not {len(arrays)}. "
            "Call it on one pair at a time, which rounds each."
        )
    return evaluate_einsum(traced, options, arrays)


def _are_labels(x: object) -> bool:
    return isinstance(x, Sequence) or (isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "iu")
