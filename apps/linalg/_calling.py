"""Calls a solver on words with the caller's arrays, and gives its answer the derivatives of the exact one."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mixpert import MultiWord
from mixpert._arithmetic.settings import unchecked
from mixpert._linalg.derivatives import Point, Rule
from mixpert._linalg.method import Method
from mixpert._linalg.result import Result, Status, has_value
from mixpert._words.array import WordArray
from mixpert.wide._solvers import called_on_wide, of_words, refuse_derivative, words_in_widen

from ._operands import differentiable, working


def _solved(
    solver: Callable[..., Any], method: Method, operands: Sequence[Any], others: Sequence[Any]
) -> tuple[Any, Any]:
    """The solver's result in the caller's types, and what else it keeps, such as factors. Neither has a derivative."""

    def as_callers(x: Any) -> Any:
        return x if not isinstance(x, WordArray) else of_words(x.words) if x.count > 1 else x.first

    def run(operands: Sequence[Any], others: Sequence[Any]) -> tuple[Any, Any]:
        with unchecked(method.working_type):
            found = solver(*(working(x, method) for x in operands), *others, method=method)
        result, kept = found if isinstance(found, tuple) else (found, None)
        return jax.tree.map(as_callers, result, is_leaf=lambda x: isinstance(x, WordArray)), kept

    found: tuple[Any, Any] = called_on_wide(run, operands, others) if words_in_widen() else run(operands, others)
    return found


def computed(solver: Callable[..., Any], rule: Rule, method: Method, operands: Sequence[Any], *others: Any) -> Result:
    """The result of `solver`, whose value has `rule` for its derivative.

    `solver` takes the operands in the working precision, then the `others`, and the method.
    """
    result, kept = _solved(solver, method, operands, others)
    if not any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(operands)):
        return result  # type: ignore[no-any-return]
    if method.words > 1 and not words_in_widen():
        rule, given = refuse_derivative, [x for x in operands if isinstance(x, MultiWord | Array)]
    else:
        given = [differentiable(x, method) for x in operands]
    return dataclasses.replace(result, value=_with_derivative(rule, method, given, result.value, result.status, kept))  # type: ignore[no-any-return]


def _call(
    method: Method, solver: Callable[..., Any], rule: Rule | None, operands: Sequence[Array], *others: Any
) -> Any:
    """Call a solver from inside a derivative rule, and return its value, which is NaN unless it converged.

    The operands may be complex even if the method is real.
    """
    if jnp.iscomplexobj(operands[0]):
        dtype, data_type = (np.promote_types(x, np.complex64) for x in (method.dtype, method.data_type))
        method = method._replace(dtype=dtype, data_type=data_type)
    found = computed(solver, rule, method, operands, *others) if rule else _solved(solver, method, operands, others)[0]
    if not isinstance(found, Result):
        return found
    return jax.tree.map(lambda x: jnp.where(found.status == int(Status.CONVERGED), x, jnp.nan), found.value)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _with_derivative(rule: Rule, method: Method, operands: Sequence[Any], value: Any, status: Array, kept: Any) -> Any:
    """`value` itself, with the derivative that `rule` gives in terms of the `operands`."""
    return value


@_with_derivative.defjvp
def _(rule: Rule, method: Method, primals: Any, tangents: Any) -> tuple[Any, Any]:
    operands, _, status, kept = primals
    with unchecked(jax.tree.leaves(operands)[0].dtype if words_in_widen() else method.working_type):
        value = _with_derivative(rule, method, *primals)
        of_value = rule(
            Point(method, operands, tangents[0], value, jax.lax.stop_gradient(kept), functools.partial(_call, method))
        )
        factor = jnp.where(has_value(status), 1, jnp.nan)
        return value, jax.tree.map(lambda tangent, x: tangent.astype(x.dtype) * factor.astype(x.dtype), of_value, value)
