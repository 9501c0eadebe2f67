"""The rule for JAX's `expm`, which halves its matrix, takes a Padé approximant of float accuracy, and squares that.

A plain call of it becomes mixpert's solver. Of a differentiated one, those steps are all that is left. Two of their
constants are then changed, so that they take the highest degree, and halve until that is right to all the words.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._arithmetic.floats import unit_roundoff
from ..._jaxpr import jaxprs
from ..interpreter import Rule, Step, expanding
from ..values import Constant, Stored
from . import linalg

# For float64 and float32: the highest degree, the norm up to which it serves, and the norms for the lower degrees.
_SCHEMES = (
    (
        13,
        np.float64(5.371920351148152),
        np.array([1.495585217958292e-2, 0.253939833006323, 0.9504178996162932, 2.097847961257068]),
    ),
    (7, np.float32(3.92572478313866), np.array([0.4258730016922831, 1.880152677804762], np.float32)),
)
# The Padé coefficients of the highest degrees. They are exact as they stand, though some are long constants.
_COEFFICIENTS = {math.perm(2 * m - k, m) // math.factorial(k) for m, _, _ in _SCHEMES for k in range(m + 1)}


def rule(step: Step) -> Sequence[Any]:
    return linalg.expm(step) if step.count > 1 and _is_plain_call(step) else _with_more_squarings(step)


def _is_plain_call(step: Step) -> bool:
    """Whether the step is `expm` itself. Its derivatives have the same name, as does a stack along another axis."""
    if not (len(step.operands) == len(step.results) == 1 and step.avals[0].size and step.widens(step.avals[0])):
        return False
    function, shape = jax.scipy.linalg.expm, step.avals[0].shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        return False
    for _ in shape[:-2]:
        function = jax.vmap(function)
    return _outline(jax.make_jaxpr(function)(*step.avals).eqns[-1].params["jaxpr"]) == _outline(step.params["jaxpr"])


def _outline(jaxpr: jaxprs.Jaxpr) -> list[Any]:
    """List each step's primitive, and the axes along which it works."""
    steps = jaxprs.all_equations(jaxprs.without_dead_code(jaxpr))
    return [(x.primitive, *map(x.params.get, ("axes", "permutation", "dimension_numbers"))) for x in steps]


def _with_more_squarings(step: Step) -> Sequence[Any]:
    """Widen JAX's own steps, with the highest degree and enough halvings for all the words."""
    jaxpr, how, changed = step.params["jaxpr"], step.interpreter.how, set()
    steps = list(jaxprs.all_equations(jaxpr))
    if any(eqn.primitive.name == "jit" and jaxprs.function_of(eqn.params["jaxpr"])[0] == "expm" for eqn in steps):
        return step.inline(jaxpr)  # the call around a stack of calls
    tests: list[Any] = [eqn.invars[1] for eqn in jaxprs.opened(jaxpr).eqns if eqn.primitive.name == "gt"]

    def over_smaller_norm(degree: int) -> Rule:
        # The first term that the approximant lacks, in a derivative. JAX lets the norm reach twice its limit.
        term = (math.factorial(degree) / math.factorial(2 * degree)) ** 2
        halvings = 1 - math.floor(math.log2(unit_roundoff(how.real) ** how.count / term) / (2 * degree))

        def ratio(norm: Array, _: Array) -> Array:
            """Scale the norm up, or give NaN if that needs more squarings than JAX allows.

            With too few, JAX's value is NaN, but its derivative would be zero.
            """
            return jnp.where(norm < 2.0 ** (int(tests[0].val) + 1 - halvings), norm * 2**halvings, jnp.nan)

        return expanding(ratio)

    def rule_for(inner: Step) -> Rule:
        for degree, norm, lower_norms in _SCHEMES:
            for index, x in enumerate(inner.operands):
                given: Any = x.given if isinstance(x, Constant | Stored) else None
                if tests and inner.name == "div" and isinstance(x, Constant) and given == norm:
                    changed.add("norm")
                    return over_smaller_norm(degree)
                if np.shape(given) == lower_norms.shape and np.array_equal(np.asarray(given), lower_norms):
                    changed.add("degree")
                    inner.operands[index] = inner.interpreter.as_given(np.zeros_like(lower_norms))
                elif isinstance(x, Constant) and x.given.item() in _COEFFICIENTS:
                    inner.operands[index] = inner.interpreter.as_given(x.given)
        return how.rule_for(inner)

    inside = dataclasses.replace(step.inside, how=dataclasses.replace(how, rule_for=rule_for, is_inside_expm=True))
    found = inside.evaluate(jaxpr, step.operands)
    # The linear part of a derivative is told its count of squarings.
    if any(eqn.primitive.name == "floor" for eqn in steps) and len(changed) < 2:
        step.refuse("the derivative of this version of JAX's expm", "Call mixpert.apps.linalg.expm.")
    return found
