"""A hashable key for what a jaxpr computes. A function traced again gets an equal key, and need not compile again."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np

from . import jaxprs
from .jaxprs import Atom, Jaxpr

# These parameters do not change a value, and are new objects after each trace.
_DERIVATIVE_RULES = frozenset({"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "policy"})


@dataclass(frozen=True, eq=False)
class _ByIdentity:
    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByIdentity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def structure_of(jaxpr: Jaxpr) -> Hashable:
    known: dict[int, Hashable] = {}

    def of_jaxpr(jaxpr: Jaxpr) -> Hashable:
        own = jaxprs.opened(jaxpr)
        variables = [*own.constvars, *own.invars, *(x for eqn in own.eqns for x in eqn.outvars)]
        numbers = {var: number for number, var in enumerate(variables)}

        def of_atom(atom: Atom) -> Hashable:
            return (atom.aval, _of_array(atom.val)) if jaxprs.is_literal(atom) else numbers[atom]

        steps = ((x.primitive, of_params(x.params), x.ctx, *map(of_atom, x.invars)) for x in own.eqns)
        consts = map(_of_array, getattr(jaxpr, "consts", ()))
        return tuple(x.aval for x in variables), tuple(consts), tuple(steps), tuple(map(of_atom, own.outvars))

    def of_params(params: dict[str, Any]) -> Hashable:
        return tuple((name, of_param(x)) for name, x in params.items() if name not in _DERIVATIVE_RULES)

    def of_param(x: Any) -> Hashable:
        if jaxprs.is_jaxpr(x):
            return known[id(x)] if id(x) in known else known.setdefault(id(x), of_jaxpr(x))
        if isinstance(x, tuple | list):
            return tuple(map(of_param, x))
        if isinstance(x, float | complex | np.generic):
            return _of_array(x)
        try:
            hash(x)
        except TypeError:
            return _ByIdentity(x)
        return cast(Hashable, (type(x), x))

    return of_jaxpr(jaxpr)


def _of_array(x: Any) -> Hashable:
    """Return a key for an array: its bytes, or its identity for a tracer, a reference or most of JAX's arrays."""
    is_scalar_number = not np.ndim(x) and isinstance(getattr(x, "dtype", None), np.dtype)
    if isinstance(x, jax.core.Tracer | jax.Ref) or (isinstance(x, jax.Array) and not is_scalar_number):
        return _ByIdentity(x)
    return (own := np.asarray(x)).dtype, own.shape, own.tobytes()
