"""Which sums in a program are `jnp.einsum`'s own, and so part of a product. A sum that the user wrote is not."""

import functools
import re
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from ..._jax.einsum_terms import IndexSum, Makers, terms_of
from ..._jaxpr.jaxprs import Atom, Equation, is_literal, scopes

_SUBSCRIPTS = re.compile(r"[A-Za-z. ]*((?:,[A-Za-z. ]*)*)(->[A-Za-z. ]*)?")


def summed_terms(eqn: Equation, makers: Makers, leaving: Collection[Atom]) -> tuple[IndexSum, ...]:
    """Those of a dot's operands, if either is such a sum.

    Or those of a sum that is `leaving` the function or for a call that `residuals.py` cannot follow it into.
    """
    if eqn.primitive is lax.dot_general_p:
        atoms: Sequence[Atom] = eqn.invars
    elif eqn.primitive is lax.reduce_sum_p and eqn.outvars[0] in leaving:
        atoms = eqn.outvars
    else:
        return ()

    result: Any = eqn.outvars[0].aval
    terms = tuple(terms_of(atom, makers, functools.partial(_are_of_one_call, eqn)) for atom in atoms)
    return terms if any(x.is_sum for x in terms) and jnp.issubdtype(result.dtype, jnp.inexact) else ()


def own_sum(atom: Atom, makers: Makers) -> IndexSum | None:
    """The terms of a floating value that is such a sum."""
    if is_literal(atom) or (eqn := makers.get(atom)) is None:
        return None
    terms = terms_of(atom, makers, functools.partial(_are_of_one_call, eqn))
    return terms if terms.is_sum and jnp.issubdtype(atom.aval.dtype, jnp.inexact) else None


def _are_of_one_call(eqn: Equation, other: Equation) -> bool:
    return (call := _call_of(other)) is not None and call == _call_of(eqn)


def _call_of(eqn: Equation) -> Hashable | None:
    """What tells apart the call of `jnp.einsum` with several operands that made this equation, if one did.

    Subscripts become a scope. Lists of labels leave only a frame in the traceback.
    """
    traceback = eqn.source_info.traceback
    frames: list[Any] = list(zip(*traceback.raw_frames(), strict=True)) if traceback else []
    # A custom rule that is traced late, as under `jit`, gets the traceback of its function's call for every equation.
    are_lost = any(code.co_name.startswith("process_custom_") for code, _ in frames[:2])
    if not (are_lost or any(code.co_filename == jnp.einsum.__code__.co_filename for code, _ in frames)):
        return None  # a scope of the user's may look like subscripts
    if (path := scopes(eqn)) and (match := _SUBSCRIPTS.fullmatch(path[-1])) and any(match.groups()):
        return path[-1] if match[1] else None
    starts = (index for index, (code, _) in enumerate(frames) if code is jnp.einsum.__code__)
    return next((tuple(frames[start:]) for start in starts), None)
