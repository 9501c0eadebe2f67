"""Keeps Mosaic GPU from compiling a signed integer as an unsigned one, or the reverse.

Mosaic tracks a sign beside each array, and from jax 0.11.2 to 0.12.2 two operations get it wrong. A selection whose
true case is a scalar takes the sign of its condition, and a bitcast between integers keeps the old one. A later
maximum, comparison or widening is then wrong on the card, though right in the interpreter.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core

from .jobs import Elementwise

_LOSE_THE_SIGN = ("select_n", "bitcast_convert_type")


def keeping_signs(function: Elementwise, *arguments: Array) -> list[Array]:
    """`function(*arguments)`, with the sign stated again wherever Mosaic could lose it. That adds no instruction."""
    return _evaluate(jax.make_jaxpr(function)(*arguments), arguments)


def _evaluate(traced: Any, arguments: Sequence[Array]) -> list[Array]:
    values = dict(zip((*traced.jaxpr.constvars, *traced.jaxpr.invars), (*traced.consts, *arguments), strict=True))

    def value(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else values[atom]

    for equation in traced.jaxpr.eqns:
        operands, operation = list(map(value, equation.invars)), equation.primitive
        if operation.name == "jit":
            results = _evaluate(equation.params["jaxpr"], operands)
        else:
            result = operation.bind(*operands, **equation.params)
            results = [_with_its_sign(result) if operation.name in _LOSE_THE_SIGN else result]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(value, traced.jaxpr.outvars))


def _with_its_sign(x: Array) -> Array:
    """A conversion does set the sign, but JAX leaves out one to the same type."""
    if not jnp.issubdtype(x.dtype, jnp.integer):
        return x
    opposite = np.dtype(f"{'u' if x.dtype.kind == 'i' else 'i'}{x.dtype.itemsize}")
    return x.astype(opposite).astype(x.dtype)
