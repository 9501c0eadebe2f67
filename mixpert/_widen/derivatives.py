"""The derivatives of a widened function from outside it. Each is JAX's derivative of the plain function, widened.

JAX adds the cotangents of a value's uses word by word. So a wide operand can have a derivative only in reverse mode,
and only where this is its one use.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from .._arithmetic.words import Words, padded
from .._jax.word_primitive import refuse_derivative
from .._jaxpr import jaxprs
from .._words.conversion import in_type
from .._words.lanes import split_by_lengths
from .interpreter import is_floating
from .running import Compiled, widening_settings
from .tracing import traced_words
from .values import type_of_words

_derivative_p = core.Primitive("mixpert_widened_derivative")
_derivative_p.multiple_results = True


def with_derivatives(own: Compiled, operands: Sequence[Any], is_only_use: Sequence[bool]) -> list[Any]:
    """Call `own` with its derivative rule attached. `is_only_use` says of each operand whether it has no other use."""
    allowed = list(is_only_use)
    call = jax.custom_jvp(own.__call__)

    def jvp(primals: tuple[Sequence[Any]], tangents: tuple[Sequence[Any]]) -> tuple[Any, Any]:
        directions = [_trimmed_tangents(x, SymbolicZero) for x in tangents[0]]
        if any(len(x) > 1 and not is_allowed for x, is_allowed in zip(directions, allowed, strict=True)):
            refuse_derivative()
        results, found = call(*primals), iter(_result_tangents(own, *primals, directions))
        return results, [next(found) if type(x) is tuple else zero_from_primal(x, symbolic_zeros=True) for x in results]

    call.defjvp(jvp, symbolic_zeros=True)
    results: list[Any] = call(list(operands))
    allowed[:] = [False] * len(allowed)  # a rule that runs later is inside `jit` or a loop, which hides the other uses
    return results


def _trimmed_tangents(tangents: Any, zero: Any) -> Words:
    """Return the tangents of a value's words, up to the last that is not known to be zero."""
    if type(tangents) is not tuple:
        return ()
    length = max((index + 1 for index, x in enumerate(tangents) if type(x) is not zero), default=0)
    return tuple(jnp.zeros(x.aval.shape, x.aval.dtype) if isinstance(x, zero) else x for x in tangents[:length])


def _bind(
    own: Compiled,
    function: Callable[..., Any],
    avals: Sequence[Any],
    operands: Sequence[Any],
    only_transposed: bool = False,
) -> Any:
    """Trace `function` on `avals`, and bind the primitive that runs it widened. Return each result's words."""
    with widening_settings(own.how), traced_words(own.how.count):
        derived = Compiled.of(jax.make_jaxpr(function)(*avals), own.how, own.count)
    lengths = tuple(len(x) if type(x) is tuple else 0 for x in operands)
    flat = _derivative_p.bind(*jax.tree.leaves(operands), own=derived, lengths=lengths, only_transposed=only_transposed)
    return list(map(tuple, split_by_lengths(flat, [own.count] * len(derived.jaxpr.out_avals))))


def _operands(flat: Sequence[Any], lengths: Sequence[int]) -> list[Any]:
    """Group flat arrays into tuples of words. A length of 0 marks one array that is not floating."""
    groups = split_by_lengths(flat, [length or 1 for length in lengths])
    return [tuple(x) if length else x[0] for x, length in zip(groups, lengths, strict=True)]


def _with_replaced(values: Sequence[Any], places: Sequence[int], others: Sequence[Any]) -> list[Any]:
    replaced = dict(zip(places, others, strict=True))
    return [replaced.get(index, x) for index, x in enumerate(values)]


def _result_tangents(own: Compiled, operands: Sequence[Any], directions: Sequence[Words]) -> list[Words]:
    """Return the tangents of the floating results, from the widened JVP of the plain function."""
    avals, perturbed = own.jaxpr.in_avals, [index for index, x in enumerate(directions) if x]

    def jvp(*given: Any) -> Any:
        def floating(*primals: Any) -> list[Any]:
            found = jaxprs.as_function(own.jaxpr)(*_with_replaced(given[: len(avals)], perturbed, primals))
            return [x for x, aval in zip(found, own.jaxpr.out_avals, strict=True) if is_floating(aval)]

        return jax.jvp(floating, [given[index] for index in perturbed], list(given[len(avals) :]))[1]

    given = [*operands, *filter(None, directions)]
    types = [*avals, *(avals[index] for index in perturbed)]
    return list(_bind(own, jvp, types, given, only_transposed=any(len(x) > 1 for x in directions)))


def _run(*flat: Any, own: Compiled, lengths: Sequence[int], only_transposed: bool) -> list[Array]:
    if only_transposed:  # `jacfwd` would give each word of the operand the whole derivative
        refuse_derivative()
    return list(itertools.chain(*own(_operands(flat, lengths))))


def _abstract_eval(*_: Any, own: Compiled, **__: Any) -> list[Any]:
    types = (x.update(dtype=type_of_words(own.how.real, x.dtype), weak_type=False) for x in own.jaxpr.out_avals)
    return [x for x in types for _ in range(own.count)]


def _jvp(flat: Sequence[Any], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
    directions = [_trimmed_tangents(x, ad.Zero) for x in _operands(tangents, params["lengths"])]
    if any(len(x) > 1 for x in directions):
        refuse_derivative()
    found = _result_tangents(params["own"], _operands(flat, params["lengths"]), directions)
    return _derivative_p.bind(*flat, **params), list(itertools.chain(*found))


def _transpose(cotangents: Sequence[Any], *flat: Any, own: Compiled, lengths: Sequence[int], **_: Any) -> list[Any]:
    operands, avals = _operands(flat, lengths), own.jaxpr.in_avals
    is_linear = [type(x) is tuple and ad.is_undefined_primal(x[0]) for x in operands]
    linear, fixed = ([index for index, x in enumerate(is_linear) if x == side] for side in (True, False))
    with widening_settings(own.how):
        given = [
            _trimmed_tangents(tuple(x), ad.Zero)
            for x in split_by_lengths(cotangents, [own.count] * len(own.jaxpr.out_avals))
        ]
    if any(len(x) > 1 for x in given):  # `jacrev` would give each word of the result the whole derivative
        refuse_derivative()
    if not (present := [index for index, x in enumerate(given) if x]):
        return [None] * len(flat)

    def transposed(*values: Any) -> Any:
        def results(*tangents: Any) -> list[Any]:
            found = jaxprs.as_function(own.jaxpr)(
                *_with_replaced(_with_replaced(avals, fixed, values[: len(fixed)]), linear, tangents)
            )
            return [found[index] for index in present]

        return jax.linear_transpose(results, *(avals[index] for index in linear))(list(values[len(fixed) :]))

    types = [*(avals[index] for index in fixed), *(own.jaxpr.out_avals[index] for index in present)]
    with widening_settings(own.how):
        found = _bind(own, transposed, types, [*(operands[x] for x in fixed), *filter(None, given)])
        words: list[list[Any]] = [[None] * (length or 1) for length in lengths]
        for index, own_words in zip(linear, found, strict=True):
            pairs = zip(padded(own_words, lengths[index]), operands[index], strict=False)
            words[index] = [in_type(word, x.aval.dtype) for word, x in pairs]
    return list(itertools.chain(*words))


def _batch(
    axis: Any, flat: Sequence[Any], axes: Sequence[Any], *, own: Compiled, lengths: Sequence[int], **params: Any
) -> Any:
    """Apply `vmap` to the plain function, so that a transpose sums over the mapped axis in all the words."""
    if all(x is None for x in axes):
        results = _derivative_p.bind(*flat, own=own, lengths=lengths, **params)
        return results, [None] * len(results)
    sizes = [length or 1 for length in lengths]
    are_mapped = [any(x is not None for x in group) for group in split_by_lengths(axes, sizes)]
    moved = [
        batching.bdim_at_front(x, at, axis.size, axis.explicit_mesh_axis) if is_mapped else x
        for x, at, is_mapped in zip(flat, axes, np.repeat(are_mapped, sizes), strict=True)
    ]
    firsts = (jax.typeof(group[0]) for group in split_by_lengths(moved, sizes))
    avals = [x.update(dtype=y.dtype, weak_type=y.weak_type) for x, y in zip(firsts, own.jaxpr.in_avals, strict=True)]
    mapped = jax.vmap(jaxprs.as_function(own.jaxpr), tuple(0 if x else None for x in are_mapped))
    results = list(itertools.chain(*_bind(own, mapped, avals, _operands(moved, lengths), **params)))
    return results, [0] * len(results)


_derivative_p.def_impl(_run)
_derivative_p.def_abstract_eval(_abstract_eval)
mlir.register_lowering(_derivative_p, mlir.lower_fun(_run))
ad.primitive_jvps[_derivative_p] = _jvp
ad.primitive_transposes[_derivative_p] = _transpose
batching.fancy_primitive_batchers[_derivative_p] = _batch
