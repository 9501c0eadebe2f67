"""`einsum`. JAX's own supplies the order, the shapes and the types."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from .._arithmetic.settings import standard_rules
from .._engines.schemes import Config
from .._jax.einsum_terms import evaluate_einsum
from .._jax.nominal import nominal
from .._jax.operands import taken_in
from .._options import BackendName, BoundName, FallbackName, Options, SchemeName
from .._widen.tracing import is_widening
from ..wide import _einsum as on_words
from ..wide._applying import product_in_widen, product_operands
from ..wide._number import of_words
from ..wide._operands import has_words
from .prepare import Prepared


def einsum(
    subscripts: Any,
    /,
    *operands: Any,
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
) -> Any:
    """`jnp.einsum` with `matmul`'s options. `precision` is ignored. If an operand is wide, so is the result.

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

    given = [arguments[index] for index in places]
    if options.tol == 0 and len(given) != 2:
        raise ValueError(
            f"tol=0 rounds once, so it takes an einsum of two operands, not {len(given)}. "
            "Call it on one pair at a time, which rounds each."
        )
    if is_widening():
        return product_in_widen(native, options, *given)
    if has_words(*given):
        words, own = product_operands(options, *given)
        with standard_rules():
            traced = jax.make_jaxpr(native)(*(x[0] for x in words))
        return of_words(on_words.einsum_on_words(traced, own, words))
    arrays = taken_in(*given)
    return evaluate_einsum(jax.make_jaxpr(native)(*map(nominal, arrays)), options, arrays)


def _are_labels(x: object) -> bool:
    return isinstance(x, Sequence) or (isinstance(x, np.ndarray) and x.ndim == 1 and x.dtype.kind in "iu")
